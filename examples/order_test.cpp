// A user's own test of an order service. It covers thirty minutes, and never sleeps.
// Link it with Catch2's main(): in version 2, define CATCH_CONFIG_MAIN in one file.
#include <chrono>

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <knell/scheduler.hpp>
#include <knell/testing.hpp>

using namespace std::chrono_literals;

namespace {

// The code under test takes a scheduler, and does not know what clock that has.
knell::deadline place_order(knell::scheduler& deadlines, int& stock) {
  --stock;
  return deadlines.after(30min, [&stock] { ++stock; });
}

}  // namespace

TEST_CASE("an order has thirty minutes to be paid") {
  const knell::testing::manual_clock clock;
  knell::scheduler deadlines{clock};
  int stock = 1;
  const knell::deadline order = place_order(deadlines, stock);

  SECTION("paid at 29:59, it keeps its stock") {
    knell::testing::run_for(clock, 29min + 59s, deadlines);
    CHECK(order.settle() == knell::verdict::won);
    knell::testing::run_for(clock, 24h, deadlines);
    CHECK(stock == 0);
  }

  SECTION("at 30:00 its stock is released, and a payment is late") {
    knell::testing::run_for(clock, 30min, deadlines);
    CHECK(stock == 1);
    CHECK(order.settle() == knell::verdict::late);
  }
}
