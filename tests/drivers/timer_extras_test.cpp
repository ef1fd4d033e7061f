// What knell::timer has that Asio's timer lacks: reschedule, a scheduler of the user's, and a context's own.
#include <atomic>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <future>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <knell/asio.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/thread_driver.hpp>

#include "support/forked.hpp"
#include "support/random.hpp"
#include "support/timers.hpp"

using namespace std::chrono_literals;
using lines = support::wait_log::lines;

namespace {

struct timing_virtually : support::shop, support::wait_log {
  asio::io_context io;

  lines pass(knell::duration span) {
    knell::testing::run_for(clock, span, io, scheduler);
    return std::exchange(ended, {});
  }
};

struct reporting : support::wait_log {
  reporting() {
    scheduler.on_error(
        [this](const std::exception_ptr& error) { reported += knell::detail::message_of(error); });
  }

  std::string reported;
  knell::scheduler scheduler;
  asio::io_context io;
};

}  // namespace

TEST_CASE_METHOD(timing_virtually, "a timer ticks in virtual time and is not a pending deadline") {
  knell::timer timer{io, scheduler, 1min};
  std::function<void(asio::error_code)> tick = [&](asio::error_code error) {
    if (error) return;
    CHECK(clock.now() == support::t0 + ++expiries * 1min);
    timer.expires_at(timer.expiry() + 1min);
    timer.async_wait(tick);
  };
  timer.async_wait(tick);
  CHECK(scheduler.pending() == 0);
  pass(1h);
  CHECK(expiries == 60);
}

TEST_CASE_METHOD(timing_virtually, "a timer refuses a NaN and saturates an overlong span") {
  knell::timer timer{io, scheduler, std::chrono::hours::max()};
  CHECK(timer.expiry() == knell::timer::time_point::max());
  timer.async_wait(note("endless"));
  CHECK_THROWS_WITH(
      timer.expires_after(std::chrono::duration<double>(std::numeric_limits<double>::quiet_NaN())),
      mentions("NaN"));
  CHECK(pass(24h * 365).empty());
  CHECK(timer.expires_after(std::chrono::hours::min()) == 1);
  timer.async_wait(note("overdue"));
  CHECK(pass(0s) == lines{"endless aborted", "overdue"});
}

TEST_CASE_METHOD(timing_virtually, "a timer moves to another type of executor") {
  knell::basic_timer<asio::io_context::executor_type> exact{io, scheduler, 1min};
  exact.async_wait(note("moved"));
  const knell::timer any = std::move(exact);
  CHECK(pass(1min) == lines{"moved"});
}

TEST_CASE_METHOD(timing_virtually, "a timer that outlives its scheduler aborts its waits") {
  auto doomed = std::make_unique<knell::scheduler>(clock);
  knell::timer timer{io, *doomed, 1min};
  timer.async_wait(note("before"));
  doomed.reset();
  timer.expires_after(0s);
  timer.async_wait(note("after"));
  CHECK(run(io) == lines{"before aborted", "after aborted"});
}

TEST_CASE_METHOD(timing_virtually, "a timer that outlives its context destroys its handlers") {
  auto doomed = std::make_unique<asio::thread_pool>(1);
  const auto held = std::make_shared<int>();
  knell::timer timer{*doomed, scheduler, 1min};
  timer.async_wait([held](asio::error_code) { ++*held; });
  doomed.reset();
  timer.async_wait([held](asio::error_code) { ++*held; });
  CHECK(held.use_count() == 1);
  CHECK_FALSE(scheduler.next_wake());
  CHECK(*held == 0);
}

TEST_CASE_METHOD(support::shop, "a context may be destroyed while another thread expires its timers") {
  std::atomic<bool> is_over{false};
  std::thread poller([&] {
    while (!is_over) scheduler.poll();
  });
  const auto held = std::make_shared<int>();
  for (int round = 0; round < 300; ++round) {
    auto io = std::make_unique<asio::io_context>();
    knell::timer timer{*io, scheduler};
    for (int i = 0; i < 20; ++i) timer.async_wait([held](asio::error_code) {});
    io.reset();
    if (held.use_count() != 1) break;
  }
  is_over = true;
  poller.join();
  CHECK(held.use_count() == 1);
}

TEST_CASE_METHOD(timing_virtually, "a driver that stops aborts a timer's waits") {
  knell::thread_driver driver{scheduler};
  knell::timer timer{io, scheduler, 1min};
  timer.async_wait(note("before"));
  CHECK(driver.stop(support::patience));
  timer.async_wait(note("after"));
  CHECK(run(io) == lines{"before aborted", "after aborted"});
}

TEST_CASE_METHOD(timing_virtually, "reschedule moves a timer either way and keeps its waits") {
  knell::timer timer{io, scheduler, 1min};
  CHECK_FALSE(timer.reschedule(1h));
  CHECK(timer.expiry() == timer.now() + 1min);
  for (const char* const name : {"a", "b"}) timer.async_wait(note(name));
  CHECK(timer.reschedule(1h));
  CHECK(pass(59min).empty());
  CHECK(timer.reschedule(knell::never));
  CHECK(timer.reschedule(clock.now() + 2h));
  CHECK(timer.reschedule(timer.now() + 10s));
  CHECK(pass(10s - 1us).empty());
  CHECK(pass(1us) == lines{"a", "b"});
  CHECK_FALSE(timer.reschedule(1h));
}

TEST_CASE_METHOD(support::wait_log, "reschedule wakes a context that sleeps until the former expiry") {
  asio::io_context io;
  knell::timer timer{io, 24h};
  timer.async_wait(note("moved"));
  io.poll();
  CHECK(timer.reschedule(1ms));
  CHECK(run(io) == lines{"moved"});
}

TEST_CASE_METHOD(timing_virtually, "timers that are moved at random complete in order of their last expiry") {
  const std::size_t count = GENERATE(8U, 40U, 700U);
  support::dice dice(count);
  std::vector<knell::timer> timers;
  std::map<knell::timer::time_point, std::size_t> pending;
  std::vector<std::size_t> completed;
  while (timers.size() < count) timers.emplace_back(io, scheduler);
  for (int round = 0; round < 60; ++round) {
    for (std::size_t changes = dice.below(count); changes > 0; --changes) {
      const std::size_t which = dice.below(count);
      knell::timer& timer = timers[which];
      const bool was_pending = pending.erase(timer.expiry()) == 1;
      // No two timers ever have the same expiry.
      const auto time =
          timer.now() + (1s * static_cast<int>(dice.below(100))) + (1us * static_cast<int>(which + 1));
      REQUIRE(timer.reschedule(time) == was_pending);
      if (!was_pending) {
        timer.expires_at(time);
        timer.async_wait([&, which](asio::error_code error) {
          if (!error) completed.push_back(which);
        });
      }
      if (dice.one_in(4)) timer = knell::timer(std::move(timer));
      dice.one_in(8) ? static_cast<void>(timer.cancel()) : static_cast<void>(pending.emplace(time, which));
    }
    clock.advance(1s * static_cast<int>(dice.below(dice.one_in(4) ? 120 : 10)));
    std::vector<std::size_t> expected;
    for (; !pending.empty() && pending.begin()->first <= timers[0].now(); pending.erase(pending.begin()))
      expected.push_back(pending.begin()->second);
    pass(0s);
    REQUIRE(std::exchange(completed, {}) == expected);
  }
}

TEST_CASE_METHOD(timing_virtually,
                 "a timer takes a time of the system clock and a new one has always expired") {
  clock.advance(GENERATE(0h, -24h * 365 * 20));
  knell::timer fresh{io, scheduler};
  knell::timer dated{io, scheduler, clock.now() + 1min};
  CHECK(dated.expiry() == dated.now() + 1min);
  fresh.async_wait(note("fresh"));
  dated.async_wait(note("dated"));
  CHECK(scheduler.poll(0) == 0);
  CHECK(scheduler.poll() == 1);
  CHECK(scheduler.next_wake() == clock.now() + 1min);
  CHECK(pass(1min) == lines{"fresh", "dated"});
}

TEST_CASE_METHOD(timing_virtually, "a blocking wait refuses to hang on a manual clock") {
  knell::timer timer{io, scheduler, 1min};
  CHECK_THROWS_WITH(timer.wait(), mentions("manual_clock"));
  clock.advance(1min);
  CHECK_NOTHROW(timer.wait());
}

TEST_CASE_METHOD(timing_virtually, "one context's end leaves the timers of another on the same scheduler") {
  auto doomed = std::make_unique<asio::io_context>();
  const auto held = std::make_shared<int>();
  const std::size_t count = GENERATE(2U, 50U);
  std::vector<knell::timer> timers;
  for (std::size_t i = 0; i < count; ++i) {
    timers.emplace_back(*doomed, scheduler, 1min).async_wait([held](asio::error_code) { ++*held; });
    timers.emplace_back(io, scheduler, 1min).async_wait(note("kept"));
  }
  doomed.reset();
  CHECK(held.use_count() == 1);
  CHECK(pass(1min) == lines(count, "kept"));
}

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
TEST_CASE_METHOD(support::wait_log, "a cancellation signal follows a moved timer and either may end first") {
  asio::io_context io;
  auto signal = std::make_unique<asio::cancellation_signal>();
  auto first = std::make_unique<knell::timer>(io, 24h);
  first->async_wait(asio::bind_cancellation_slot(signal->slot(), note("moved")));
  auto second = std::make_unique<knell::timer>(std::move(*first));
  first.reset();
  switch (GENERATE(0, 1, 2)) {
    case 0: signal->emit(asio::cancellation_type::total); break;
    case 1:
      second.reset();
      signal->emit(asio::cancellation_type::total);
      break;
    default: signal.reset(); CHECK(second->cancel() == 1);
  }
  CHECK(run(io) == lines{"moved aborted"});
}
#endif

TEST_CASE_METHOD(reporting, "a timer expires though its scheduler has no driver that runs") {
  asio::io_context ended_early;
  std::optional<knell::asio_driver> driver;
  if (GENERATE(false, true)) driver.emplace(ended_early.get_executor(), scheduler);
  ended_early.run();
  knell::scheduler on_the_wall{std::chrono::system_clock{}};
  knell::timer timer{io, GENERATE(false, true) ? scheduler : on_the_wall, 1ms};
  timer.async_wait(note("wait"));
  CHECK(run(io) == lines{"wait"});
  CHECK(reported.empty());
}

TEST_CASE_METHOD(reporting, "a deadline whose driver's context has stopped is reported") {
  asio::io_context ended_early;
  const knell::asio_driver driver{ended_early.get_executor(), scheduler};
  if (GENERATE(false, true)) {
    std::thread([&] { ended_early.run(); }).join();
    scheduler.after(1ms, [] {});
  } else {
    ended_early.run();
    const knell::deadline awaited = scheduler.after(1h);
    CHECK(reported.empty());  // this thread may be about to restart it
    knell::async_wait(awaited, asio::bind_executor(io, note("wait")));
  }
  CHECK_THAT(reported, mentions("has stopped"));
}

TEST_CASE_METHOD(reporting,
                 "after a fork a timer expires and a deadline reports that its driver has no thread") {
  const knell::thread_driver driver{scheduler};
  // The child must not inherit a lock that the driver's thread holds, so a handler keeps that thread.
  std::promise<void> has_begun;
  std::promise<void> may_end;
  scheduler.after(0s, [&, signal = may_end.get_future()] {
    has_begun.set_value();
    signal.wait();
  });
  support::await(has_begun.get_future());
  support::forked child([&] {
    asio::io_context own;
    knell::timer timer{own, scheduler, 1ms};
    timer.async_wait(note("expired"));
    own.run();
    scheduler.after(1h, [] {});
    return ended.at(0) + ", " + reported + '\n';
  });
  may_end.set_value();
  CHECK_THAT(child.answer(), mentions("expired, ") && mentions("fork()"));
}

TEST_CASE_METHOD(reporting, "a deadline's handler that blocks holds up no timer while a thread is idle") {
  const knell::asio_driver driver{io.get_executor(), scheduler};
  knell::scheduler& shared = GENERATE(false, true) ? scheduler : knell::scheduler_of(io);
  knell::timer timer{io, shared};
  std::promise<void> expired;
  bool has_seen_it = false;
  shared.after(0s, [&] {
    timer.expires_after(1ms);
    timer.async_wait([&](asio::error_code) { expired.set_value(); });
    has_seen_it = expired.get_future().wait_for(support::patience) == std::future_status::ready;
  });
  std::thread other([&] { io.run(); });
  io.run();
  other.join();
  CHECK(has_seen_it);
}

TEST_CASE_METHOD(reporting, "run returns after a stop though a watchdog waits again on each abort") {
  knell::asio_driver driver{io.get_executor(), scheduler};
  knell::timer timer{io, scheduler, 1h};
  const knell::deadline awaited = scheduler.after(1h);
  const bool is_on_timer = GENERATE(false, true);
  int aborts = -1;
  std::function<void()> watch = [&] {
    ++aborts;
    const auto again = [&](auto... /*result*/) { watch(); };
    is_on_timer ? timer.async_wait(again) : knell::async_wait(awaited, again);
  };
  watch();
  driver.stop(0s);
  run(io);
  CHECK(aborts > 1000);
  CHECK_THAT(reported, mentions("waits keep starting"));
}

TEST_CASE_METHOD(support::wait_log,
                 "a context's own scheduler needs no driver and is the same for each executor") {
  asio::io_context io;
  knell::scheduler& own = knell::scheduler_of(asio::make_strand(io));
  CHECK(&own == &knell::scheduler_of(io));
  CHECK(&own == &knell::scheduler_of(asio::any_io_executor(io.get_executor())));
  const knell::deadline paid = own.after(24h, [&] { ended.emplace_back("never"); });
  knell::async_wait(paid, note("paid"));
  own.after(1ms, [&] { ended.push_back(to_string(paid.settle())); });
  CHECK(run(io) == lines{"won", "paid"});
}

TEST_CASE("a thread pool has a scheduler of its own") {
  asio::thread_pool pool(2);
  std::atomic<bool> was_on_the_pool{false};
  knell::scheduler_of(pool).after(1ms,
                                  [&] { was_on_the_pool = pool.get_executor().running_in_this_thread(); });
  pool.join();
  CHECK(was_on_the_pool);
}

TEST_CASE("a context's own scheduler destroys its handlers while they can still use the context") {
  auto io = std::make_unique<asio::io_context>();
  auto socket = std::make_shared<asio::ip::tcp::socket>(*io, asio::ip::tcp::v4());
  const std::weak_ptr seen = socket;
  const knell::deadline kept = knell::scheduler_of(*io).after(24h, [socket] {});
  knell::async_wait(kept, [socket](auto... /*result*/) { FAIL("it is never called"); });
  socket.reset();
  if (GENERATE(false, true)) io->poll();
  io.reset();
  CHECK(seen.expired());
  CHECK(kept.settle() == knell::verdict::won);
}
