// async_wait on a ledger's key, in real time.
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <knell/asio.hpp>
#include <knell/knell.hpp>

#include "support/asio.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/watched_store.hpp"

using namespace std::chrono_literals;
using knell::state;
using enum knell::verdict;
using support::await;

namespace {

struct long_poll {
  using ending = std::pair<asio::error_code, state>;
  const ending aborted{asio::error::operation_aborted, state::pending};

  std::shared_ptr<knell::memory_store> shared = std::make_shared<knell::memory_store>();
  support::watched_store store{shared};
  knell::ledger other{*shared, "orders"};
  std::optional<knell::ledger> made;
  std::optional<knell::thread_driver> driver;

  knell::ledger& make(knell::duration max_idle) {
    REQUIRE(other.open("A", 1h, "payload") == won);
    return made.emplace(
        store, "orders",
        knell::ledger_options{.worker = {.max_idle = max_idle, .on_error = [](const auto&) {}}});
  }

  static std::future<ending> wait(const knell::ledger& orders, const std::string& key) {
    std::promise<ending> ended;
    std::future<ending> result = ended.get_future();
    knell::async_wait(orders, key, [told = std::move(ended)](asio::error_code error, state outcome) mutable {
      told.set_value({error, outcome});
    });
    return result;
  }

  // Returns once the store has been read for it.
  std::future<ending> wait_and_be_read(const knell::ledger& orders, const std::string& key) {
    const std::size_t before = store.loads;
    std::future<ending> result = wait(orders, key);
    support::wait_until("the store is read", [&] { return store.loads > before; });
    return result;
  }
};

}  // namespace

TEST_CASE_METHOD(long_poll, "a wait on a key ends at once with what its own ledger decides or finds") {
  knell::ledger& orders = make(1h);
  driver.emplace(orders);
  auto paid = wait_and_be_read(orders, "A");
  REQUIRE(orders.settle("A", "payment") == won);
  CHECK(await(paid) == ending{{}, state::settled});
  CHECK(await(wait(orders, "A")) == ending{{}, state::settled});
  CHECK(await(wait(orders, "absent")) == ending{asio::error::not_found, state::pending});

  REQUIRE(orders.open("B", 1h) == won);
  auto unpaid = wait_and_be_read(orders, "B");
  REQUIRE(orders.reschedule("B", orders.now() + 5ms) == won);
  CHECK(await(unpaid) == ending{{}, state::expired});
}

TEST_CASE_METHOD(long_poll,
                 "ten thousand waits cost one load an interval and see another instance's payment") {
  constexpr int count = 10'000;
  constexpr auto interval = 100ms;
  knell::ledger& orders = make(interval);
  for (const int i : support::up_to(count)) REQUIRE(other.open(std::to_string(i), 1h, "payload") == won);
  driver.emplace(orders);
  asio::io_context io;
  int paid = 0;
  const auto tally = [&](asio::error_code error, state outcome) {
    paid += !error && outcome == state::settled ? 1 : 0;
  };
  for (const int i : support::up_to(count))
    knell::async_wait(orders, std::to_string(i), asio::bind_executor(io, tally));
  REQUIRE(await(wait(orders, "absent")).first);  // so none of the others is new any more

  const auto began = std::chrono::steady_clock::now();
  const std::size_t before = store.loads;
  support::wait_until("three more reads", [&] { return store.loads >= before + 3; });
  const std::size_t loads = store.loads - before;
  CHECK(std::cmp_less_equal(loads, 2 + ((std::chrono::steady_clock::now() - began) / interval)));
  CHECK(store.payload_bytes == 0);
  CHECK(io.poll() == 0);

  for (const int i : support::up_to(count)) REQUIRE(other.settle(std::to_string(i), "payment") == won);
  io.run_for(support::patience);
  CHECK(paid == count);
}

TEST_CASE_METHOD(long_poll, "a wait on a key outlasts a hung handler and a store that fails") {
  knell::ledger& orders = make(5ms);
  std::promise<void> hangs;
  orders.on(state::expired, "release", [&](const knell::effect& ran) {
    hangs.set_value();
    support::wait_until("it is told to stop", [&] { return ran.stop.requested(); });
  });
  REQUIRE(orders.open("B", 0s) == won);
  store.after_load = [] { throw knell::store_error(knell::store_fault::unavailable, "it is down"); };
  driver.emplace(orders);
  await(hangs.get_future());
  auto cancelled = wait_and_be_read(orders, "A");
  REQUIRE(other.cancel("A") == won);
  CHECK(await(cancelled) == ending{{}, state::cancelled});
  driver.reset();
}

TEST_CASE_METHOD(long_poll, "a wait is not told that its key is missing by a read from before it began") {
  knell::ledger& orders = make(1h);
  std::future<ending> second;
  store.after_load = [&] {
    if (succeeded(other.open("B", 1h)) && succeeded(other.cancel("B"))) second = wait(orders, "B");
  };
  driver.emplace(orders);
  CHECK(await(wait(orders, "B")).first == asio::error::not_found);
  CHECK(await(second) == ending{{}, state::cancelled});
}

TEST_CASE_METHOD(long_poll, "a wait on a key ends with its driver or its ledger") {
  knell::ledger& orders = make(1h);
  auto early = wait(orders, "absent");
  knell::thread_driver& running = driver.emplace(orders);
  CHECK(await(early).first == asio::error::not_found);
  CHECK_THROWS_WITH(wait(orders, ""), mentions("the key is empty"));
  auto stopped = wait(orders, "A");
  REQUIRE(running.stop(support::patience));
  CHECK(await(stopped) == aborted);
  CHECK(await(wait(orders, "A")) == aborted);

  asio::io_context io;
  std::function<void()> again = [&] {
    knell::async_wait(orders, "A", asio::bind_executor(io, [&](auto... /*result*/) { again(); }));
  };
  again();
  io.run_for(support::patience);
  CHECK(io.stopped());

  driver.emplace(orders);
  auto destroyed = wait_and_be_read(orders, "A");
  GENERATE(false, true) ? driver.reset() : made.reset();
  CHECK(await(destroyed) == aborted);
}

TEST_CASE_METHOD(long_poll,
                 "a wait on a key is awaited on an asio_driver and is destroyed with its context") {
  knell::ledger& orders = make(1h);
  asio::io_context io;
  const knell::asio_driver on_io{io.get_executor(), orders};
  const auto captured = std::make_shared<int>();
  {
    asio::io_context brief;
    knell::async_wait(orders, "A", asio::bind_executor(brief, [captured](asio::error_code, state) {}));
  }
  CHECK(captured.use_count() == 1);

  REQUIRE(orders.open("B", 5ms) == won);
  const auto checkout = [&]() -> asio::awaitable<state> {
    const state outcome = co_await knell::async_wait(orders, "B", asio::use_awaitable);
    io.stop();
    co_return outcome;
  };
  std::optional<state> seen;
  asio::co_spawn(io, checkout, [&](const std::exception_ptr&, state outcome) { seen = outcome; });
  io.run_for(support::patience);
  io.restart();
  io.poll();
  CHECK(seen == state::expired);
}

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
TEST_CASE_METHOD(long_poll, "cancelling a wait on a key leaves the order and the other waits alone") {
  knell::ledger& orders = make(1h);
  driver.emplace(orders);
  asio::io_context io;
  asio::cancellation_signal signal;
  ending ended;
  const auto tell = [&](asio::error_code error, state outcome) { ended = {error, outcome}; };
  knell::async_wait(orders, "A", asio::bind_cancellation_slot(signal.slot(), asio::bind_executor(io, tell)));
  auto patient = wait(orders, "A");
  signal.emit(asio::cancellation_type::terminal);
  io.run_for(support::patience);
  CHECK(ended == aborted);
  CHECK(orders.cancel("A") == won);
  CHECK(await(patient) == ending{{}, state::cancelled});
}
#endif
