// What a ledger does when nothing is set, and the forms of handler that it takes.
#include <chrono>
#include <cstddef>
#include <functional>
#include <future>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <knell/knell.hpp>
#include <knell/testing.hpp>

#include "support/catch.hpp"
#include "support/fixtures.hpp"

using namespace std::chrono_literals;

namespace {

struct on_defaults {
  knell::testing::manual_clock clock;
  knell::memory_store store;
  knell::ledger orders{store, "orders", {.clock = clock, .worker = {.on_error = [](const auto&) {}}}};
};

std::optional<std::string> pick_ann(const knell::job& /*searching*/) { return "ann"; }

}  // namespace

TEST_CASE("the options have the defaults that the manual gives") {
  const knell::worker_options usual;
  CHECK(usual.lease.get() == 30s);
  CHECK(usual.max_idle.get() == 1s);
  CHECK(usual.batch_size == 500);
  CHECK(usual.concurrency == 1);
  CHECK(usual.retry.max_attempts == 16);
  CHECK(usual.retry.first_delay.get() == 1s);
  CHECK(usual.retry.max_delay.get() == 1h);
  const knell::offer_options offer;
  CHECK(offer.window.get() == 15min);
  CHECK(offer.max_offers == 5);
}

TEST_CASE_METHOD(on_defaults, "by default there is no grace and a finished record is kept for thirty days") {
  orders.on(knell::state::expired, "release", [](const knell::effect&) {});
  REQUIRE(orders.open("A", 30min) == knell::verdict::won);
  knell::testing::run_for(clock, 30min, orders);
  CHECK(orders.peek("A").value_or(knell::record()).state == knell::state::expired);
  knell::testing::run_for(clock, 720h - 1us, orders);
  CHECK(orders.find("A"));
  knell::testing::run_for(clock, 1us, orders);
  CHECK_FALSE(orders.find("A"));
}

TEST_CASE_METHOD(on_defaults, "by default retries come at exact times and an attempt has no timeout") {
  const knell::time_point start = clock.now();
  std::vector<knell::duration> times;
  orders.on(knell::state::expired, "release", [&](const knell::effect& owed) {
    times.push_back(clock.now() - start);
    if (owed.attempt < 4) throw std::runtime_error("down");
    clock.advance(24h);
  });
  REQUIRE(orders.open("A", 0s) == knell::verdict::won);
  knell::testing::run_for(clock, 1min, orders);
  CHECK(times == std::vector<knell::duration>{0s, 1s, 3s, 7s});
  CHECK(orders.stats().failures == 3);
}

TEST_CASE("by default handlers run one at a time on the driver's thread") {
  constexpr std::size_t count = 200;
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  std::vector<std::thread::id> threads;
  std::promise<void> all_ran;
  orders.on(knell::state::expired, "release", [&](const knell::effect&) {
    threads.push_back(std::this_thread::get_id());
    if (threads.size() == count) all_ran.set_value();
  });
  for (std::size_t i = 0; i < count; ++i) REQUIRE(orders.open(std::to_string(i), 0s) == knell::verdict::won);
  {
    const knell::thread_driver driver{orders};
    support::await(all_ran.get_future());
  }
  CHECK(threads == std::vector(count, threads.front()));
  CHECK(orders.poll() == 0);
}

TEST_CASE_METHOD(on_defaults, "any callable is a handler and an empty one is refused") {
  int calls = 0;
  const auto count = [&](const knell::effect&) { ++calls; };
  orders.on(knell::state::expired, "std::function", std::function<void(knell::effect)>(count));
  orders.on(knell::state::expired, "reference", std::ref(count));
  orders.on(knell::state::expired, "variadic", [&](const auto&... all) { calls += int{sizeof...(all)}; });
  orders.on(knell::state::expired, "value", [&](const knell::effect&) { return ++calls > 0; });
  orders.on(knell::state::expired, "mutable", [&, seen = 0](const auto&) mutable { calls += ++seen; });
  CHECK_THROWS_AS(orders.on_refused("braces", {}), std::invalid_argument);
  CHECK_THROWS_AS(orders.remind(1min, "empty", std::function<void(const knell::effect&)>()),
                  std::invalid_argument);
  REQUIRE(orders.open("A", 0s) == knell::verdict::won);
  CHECK(orders.poll() == 1);
  CHECK(calls == 5);
}

TEST_CASE_METHOD(on_defaults, "a pick may return a name or an optional one and may be left empty") {
  using plain_pick = std::function<std::optional<std::string>(const knell::job&)>;
  const auto offers_to_ann = [&](const char* topic, auto pick) {
    knell::offers jobs{
        store, topic, std::move(pick), {.clock = clock, .worker = {.on_error = [](const auto&) {}}}};
    return succeeded(jobs.open("J")) && jobs.poll() == 1 && succeeded(jobs.accept("J", "ann"));
  };
  CHECK(offers_to_ann("function", pick_ann));
  CHECK(offers_to_ann("text", [](const knell::job&) { return "ann"; }));
  CHECK(offers_to_ann("std::function", plain_pick(pick_ann)));
  CHECK_FALSE(offers_to_ann("empty", plain_pick()));
  CHECK_FALSE(offers_to_ann("null", nullptr));
}
