// Ledgers and offers under the drivers, in real time, and awaiting their calls on Asio.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>

#include <knell/asio.hpp>
#include <knell/knell.hpp>

#include "support/asio.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/patience.hpp"
#include "support/raw_topic.hpp"
#include "support/watched_store.hpp"

using namespace std::chrono_literals;
using knell::state;
using enum knell::verdict;
using support::await;

static_assert(knell::pollable<knell::ledger> && knell::pollable<knell::offers>);

namespace {

struct on_a_pool {
  asio::thread_pool pool;
  knell::asio_driver driver;

  explicit on_a_pool(knell::pollable auto& source) : pool(1), driver(pool.get_executor(), source) {}
};

}  // namespace

TEMPLATE_TEST_CASE("a driver is woken by its own ledger and finds another instance's work within max_idle",
                   "", knell::thread_driver, on_a_pool) {
  const bool own = GENERATE(false, true);
  const auto shared = std::make_shared<knell::memory_store>();
  support::watched_store store{shared};
  knell::ledger orders{store, "orders", {.worker = {.max_idle = own ? 3'600'000ms : 5ms}}};
  knell::ledger other{*shared, "orders"};
  std::promise<void> found_nothing;
  store.after_next_wake = [&] { found_nothing.set_value(); };
  std::promise<knell::duration> lateness;
  orders.on(state::expired, "release",
            [&](const knell::effect& ran) { lateness.set_value(orders.now() - ran.due); });
  const TestType driver{orders};
  await(found_nothing.get_future());
  REQUIRE((own ? orders : other).open("A", 20ms) == won);
  CHECK(await(lateness.get_future()) >= 0s);
}

TEMPLATE_TEST_CASE("a driver takes a job down its chain", "", knell::thread_driver, on_a_pool) {
  knell::memory_store store;
  knell::offers jobs{store,
                     "jobs",
                     [](const knell::job& job) { return std::to_string(job.tried.size()); },
                     {.window = 2ms, .max_offers = 3}};
  std::promise<void> exhausted;
  jobs.on(knell::offer_event::exhausted, "tell", [&](const knell::offer_effect&) { exhausted.set_value(); });
  const TestType driver{jobs};
  REQUIRE(jobs.open("J") == won);
  await(exhausted.get_future());
  CHECK(jobs.find("J").value_or(knell::job()).tried.size() == 3);
}

TEMPLATE_TEST_CASE("a driver outlasts a store that fails", "", knell::thread_driver, on_a_pool) {
  support::watched_store store{std::make_shared<knell::memory_store>()};
  int failures = 0;
  const auto recover = [&](const std::exception_ptr&) { store.dead = ++failures < 3; };
  knell::ledger orders{store, "orders", {.worker = {.on_error = recover}}};
  std::promise<int> released;
  orders.on(state::expired, "release", [&](const knell::effect&) { released.set_value(failures); });
  REQUIRE(orders.open("A", 0s) == won);
  store.dead = true;
  const TestType driver{orders};
  CHECK(await(released.get_future()) == 3);
}

TEMPLATE_TEST_CASE("under a driver an effect that outlasts the lease keeps it", "", knell::thread_driver,
                   on_a_pool) {
  const knell::testing::manual_clock clock;
  knell::memory_store store;
  knell::ledger orders{
      store, "orders", {.clock = clock, .worker = {.lease = 8ms, .on_error = [](const auto&) {}}}};
  knell::ledger rival{store, "orders", {.clock = clock}};
  std::promise<void> started;
  std::promise<void> may_end;
  orders.on(state::expired, "release", [&](const knell::effect&) {
    started.set_value();
    may_end.get_future().wait_for(support::patience);
  });
  const TestType driver{orders};
  const auto end = support::on_destruction([&] { may_end.set_value(); });
  REQUIRE(orders.open("A", 0s) == won);
  await(started.get_future());

  const auto bound = std::chrono::steady_clock::now() + support::patience;
  for (int part = 0; part < 5; ++part) {
    clock.advance(6ms);
    const auto renewed = [&] {
      return support::raw_topic(store).load("A").value_or(knell::detail::row()).wake_at == clock.now() + 8ms;
    };
    while (!renewed() && std::chrono::steady_clock::now() < bound) std::this_thread::yield();
    REQUIRE(rival.poll() == 0);
  }
}

TEST_CASE("a driver closes a backlog a whole batch to a commit") {
  support::watched_store store{std::make_shared<knell::memory_store>()};
  const knell::testing::manual_clock clock;
  knell::ledger orders{store, "orders", {.clock = clock}};
  std::promise<std::size_t> claimed;
  orders.on(state::expired, "release", [&](const knell::effect& ran) {
    if (ran.key == "1999") claimed.set_value(store.most_rows);
  });
  for (const int i : support::up_to(2000)) REQUIRE(orders.open(std::to_string(i), 0s) == won);
  const knell::thread_driver driver{orders};
  CHECK(await(claimed.get_future()) == 500);
}

namespace {

// The clock stands still, so no result is ever stored just because it has waited.
struct backlog_on_a_server {
  static constexpr int orders_due = 2000;
  using rows = std::span<const knell::detail::row* const>;

  support::watched_store store{std::make_shared<knell::memory_store>()};
  std::atomic<int> errors{0};
  std::atomic<int> runs{0};
  knell::ledger orders{
      store,
      "orders",
      {.clock = knell::testing::manual_clock(), .worker = {.on_error = [this](const auto&) { ++errors; }}}};

  backlog_on_a_server() {
    store.seems_remote = true;
    orders.on(state::expired, "release", [this](const knell::effect&) { ++runs; });
    for (const int i : support::up_to(orders_due)) REQUIRE(orders.open(std::to_string(i), 0s) == won);
  }
};

}  // namespace

TEST_CASE_METHOD(backlog_on_a_server,
                 "on a server a driver stores a batch's results while it claims the next") {
  std::atomic<int> writers{0};
  store.before_each_write = [&](rows /*any*/) {
    if (runs < 500) return;
    ++writers;
    support::wait_until("a second write is under way", [&] { return writers > 1; });
  };
  std::optional<knell::thread_driver> driver(std::in_place, orders);
  support::wait_until("all have run", [&] { return runs >= orders_due; });
  CHECK(driver->stop(support::patience));
  driver.reset();
  CHECK(runs == orders_due);
  CHECK(errors == 0);
}

TEST_CASE_METHOD(backlog_on_a_server,
                 "while a server refuses results a driver claims at most one more batch") {
  std::atomic<bool> is_full{true};
  store.before_each_write = [&](rows written) {
    const auto is_result = [](const knell::detail::row* each) {
      return each->lease == knell::detail::lease_id::none;
    };
    if (is_full && std::ranges::count_if(written, is_result) >= 500)
      throw knell::store_error(knell::store_fault::full, "the disk is full");
  };
  const knell::thread_driver driver{orders};
  support::wait_until("it has tried often", [&] { return errors >= 5; });
  CHECK(runs < 1200);
  is_full = false;
  support::wait_until("all have run", [&] { return runs >= orders_due; });
  CHECK(runs == orders_due);
}

TEST_CASE("a driver takes over batch after batch that another instance could not finish") {
  knell::memory_store store;
  knell::ledger front{store, "orders"};
  for (const int i : support::up_to(7)) REQUIRE(front.open(std::to_string(i), 0s) == won);
  REQUIRE(front.poll() == 7);

  knell::ledger orders{store, "orders", {.worker = {.max_idle = 1h, .batch_size = 2}}};
  std::promise<void> all_released;
  orders.on(state::expired, "release", [&, left = 7](const knell::effect&) mutable {
    if (--left == 0) all_released.set_value();
  });
  const knell::thread_driver driver{orders};
  await(all_released.get_future());
}

TEST_CASE("an awaited call blocks no I/O thread and resumes on it") {
  asio::io_context io;
  asio::thread_pool blocking{1};
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  std::promise<void> io_went_on;
  const auto open = [&] {
    asio::post(io, [&] { io_went_on.set_value(); });
    if (io_went_on.get_future().wait_for(support::patience) != std::future_status::ready) return unknown;
    return orders.open("A", 1h);
  };
  const auto bad = [&] { return orders.cancel(""); };
  const auto nothing = [] {};
  const auto checkout = [&]() -> asio::awaitable<void> {
    const knell::verdict answer =
        co_await knell::async_call(blocking.get_executor(), open, asio::use_awaitable);
    CHECK(answer == won);
    CHECK(io.get_executor().running_in_this_thread());
    co_await knell::async_call(blocking.get_executor(), nothing, asio::use_awaitable);
    static_cast<void>(co_await knell::async_call(blocking.get_executor(), bad, asio::use_awaitable));
  };
  auto done = asio::co_spawn(io, checkout, asio::use_future);
  io.run_for(support::patience);
  CHECK_THROWS_WITH(await(std::move(done)), mentions("the key is empty"));
}

TEST_CASE("a call that fails gives a callback the exception and a verdict that did not succeed") {
  asio::io_context io;
  asio::thread_pool blocking{1};
  std::optional<knell::verdict> told;
  const auto on_answer = [&](const std::exception_ptr& error, knell::verdict answer) {
    if (error) told = answer;
  };
  knell::async_call(
      blocking.get_executor(),
      [only = std::make_unique<int>()]() -> knell::verdict { throw std::runtime_error("down"); },
      asio::bind_executor(io, on_answer));
  io.run_for(support::patience);
  CHECK(told == unknown);
}
