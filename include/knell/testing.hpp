// Helpers for tests that never sleep: a clock that moves only when told to, and a runner for virtual time.
#pragma once

#include <knell/testing/manual_clock.hpp>
#include <knell/testing/run_for.hpp>
