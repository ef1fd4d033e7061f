// A program written against the release 14497f1. It pins the forms of handler that were accepted then, the
// order and defaults of the options, and what those defaults mean. Add to it, but never change what it uses.
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <future>
#include <iostream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include <knell/knell.hpp>
#include <knell/testing.hpp>

using namespace std::chrono_literals;
using knell::effect;
using knell::state;

namespace {

void expect(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("broken: ") + promise);
}

template <class Error>
bool throws(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error&) {
    return true;
  }
  return false;
}

int calls = 0;

void free_function(const effect& /*owed*/) { ++calls; }

struct warehouse {
  int released = 0;
  void release(const effect& /*owed*/, int items) { released += items; }
  void operator()(const effect& /*owed*/) { ++released; }
};

struct converts_itself {
  operator std::function<void(const effect&)>() const { return free_function; }
};

struct shop {
  knell::testing::manual_clock clock;
  knell::memory_store store;
  knell::ledger orders{store, "orders", {.clock = clock, .worker = {.on_error = [](const auto&) {}}}};
};

void effect_handlers() {
  shop at;
  warehouse stock;
  const std::function<void(effect)> by_value = free_function;
  at.orders.on(state::expired, "function", free_function);
  at.orders.on(state::expired, "pointer", &free_function);
  at.orders.on(state::expired, "std::function", std::function<void(const effect&)>(free_function));
  at.orders.on(state::expired, "another std::function", by_value);
  at.orders.on(state::expired, "braces", {free_function});
  at.orders.on(state::expired, "conversion", converts_itself{});
  at.orders.on(state::expired, "generic", [](const auto& owed) { calls += owed.attempt; });
  at.orders.on(state::expired, "variadic", [](const auto&... all) { calls += int{sizeof...(all)}; });
  at.orders.on(state::expired, "default argument", [](const effect&, int more = 1) { calls += more; });
  at.orders.on(state::expired, "value", [](const effect&) { return ++calls > 0; });
  at.orders.on(state::expired, "mutable", [seen = 0](const effect&) mutable { calls += ++seen; });
  // NOLINTNEXTLINE(modernize-avoid-bind)
  at.orders.on(state::expired, "bind", std::bind(&warehouse::release, &stock, std::placeholders::_1, 10));
  at.orders.on(state::expired, "reference", std::ref(stock));
  expect(throws<std::invalid_argument>([&] { at.orders.on(state::expired, "null", nullptr); }) &&
             throws<std::invalid_argument>([&] { at.orders.on_refused("braces", {}); }) &&
             throws<std::invalid_argument>(
                 [&] { at.orders.remind(1min, "empty", std::function<void(const effect&)>()); }),
         "an empty handler is refused");

  expect(succeeded(at.orders.open("A", 0s)) && at.orders.poll() == 1, "one poll closes an order");
  expect(calls == 11 && stock.released == 11, "each form of handler is called once, with one argument");
  expect(at.orders.find("A").value_or(knell::record()).owed.empty(), "a handler that returns is done");
  expect(throws<std::logic_error>([&] { at.orders.on_refused("late", free_function); }),
         "a handler is declared before the first request");
}

std::optional<std::string> ann(const knell::job& /*searching*/) { return "ann"; }

struct converts_to_a_pick {
  operator std::function<std::optional<std::string>(const knell::job&)>() const { return ann; }
};

void picks_and_last_checks() {
  shop at;
  const auto picks_ann = [&](const char* topic, auto pick) {
    knell::offers jobs{at.store, topic, std::move(pick), {.clock = at.clock}};
    jobs.on(knell::offer_event::offered, "tell", [](const auto&...) { return 0; });
    return succeeded(jobs.open("J")) && jobs.poll() == 1 && succeeded(jobs.accept("J", "ann"));
  };
  expect(picks_ann("function", ann) && picks_ann("text", [](const knell::job&) { return "ann"; }) &&
             picks_ann("variadic", [](const auto&...) { return std::string("ann"); }) &&
             picks_ann("bind", std::bind(ann, std::placeholders::_1)),  // NOLINT(modernize-avoid-bind)
         "each form of pick is called");
  using plain_pick = std::function<std::optional<std::string>(const knell::job&)>;
  expect(picks_ann("conversion", converts_to_a_pick{}) && picks_ann("std::function", plain_pick(ann)),
         "a pick may be, or convert to, a std::function");
  knell::offers empty{at.store, "empty", plain_pick(), {.worker = {.on_error = [](const auto&) {}}}};
  expect(succeeded(empty.open("J")) && empty.poll() == 1 && empty.stats().attempts == 0,
         "an empty pick is none");
  knell::offers null{at.store, "none", nullptr};
  knell::offers braces{at.store, "none", {}, {}};
  expect(succeeded(null.open("J")) && succeeded(braces.withdraw("J")), "a pick may be left empty");

  at.orders.last_check([](const auto&...) { return knell::check_result::unpaid(); });
  expect(succeeded(at.orders.open("A", 0s)) && at.orders.poll() == 1, "a last check is asked");
  expect(at.orders.settle("A", "payment") == knell::verdict::late, "its answer decides");
}

void options_and_aggregates() {
  const knell::worker_options usual;
  expect(usual.lease.get() == 30s && usual.max_idle.get() == 1s && usual.retention.get() == 720h &&
             usual.batch_size == 500 && !usual.on_error && usual.retry.max_attempts == 16 &&
             usual.retry.first_delay.get() == 1s && usual.retry.max_delay.get() == 1h,
         "the worker's defaults");
  const knell::offer_options offer;
  expect(offer.window.get() == 15min && offer.max_offers == 5 && knell::ledger_options().grace.get() == 0s,
         "the defaults of offers and of a ledger");

  const knell::worker_options listed{1s, 2s, 3s, {4, 5s, 6s}, nullptr, 7};
  expect(listed.retention.get() == 3s && listed.retry.max_delay.get() == 6s && listed.batch_size == 7,
         "options in order");
  const effect owed{"key", "payload", "event", 2, "id", "topic", "name", state::expired, knell::never};
  const knell::offer_effect told{"key", "ann", "payload", {}, knell::never, 2, "id", "topic", "name"};
  expect(owed.name == "name" && told.name == "name", "effects in order");
  static_assert(std::is_aggregate_v<knell::statistics> && std::is_copy_assignable_v<effect>);
  static_assert(knell::pollable<knell::ledger> && knell::pollable<knell::offers>);
}

// With -Wswitch as an error, these fail to compile if an enumerator is added.
int enumerators(knell::verdict answer, knell::store_fault fault) {
  switch (answer) {
    using enum knell::verdict;
    case won:
    case duplicate:
    case conflict:
    case late:
    case unknown: break;
  }
  switch (fault) {
    using enum knell::store_fault;
    case unavailable:
    case busy:
    case full:
    case read_only:
    case corrupt:
    case newer_format: break;
  }
  return static_cast<int>(answer) + static_cast<int>(fault);
}

void exact_retries_and_no_timeout() {
  shop at;
  const knell::time_point start = at.clock.now();
  std::vector<knell::duration> times;
  at.orders.on(state::expired, "release", [&](const effect& owed) {
    times.push_back(at.clock.now() - start);
    if (owed.attempt < 4) throw std::runtime_error("down");
    at.clock.advance(24h);
  });
  expect(succeeded(at.orders.open("A", 0s)), "an order opens");
  knell::testing::run_for(at.clock, 1min, at.orders);
  expect(times == std::vector<knell::duration>{0s, 1s, 3s, 7s}, "retries come at exact times");
  expect(at.orders.stats().failures == 3, "an attempt has no timeout");
}

void one_handler_at_a_time_on_the_drivers_thread() {
  constexpr std::size_t count = 200;
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  std::vector<std::thread::id> threads;
  std::promise<void> all_ran;
  orders.on(state::expired, "release", [&](const effect&) {
    threads.push_back(std::this_thread::get_id());
    if (threads.size() == count) all_ran.set_value();
  });
  for (std::size_t i = 0; i < count; ++i) expect(succeeded(orders.open(std::to_string(i), 0s)), "it opens");
  {
    const knell::thread_driver driver{orders};
    expect(all_ran.get_future().wait_for(30s) == std::future_status::ready, "a driver runs every effect");
  }
  expect(threads == std::vector(count, threads.front()), "handlers run on the driver's one thread");
  expect(orders.poll() == 0, "what a driver has run is stored when its destructor returns");
}

}  // namespace

int main() try {
  effect_handlers();
  picks_and_last_checks();
  options_and_aggregates();
  expect(enumerators(knell::verdict::unknown, knell::store_fault::newer_format) == 9, "enumerators' values");
  exact_retries_and_no_timeout();
  one_handler_at_a_time_on_the_drivers_thread();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
