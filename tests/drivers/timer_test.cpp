// What a timer does. Each test runs on asio::steady_timer and on knell::timer, so that any difference shows.
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <knell/asio.hpp>

#include "support/timers.hpp"

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
#ifdef KNELL_BOOST_ASIO
#include <boost/asio/experimental/awaitable_operators.hpp>
#else
#include <asio/experimental/awaitable_operators.hpp>
#endif
#endif

using namespace std::chrono_literals;
using lines = support::wait_log::lines;

namespace {

template <class Timers>
struct timing : Timers, support::wait_log {
  lines run() { return wait_log::run(*this->io); }

  // Timers that have expired, in order.
  std::vector<typename Timers::timer> overdue(std::size_t count) {
    std::vector<typename Timers::timer> made;
    for (auto time = this->now() - 1s; made.size() < count; time += 1us)
      made.push_back(this->make(*this->io, time));
    return made;
  }
};

}  // namespace

#define KNELL_EACH_TIMER(name)                                                          \
  TEMPLATE_TEST_CASE("a timer: " name, "", support::asio_timers, support::knell_timers, \
                     support::timers_on_a_scheduler)

KNELL_EACH_TIMER("it never expires early and can be armed again") {
  timing<TestType> test;
  auto timer = test.make(*test.io, 2ms);
  CHECK(timer.get_executor() == asio::any_io_executor(test.io->get_executor()));
  for (const char* const round : {"first", "second"}) {
    timer.async_wait(test.note(round));
    CHECK(test.run() == lines{round});
    CHECK(test.now() >= timer.expiry());
    const auto next = test.now() + 2ms;
    CHECK(timer.expires_at(next) == 0);
    CHECK(timer.expiry() == next);
  }
}

KNELL_EACH_TIMER("a new one has expired and its waits complete in order but not inside the call") {
  timing<TestType> test;
  auto timer = test.make(test.io->get_executor());
  CHECK(timer.expiry().time_since_epoch() == 0s);
  for (const char* const name : {"a", "b", "c"}) timer.async_wait(test.note(name));
  CHECK(test.ended.empty());
  CHECK(test.run() == lines{"a", "b", "c"});
}

KNELL_EACH_TIMER("timers complete in order of expiry") {
  timing<TestType> test;
  auto later = test.make(*test.io, test.now() - 1s);
  auto sooner = test.make(*test.io, -1h);
  later.async_wait(test.note("later"));
  sooner.async_wait(test.note("sooner"));
  CHECK(test.run() == lines{"sooner", "later"});
}

KNELL_EACH_TIMER("cancelling or setting it aborts its waits and counts them") {
  timing<TestType> test;
  auto timer = test.make(*test.io, 24h);
  CHECK(timer.cancel() + timer.cancel_one() == 0);
  for (const char* const name : {"a", "b", "c"}) timer.async_wait(test.note(name));
  CHECK(timer.cancel_one() == 1);
  const auto expiry = timer.expiry();
  switch (GENERATE(0, 1, 2)) {
    case 0:
      CHECK(timer.cancel() == 2);
      CHECK(timer.expiry() == expiry);
      break;
    case 1: CHECK(timer.expires_after(1h) == 2); break;
    default: CHECK(timer.expires_at(expiry) == 2);
  }
  CHECK(timer.cancel() == 0);
  CHECK(test.ended.empty());
  CHECK(test.run() == lines{"a aborted", "b aborted", "c aborted"});
}

KNELL_EACH_TIMER("a wait that has expired can no longer be cancelled") {
  timing<TestType> test;
  auto timer = test.make(*test.io);
  timer.async_wait([&](asio::error_code) { CHECK(timer.cancel() == 0); });
  timer.async_wait(test.note("second"));
  CHECK(test.run() == lines{"second"});
}

KNELL_EACH_TIMER("its destructor aborts its waits and a handler may destroy it") {
  timing<TestType> test;
  test.make(*test.io, 24h).async_wait(test.note("dropped"));
  std::optional timer = test.make(*test.io);
  timer->async_wait([&](asio::error_code) { timer.reset(); });
  CHECK(test.run() == lines{"dropped aborted"});
  CHECK_FALSE(timer);
}

KNELL_EACH_TIMER("its waits move with it and what is left behind is as new") {
  timing<TestType> test;
  auto first = test.make(*test.io, 24h);
  const auto expiry = first.expiry();
  first.async_wait(test.note("moved"));
  auto second = std::move(first);
  // NOLINTBEGIN(bugprone-use-after-move): that is the promise
  CHECK(first.cancel() == 0);
  first.expires_after(24h);
  first.async_wait(test.note("replaced"));
  first = std::move(second);
  CHECK(first.expiry() == expiry);
  CHECK(first.cancel() == 1);
  // In Asio 1.18, a move assignment takes the executor away from a steady_timer.
  if (KNELL_ASIO_VERSION < 102200 && std::same_as<TestType, support::asio_timers>)
    second = test.make(*test.io, 0ms);
  second.async_wait(test.note("new"));
  // NOLINTEND(bugprone-use-after-move)
  CHECK(test.run() == lines{"replaced aborted", "moved aborted", "new"});
}

KNELL_EACH_TIMER("its executor may have a default token") {
  using executor = asio::use_awaitable_t<>::executor_with_default<asio::any_io_executor>;
  timing<TestType> test;
  auto timer = test.template make<typename TestType::template basic_timer<executor>>(*test.io, 1ms);
  asio::co_spawn(*test.io, timer.async_wait(), [&](const std::exception_ptr& error) {
    test.ended.emplace_back(error ? "threw" : "slept");
  });
  CHECK(test.run() == lines{"slept"});
}

KNELL_EACH_TIMER("on many threads each handler runs once and on its strand") {
  constexpr int strands = 8;
  constexpr int rounds = 100;
  timing<TestType> test;
  std::atomic<int> completions{0};
  struct ticker {
    asio::strand<asio::io_context::executor_type> strand;
    typename TestType::timer timer;
    std::atomic<int>& count;

    void wait(int left) {
      timer.expires_after(left % 2 == 0 ? 24h : knell::duration(left * 1us));
      timer.async_wait([this, left](asio::error_code error) {
        if (strand.running_in_this_thread() && static_cast<bool>(error) == (left % 2 == 0)) ++count;
        if (left > 1) wait(left - 1);
      });
      if (left % 2 == 0) timer.cancel();
    }
  };
  std::vector<ticker> all;
  for (int i = 0; i < strands; ++i) {
    const auto strand = asio::make_strand(*test.io);
    all.push_back({strand, test.make(strand), completions});
  }
  for (ticker& each : all) each.wait(rounds);
  std::vector<std::thread> threads(3);
  for (std::thread& each : threads) each = std::thread([&] { test.io->run_for(support::patience); });
  for (std::thread& each : threads) each.join();
  CHECK(completions == strands * rounds);
}

KNELL_EACH_TIMER("a handler that owns it is destroyed with the context") {
  timing<TestType> test;
  auto timer = std::make_shared<typename TestType::timer>(test.make(asio::make_strand(*test.io), 24h));
  const std::weak_ptr seen = timer;
  timer->async_wait([timer](asio::error_code) { FAIL("it is never called"); });
  timer.reset();
  test.io.reset();
  CHECK(seen.expired());
}

KNELL_EACH_TIMER("it has the nested types of steady_timer") {
  using timer = typename TestType::timer;
  STATIC_REQUIRE(std::same_as<typename timer::clock_type, std::chrono::steady_clock>);
  STATIC_REQUIRE(std::same_as<typename timer::time_point, asio::steady_timer::time_point>);
  STATIC_REQUIRE(std::same_as<typename timer::duration, asio::steady_timer::duration>);
  STATIC_REQUIRE(std::same_as<typename timer::executor_type, asio::any_io_executor>);
  CHECK(timer::traits_type::to_wait_duration(typename timer::duration(1s)) == 1s);
}

KNELL_EACH_TIMER("the ends of the range are never and at once") {
  using steady_time = typename TestType::timer::time_point;
  timing<TestType> test;
  auto endless = test.make(*test.io, steady_time::max());
  auto over = test.make(*test.io, 24h);
  over.expires_at({});
  endless.async_wait(test.note("endless"));
  over.async_wait(test.note("over"));
  CHECK(test.io->run_one() == 1);
  CHECK(test.io->poll() == 0);
  CHECK_FALSE(test.io->stopped());
  CHECK(endless.cancel() == 1);
  CHECK(test.run() == lines{"over", "endless aborted"});
}

KNELL_EACH_TIMER("wait blocks until the expiry") {
  timing<TestType> test;
  auto timer = test.make(*test.io, 2ms);
  timer.wait();
  CHECK(test.now() >= timer.expiry());
  asio::error_code error = asio::error::fault;
  timer.expires_after(2ms);
  timer.wait(error);
  CHECK_FALSE(error);
  CHECK(test.now() >= timer.expiry());
}

#if KNELL_ASIO_VERSION < 103300
KNELL_EACH_TIMER("it has the members that Asio has deprecated") {
  timing<TestType> test;
  auto timer = test.make(*test.io);
  asio::error_code error = asio::error::fault;
  CHECK(timer.expires_from_now(1h, error) + timer.expires_from_now(2h) == 0);
  CHECK_FALSE(error);
  CHECK((timer.expires_from_now() > 1h && timer.expires_from_now() <= 2h));
  for (const char* const name : {"a", "b"}) timer.async_wait(test.note(name));
  CHECK(timer.cancel_one(error) == 1);
  CHECK(timer.cancel(error) == 1);
  CHECK(timer.expires_at(test.now() - 1h, error) == 0);
  CHECK(timer.expires_at() == timer.expiry());
  CHECK(timer.expires_from_now() <= -1h);
}
#endif

KNELL_EACH_TIMER("an abort takes its place among other posts and an expiry comes after them") {
  timing<TestType> test;
  const auto post = [&](const char* name) {
    asio::post(*test.io, [&, name] { test.ended.emplace_back(name); });
  };
  auto expired = test.make(*test.io);
  auto aborted = test.make(*test.io, 24h);
  expired.async_wait(test.note("expired"));
  aborted.async_wait(test.note("timer"));
  post("before");
  aborted.cancel();
  post("after");
  CHECK(test.run() == lines{"before", "timer aborted", "after", "expired"});
}

KNELL_EACH_TIMER("what a handler posts comes after the waits that expired with it") {
  timing<TestType> test;
  const std::size_t count = GENERATE(2U, 200U);
  auto timers = test.overdue(count);
  timers.front().async_wait(
      [&](asio::error_code) { asio::post(*test.io, [&] { test.ended.emplace_back("posted"); }); });
  lines expected;
  for (auto& each : timers)
    each.async_wait(test.note(expected.emplace_back(std::to_string(expected.size()))));
  expected.emplace_back("posted");
  CHECK(test.run() == expected);
}

KNELL_EACH_TIMER("run_one completes one wait and run counts the waits") {
  timing<TestType> test;
  auto timers = test.overdue(3);
  for (auto& each : timers) each.async_wait(test.note("wait"));
  CHECK(test.io->run_one() == 1);
  CHECK(test.ended.size() == 1);
  CHECK(test.io->run() == 2);
  test.io->restart();
  test.make(*test.io, 24h).async_wait(test.note("dropped"));
  CHECK(test.io->run() == 1);
}

KNELL_EACH_TIMER("stop or an exception leaves the other expired waits for the next run") {
  timing<TestType> test;
  const bool throws = GENERATE(false, true);
  auto timers = test.overdue(GENERATE(3U, 200U));
  auto later = test.make(*test.io, 2ms);
  timers.front().async_wait([&](asio::error_code) {
    if (throws) throw std::runtime_error("out of stock");
    test.io->stop();
  });
  for (auto& each : timers) each.async_wait(test.note("rest"));
  later.async_wait(test.note("later"));
  if (throws) {
    CHECK_THROWS_WITH(test.io->run(), "out of stock");
  } else {
    test.io->run();
  }
  CHECK(test.ended.empty());
  CHECK(test.run().size() == timers.size() + 1);
}

KNELL_EACH_TIMER("a busy context completes thousands of waits within two trips through its queue") {
  timing<TestType> test;
  auto timers = test.overdue(20'000);
  std::size_t completed = 0;
  std::size_t trips = 0;
  for (auto& each : timers) each.async_wait([&](asio::error_code) { ++completed; });
  std::function<void()> busy = [&] {
    trips += completed != 0 ? 1 : 0;
    if (completed < timers.size()) asio::post(*test.io, busy);
  };
  busy();
  test.run();
  CHECK(trips <= 2);
}

KNELL_EACH_TIMER("a handler that blocks holds up no other while a thread is idle") {
  timing<TestType> test;
  auto timers = test.overdue(GENERATE(2U, 200U));
  auto later = test.make(*test.io, 2ms);
  std::atomic<std::size_t> completed{0};
  timers.front().async_wait([&](asio::error_code) {
    support::wait_until("the others have completed", [&] { return completed == timers.size() + 1; });
  });
  for (auto& each : timers) each.async_wait([&](asio::error_code) { ++completed; });
  later.async_wait([&](asio::error_code) { ++completed; });
  auto other = std::async(std::launch::async, [&] { test.io->run(); });
  test.io->run();
  other.get();
  CHECK(completed == timers.size() + 1);
}

KNELL_EACH_TIMER("on a thread pool it expires and a wait that is cancelled lets the pool end") {
  TestType test;
  asio::thread_pool pool(2);
  auto slow = test.make(pool, 24h);
  auto quick = test.make(asio::make_strand(pool), 1ms);
  std::atomic<bool> was_aborted{false};
  slow.async_wait([&](asio::error_code error) { was_aborted = static_cast<bool>(error); });
  quick.async_wait([&](asio::error_code) { slow.cancel(); });
  pool.join();
  CHECK(was_aborted);
}

KNELL_EACH_TIMER("a handler on another context runs there and keeps both running") {
  timing<TestType> test;
  asio::io_context other;
  auto timer = test.make(*test.io, 1ms);
  timer.async_wait(asio::bind_executor(other, test.note("there")));
  other.poll();
  CHECK_FALSE(other.stopped());
  CHECK(test.run().empty());
  CHECK(test.wait_log::run(other) == lines{"there"});
}

KNELL_EACH_TIMER("an expired wait that has not run is destroyed with the context") {
  timing<TestType> test;
  const auto held = std::make_shared<int>();
  {
    auto timers = test.overdue(GENERATE(3U, 200U));
    for (auto& each : timers) each.async_wait([held](asio::error_code) {});
    test.io->run_one();
  }
  CHECK(held.use_count() > 1);
  test.io.reset();
  CHECK(held.use_count() == 1);
}

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
KNELL_EACH_TIMER("a cancellation slot aborts only its own wait and can be used again at once") {
  timing<TestType> test;
  auto timer = test.make(*test.io, 24h);
  asio::cancellation_signal signal;
  timer.async_wait(test.note("before"));
  timer.async_wait(asio::bind_cancellation_slot(signal.slot(), test.note("first")));
  timer.async_wait(test.note("after"));
  signal.emit(asio::cancellation_type::total);
  timer.async_wait(asio::bind_cancellation_slot(signal.slot(), test.note("second")));
  test.io->poll();
  signal.emit(asio::cancellation_type::terminal);
  CHECK(timer.cancel() == 2);
  CHECK(test.run() == lines{"first aborted", "second aborted", "before aborted", "after aborted"});
}

KNELL_EACH_TIMER("the first of two awaitables wins and cancels the other") {
  using namespace asio::experimental::awaitable_operators;
  timing<TestType> test;
  auto slow = test.make(*test.io, 24h);
  auto quick = test.make(*test.io, 1ms);
  asio::co_spawn(
      *test.io, slow.async_wait(asio::use_awaitable) || quick.async_wait(asio::use_awaitable),
      [&](const std::exception_ptr&, auto first) { test.ended.push_back(std::to_string(first.index())); });
  CHECK(test.run() == lines{"1"});
}
#endif
