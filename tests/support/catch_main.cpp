// Catch2 2's main(), for when its library cannot be used.
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
