// The requests of a ledger and of offers as Asio operations, and cancelling async_call.
#include <atomic>
#include <chrono>
#include <cstddef>
#include <exception>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <knell/asio.hpp>
#include <knell/ledger.hpp>
#include <knell/offers.hpp>
#include <knell/store/memory.hpp>
#include <knell/testing.hpp>

#include "support/asio.hpp"
#include "support/busy_ledger.hpp"

using namespace std::chrono_literals;
using knell::state;
using enum knell::verdict;

namespace {

struct awaiting_requests {
  knell::testing::manual_clock clock{support::t0};
  std::shared_ptr<knell::memory_store> store = std::make_shared<knell::memory_store>();
  knell::ledger other{*store, "orders", {.clock = clock}};
  std::unique_ptr<support::busy_ledger> busy = std::make_unique<support::busy_ledger>(store, clock);
  knell::ledger& orders = busy->service;
  std::unique_ptr<asio::io_context> io = std::make_unique<asio::io_context>();
  std::vector<std::string> heard;

  // A token that notes the verdict, or the error.
  auto noting() {
    return asio::bind_executor(*io, [this](const std::exception_ptr& error, knell::verdict answer) {
      CHECK(io->get_executor().running_in_this_thread());
      CHECK((!error || answer == unknown));
      const auto aborted = error ? knell::detail::caught<knell::detail::aio_exception>(error) : std::nullopt;
      if (aborted && aborted->code() == asio::error::operation_aborted) {
        heard.emplace_back("aborted");
      } else {
        heard.push_back(error ? knell::detail::message_of(error) : to_string(answer));
      }
    });
  }

  std::vector<std::string> all_heard() {
    io->restart();
    io->run_for(support::patience);
    return std::exchange(heard, {});
  }

  std::vector<std::string> heard_by_now() {
    io->restart();
    io->poll();
    return std::exchange(heard, {});
  }
};

using words = std::vector<std::string>;

}  // namespace

TEST_CASE_METHOD(awaiting_requests, "each request of a ledger can be awaited with no driver") {
  knell::async_open(orders, std::string("A"), 1h, std::string(100, 'x'), noting());
  knell::async_reschedule(orders, "A", support::t0 + 2h, noting());
  knell::async_reschedule(orders, "A", support::t0 + 3h, support::t0 + 1h, noting());
  knell::async_settle(orders, "A", "evt", support::t0 - 1s, noting());
  knell::async_settle(orders, "A", "evt", noting());
  CHECK(heard.empty());
  CHECK(all_heard() == words{"won", "won", "conflict", "won", "duplicate"});
  knell::async_open(orders, "B", support::t0 + 1h, noting());
  knell::async_amend(orders, "B", "more", noting());
  knell::async_cancel(orders, "B", noting());
  CHECK(all_heard() == words{"won", "won", "won"});

  const auto paid = support::await(knell::async_find(orders, "A", asio::use_future));
  CHECK((paid && paid->payload == std::string(100, 'x') && paid->due == support::t0 + 2h &&
         paid->decided_at == support::t0 - 1s));
  const auto cancelled = support::await(knell::async_find(orders, "B", asio::use_future));
  CHECK((cancelled && cancelled->payload == "more" && cancelled->state == state::cancelled));
  CHECK_FALSE(support::await(knell::async_find(orders, "C", asio::use_future)));
}

TEST_CASE_METHOD(awaiting_requests, "each request of offers can be awaited") {
  const auto pick = [](const knell::job& job) { return std::to_string(job.tried.size()); };
  knell::offers jobs{*store, "jobs", pick, {.clock = clock}};
  const auto then_poll = [&] {
    const words answers = all_heard();
    knell::testing::run_for(clock, 0s, jobs);
    return answers;
  };
  knell::async_open(jobs, "J", "parcel", noting());
  knell::async_open(jobs, "J", noting());
  CHECK(then_poll() == words{"won", "conflict"});
  knell::async_decline(jobs, "J", "0", noting());
  CHECK(then_poll() == words{"won"});
  knell::async_accept(jobs, "J", "1", noting());
  knell::async_withdraw(jobs, "J", noting());
  knell::async_release(jobs, "J", "1", noting());
  knell::async_withdraw(jobs, "J", noting());
  CHECK(then_poll() == words{"won", "conflict", "won", "won"});
  const auto found = support::await(knell::async_find(jobs, "J", asio::use_future));
  CHECK((found && found->state == knell::job_state::withdrawn && found->tried == words{"0", "1"}));
}

TEST_CASE_METHOD(awaiting_requests, "an awaited request reports a mistake through its token") {
  knell::async_settle(orders, "", "evt", noting());
  support::watched_store borrowed{store};
  borrowed.seems_borrowed = true;
  knell::ledger joined = orders.in(borrowed);
  knell::async_open(joined, "A", 1h, noting());
  CHECK(heard.empty());
  const words errors = all_heard();
  CHECK_THAT(errors.at(0), mentions("the key is empty"));
  CHECK_THAT(errors.at(1), mentions("borrowed connection cannot be awaited"));
  CHECK_FALSE(other.find("A"));
}

TEST_CASE_METHOD(awaiting_requests,
                 "past 50000 waiting requests the next is told at once that the ledger is busy") {
  const std::size_t slots = knell::detail::combiner::slots_for(store->capabilities());
  busy->fill_slots();
  std::size_t answered = 0;
  auto count = asio::bind_executor(
      *io, [&](const std::exception_ptr& error, const auto& /*found*/) { answered += error ? 0U : 1U; });
  for (std::size_t i = slots; i < 50'000; ++i) knell::async_cancel(orders, std::to_string(i), count);
  knell::async_open(orders, "A", 1h, noting());
  CHECK_THAT(heard_by_now().at(0), mentions("50000 requests are waiting"));
  const auto error = knell::detail::caught<knell::store_error>(
      knell::detail::attempt([&] { static_cast<void>(orders.open("A", 1h)); }));
  CHECK((error && error->fault() == knell::store_fault::busy && !error->may_have_written()));
  busy->door.open();
  all_heard();
  CHECK(answered == 50'000 - slots);
  CHECK(orders.open("A", 1h) == won);
}

TEST_CASE_METHOD(awaiting_requests, "virtual time stands still while an awaited request is in flight") {
  REQUIRE(orders.open("A", 30min) == won);
  knell::scheduler timers{clock};
  knell::time_point answered_at{};
  const auto note = [&](const std::exception_ptr& /*error*/, knell::verdict /*answer*/) {
    answered_at = clock.now();
  };
  const knell::deadline payment =
      timers.after(29min, [&] { knell::async_settle(orders, "A", "evt", asio::bind_executor(*io, note)); });
  knell::testing::run_for(clock, 1h, timers, *io, other);
  CHECK(answered_at == support::t0 + 29min);
  CHECK(other.settle("A", "evt") == duplicate);
}

TEST_CASE_METHOD(awaiting_requests,
                 "a ledger that is destroyed finishes what has begun and aborts the rest") {
  REQUIRE(orders.cancel("registers") == unknown);
  support::busy_ledger& old = *busy;
  old.door.stop_next();
  knell::async_open(orders, "begun", 1h, noting());
  old.door.await_stopped();
  knell::async_cancel(orders, "begun", noting());
  auto ended = std::async(std::launch::async, [&] { std::destroy_at(&old.service); });
  io->run_one_for(support::patience);
  CHECK(std::exchange(heard, {}) == words{"aborted"});
  old.door.open();
  support::await(ended);
  std::construct_at(&old.service, *store, "orders");
  CHECK(all_heard() == words{"won"});
  CHECK(other.open("begun", 1h) == duplicate);
}

TEST_CASE_METHOD(awaiting_requests,
                 "a context that is destroyed takes its handlers and drops what has not begun") {
  const auto calls = std::make_shared<int>();
  const auto count = [calls](const auto&... /*any*/) { ++*calls; };
  busy->door.stop_next();
  knell::async_open(orders, std::string("begun"), 1h, std::string(100, 'x'), asio::bind_executor(*io, count));
  busy->door.await_stopped();
  knell::async_cancel(orders, "begun", asio::bind_executor(*io, count));
  io.reset();
  CHECK(calls.use_count() == 2);
  busy->door.open();
  CHECK(orders.open("begun", 1h, std::string(100, 'x')) == duplicate);
  CHECK(*calls == 0);
}

TEST_CASE("a ledger and a context may be destroyed in either order while requests pour through") {
  knell::memory_store store;
  for (const int round : support::up_to(40)) {
    auto orders = std::make_unique<knell::ledger>(store, std::to_string(round));
    auto pool = std::make_unique<asio::thread_pool>(2);
    const auto wins = std::make_shared<std::atomic<std::size_t>>(0);
    const auto count = [wins](const std::exception_ptr& error, knell::verdict /*answer*/) {
      *wins += error ? 0 : 1;
    };
    for (const int i : support::up_to(10 * round))
      knell::async_open(*orders, std::to_string(i), 1h, asio::bind_executor(*pool, count));
    if (round % 2 == 0) pool.reset();
    orders.reset();
    if (pool) pool->join();
    const std::size_t stored =
        knell::ledger(store, std::to_string(round)).list(state::pending, {}, 1000).items.size();
    CHECK((pool ? stored == *wins : stored >= *wins));
    CHECK(wins.use_count() == 2);
  }
}

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
TEST_CASE_METHOD(awaiting_requests, "a request can be cancelled until it has begun and then does nothing") {
  asio::cancellation_signal begun;
  asio::cancellation_signal queued;
  busy->door.stop_next();
  knell::async_open(orders, "A", 1h, asio::bind_cancellation_slot(begun.slot(), noting()));
  busy->door.await_stopped();
  knell::async_cancel(orders, "A", asio::bind_cancellation_slot(queued.slot(), noting()));
  knell::async_settle(orders, "A", "evt", noting());
  begun.emit(asio::cancellation_type::terminal);
  queued.emit(asio::cancellation_type::total);
  CHECK(heard_by_now() == words{"aborted"});
  busy->door.open();
  CHECK(all_heard() == words{"won", "won"});
  CHECK(orders.stats().won == 2);
}

TEST_CASE_METHOD(awaiting_requests, "async_call can be cancelled until it has begun and is then not made") {
  asio::io_context blocking;
  asio::cancellation_signal signal;
  const bool has_begun = GENERATE(false, true);
  const auto open = [&] {
    signal.emit(asio::cancellation_type::terminal);
    return other.open("A", 1h);
  };
  knell::async_call(blocking.get_executor(), open, asio::bind_cancellation_slot(signal.slot(), noting()));
  if (!has_begun) signal.emit(asio::cancellation_type::terminal);
  blocking.run();
  CHECK(all_heard() == words{has_begun ? "won" : "aborted"});
  CHECK(other.find("A").has_value() == has_begun);
}
#endif

#ifdef KNELL_DETAIL_COROUTINES
namespace {

asio::awaitable<void> buy_later(knell::ledger& orders, words& heard) {
  auto opening =
      knell::async_open(orders, std::string(50, 'k'), 1h, std::string(50, 'p'), asio::use_awaitable);
  heard.push_back(to_string(co_await std::move(opening)));
  const std::string key(50, 'k');
  const std::optional<knell::record> found = co_await knell::async_find(orders, key, asio::use_awaitable);
  heard.push_back(found ? found->payload : "absent");
  static_cast<void>(co_await knell::async_settle(orders, key, "", asio::use_awaitable));
}

}  // namespace

TEST_CASE_METHOD(awaiting_requests,
                 "a coroutine gets the result or the exception, even of a request that starts later") {
  asio::co_spawn(*io, buy_later(orders, heard),
                 [&](const std::exception_ptr& error) { heard.push_back(knell::detail::message_of(error)); });
  CHECK(all_heard() == words{"won", std::string(50, 'p'), "knell: the event id is empty"});
}
#endif
