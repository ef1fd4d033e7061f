#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include <knell/asio.hpp>

#include "support/asio.hpp"
#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using knell::state;
using knell::verdict;
using knell::testing::run_for;

namespace {

using completions = std::vector<std::pair<asio::error_code, state>>;

completions once(state outcome) { return {{{}, outcome}}; }
completions aborted() { return {{asio::error::operation_aborted, state::pending}}; }

struct waiting : support::shop {
  asio::io_context io;
  completions seen;

  auto plain() {
    return [this, move_only = std::unique_ptr<int>()](asio::error_code error, state outcome) {
      seen.emplace_back(error, outcome);
    };
  }
  auto token() { return asio::bind_executor(io, plain()); }
};

asio::awaitable<void> wait_twice(waiting& test, std::vector<knell::time_point>& woke) {
  for (int round = 0; round < 2; ++round) {
    const knell::deadline order = test.order();
    const state outcome = co_await knell::async_wait(order, asio::use_awaitable);
    if (outcome == state::expired) woke.push_back(test.clock.now());
  }
}

}  // namespace

TEST_CASE_METHOD(waiting, "a wait completes on its executor with each outcome") {
  const state outcome = GENERATE(state::settled, state::cancelled, state::expired);
  const auto awaited = order();
  knell::async_wait(awaited, token());
  io.poll();
  REQUIRE_FALSE(io.stopped());

  if (outcome == state::settled) CHECK(awaited.settle() == verdict::won);
  if (outcome == state::cancelled) CHECK(awaited.cancel() == verdict::won);
  run_for(clock, 1h, scheduler);
  CHECK(seen.empty());
  io.poll();
  CHECK(seen == once(outcome));
  CHECK(io.stopped());
}

TEST_CASE_METHOD(waiting, "a wait on a decided or default deadline completes but not inside the call") {
  const bool is_default = GENERATE(false, true);
  knell::async_wait(is_default ? knell::deadline() : scheduler.after(0s), token());
  CHECK(seen.empty());
  io.poll();
  CHECK(seen == once(is_default ? state::cancelled : state::expired));
}

TEST_CASE_METHOD(waiting, "a late request completes a wait without a poll") {
  const auto awaited = order();
  knell::async_wait(awaited, token());
  clock.advance(1h);
  CHECK(awaited.settle() == verdict::late);
  io.poll();
  CHECK(seen == once(state::expired));
}

TEST_CASE_METHOD(waiting, "a wait follows a reschedule") {
  const auto awaited = order();
  knell::async_wait(awaited, token());
  CHECK(awaited.reschedule(clock.now() + 1h) == verdict::won);
  run_for(clock, 59min, scheduler, io);
  CHECK(seen.empty());
  run_for(clock, 1min, scheduler, io);
  CHECK(seen == once(state::expired));
}

TEST_CASE_METHOD(waiting, "destroying the scheduler aborts a wait and any later one") {
  auto closing = std::make_unique<support::shop>();
  const auto awaited = closing->order();
  const bool waits_first = GENERATE(false, true);
  if (waits_first) knell::async_wait(awaited, token());
  closing.reset();
  if (!waits_first) knell::async_wait(awaited, token());
  io.poll();
  CHECK(seen == aborted());
}

TEST_CASE_METHOD(waiting, "a driver that stops aborts a wait and any later one until it is destroyed") {
  const auto awaited = order();
  auto driver = std::make_unique<knell::asio_driver>(io.get_executor(), scheduler);
  const bool waits_first = GENERATE(false, true);
  if (waits_first) knell::async_wait(awaited, token());
  CHECK(driver->stop(0s));
  if (!waits_first) knell::async_wait(awaited, token());
  io.run_for(support::patience);
  CHECK(io.stopped());
  CHECK(std::exchange(seen, {}) == aborted());

  driver.reset();
  knell::async_wait(awaited, token());
  run_for(clock, 1h, scheduler, io);
  CHECK(seen == once(state::expired));
}

TEST_CASE_METHOD(waiting, "a wait follows its deadline's handler and may lose its context to it") {
  auto doomed = std::make_unique<asio::io_context>();
  const auto awaited = scheduler.after(1min, [&] {
    io.poll();
    CHECK(seen.empty());
    doomed.reset();
  });
  knell::async_wait(awaited, asio::bind_executor(*doomed, plain()));
  knell::async_wait(awaited, token());
  run_for(clock, 1min, io, scheduler);
  CHECK(seen == once(state::expired));
}

TEST_CASE_METHOD(waiting, "the clock stands still while an async_call is in flight") {
  asio::thread_pool blocking{1};
  const auto awaited = order();
  const auto pay = [&] {
    for (int turns = 0; turns < 100; ++turns) std::this_thread::yield();
    return awaited.settle();
  };
  std::vector<verdict> answers;
  const auto note = [&](const std::exception_ptr&, verdict answer) { answers.push_back(answer); };
  scheduler.after(29min,
                  [&] { knell::async_call(blocking.get_executor(), pay, asio::bind_executor(io, note)); });
  CHECK(knell::testing::run_until(clock, 1h, [&] { return !answers.empty(); }, scheduler, io));
  CHECK(answers == std::vector{verdict::won});
  CHECK(clock.now() == support::t0 + 29min);
}

#if KNELL_ASIO_VERSION >= 103100
TEST_CASE_METHOD(waiting, "Asio's cancel_after is refused where there is no executor for its timer") {
  CHECK_THROWS_WITH(knell::async_wait(order(), asio::cancel_after(1h, token())),
                    mentions("knell::cancel_after"));
}
#endif

TEST_CASE_METHOD(support::shop, "lifetime: a wait is destroyed with its io_context") {
  const auto awaited = order();
  const auto calls = std::make_shared<int>();
  {
    asio::io_context io;
    knell::async_wait(awaited, asio::bind_executor(asio::make_strand(io), [calls](auto...) { ++*calls; }));
  }
  CHECK(calls.use_count() == 1);
  CHECK(awaited.settle() == verdict::won);
  CHECK(*calls == 0);
}

TEST_CASE_METHOD(waiting,
                 "a token with no executor takes the driver's or else runs where the outcome is found") {
  const auto awaited = order();
  if (GENERATE(false, true)) {
    const knell::asio_driver driver(io.get_executor(), scheduler);
    knell::async_wait(awaited, plain());
    CHECK(awaited.settle() == verdict::won);
    CHECK(seen.empty());
    io.poll();
  } else {
    knell::async_wait(awaited, plain());
    CHECK(awaited.settle() == verdict::won);
  }
  CHECK(seen == once(state::settled));
}

TEST_CASE_METHOD(waiting, "a wait can be a future") {
  const auto awaited = order();
  auto outcome = knell::async_wait(awaited, asio::use_future);
  CHECK(awaited.cancel() == verdict::won);
  const state result = support::await(std::move(outcome));
  CHECK(result == state::cancelled);
}

TEST_CASE_METHOD(waiting, "a coroutine runs in virtual time") {
  std::vector<knell::time_point> woke;
  asio::co_spawn(io, wait_twice(*this, woke), asio::detached);
  run_for(clock, 2h, scheduler, io);
  CHECK(woke == std::vector{support::t0 + 30min, support::t0 + 1h});
}

TEST_CASE_METHOD(waiting, "run_for ends with an error when an Asio handler posts itself forever") {
  std::function<void()> again = [&] { asio::post(io, [&] { again(); }); };
  again();
  CHECK_THROWS_WITH(run_for(clock, 1h, io), mentions("re-arms forever"));
}

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS

namespace {

struct cancelling : waiting {
  asio::cancellation_signal signal;

  auto cancellable() { return asio::bind_cancellation_slot(signal.slot(), token()); }
};

}  // namespace

TEST_CASE_METHOD(cancelling, "cancelling a wait leaves the deadline and other waits alone") {
  const auto awaited = order();
  knell::async_wait(awaited, token());
  knell::async_wait(awaited, cancellable());
  signal.emit(GENERATE(asio::cancellation_type::terminal, asio::cancellation_type::total));
  io.poll();
  CHECK(std::exchange(seen, {}) == aborted());

  CHECK(awaited.settle() == verdict::won);
  io.poll();
  CHECK(seen == once(state::settled));
}

TEST_CASE_METHOD(cancelling, "cancelling a wait after the outcome changes nothing") {
  const auto awaited = order();
  knell::async_wait(awaited, cancellable());
  CHECK(awaited.settle() == verdict::won);
  signal.emit(asio::cancellation_type::terminal);
  io.poll();
  CHECK(seen == once(state::settled));
}

TEST_CASE_METHOD(cancelling, "a wait completes once when its start and cancellation race the outcome") {
  constexpr std::size_t rounds = 5000;
  std::vector<knell::deadline> orders(rounds);
  for (auto& each : orders) each = order();
  std::atomic<std::size_t> begun{0};
  std::thread payer([&] {
    for (std::size_t i = 0; i < rounds; ++i) {
      while (begun <= i) std::this_thread::yield();
      static_cast<void>(orders[i].settle());
    }
  });
  for (const auto& each : orders) {
    ++begun;
    knell::async_wait(each, cancellable());
    signal.emit(asio::cancellation_type::terminal);
    io.restart();
    io.run_for(support::patience);
  }
  payer.join();
  CHECK(seen.size() == rounds);
  for (const auto& [error, outcome] : seen) REQUIRE(outcome == (error ? state::pending : state::settled));
}

#endif
