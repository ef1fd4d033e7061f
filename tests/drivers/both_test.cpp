// What every driver promises. These run in real time, and wait on a condition with a bound.
#include <atomic>
#include <chrono>
#include <exception>
#include <future>
#include <memory>
#include <stdexcept>
#include <thread>

#include <knell/asio.hpp>
#include <knell/thread_driver.hpp>

#include "support/asio.hpp"
#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using knell::time_point;
using knell::verdict;
using support::await;

namespace {

// The real time, with a count of its readings and a switch that makes it fail once.
class probed_clock {
 public:
  [[nodiscard]] time_point now() const {
    ++probe_->readings;
    if (std::this_thread::get_id() != probe_->owner && probe_->fail.exchange(false))
      throw std::runtime_error("clock");
    return time_.now();
  }
  [[nodiscard]] int readings() const { return probe_->readings; }
  void fail_once_elsewhere() const { probe_->fail = true; }

 private:
  struct probe {
    std::atomic<int> readings{0};
    std::atomic<bool> fail{false};
    std::thread::id owner = std::this_thread::get_id();
  };
  knell::monotonic_clock time_;
  std::shared_ptr<probe> probe_ = std::make_shared<probe>();
};

// A scheduler, and two threads in an io_context for the Asio driver to use.
class driven {
 public:
  driven() = default;
  driven(const driven&) = delete;
  driven& operator=(const driven&) = delete;
  ~driven() {
    work_.reset();
    first_.join();
    second_.join();
  }

  // Each test runs once with each driver.
  std::shared_ptr<void> either_driver() {
    const bool on_asio = GENERATE(false, true);
    UNSCOPED_INFO((on_asio ? "asio_driver" : "thread_driver"));
    if (on_asio) return std::make_shared<knell::asio_driver>(io_.get_executor(), scheduler);
    return std::make_shared<knell::thread_driver>(scheduler);
  }

  struct expiry {
    knell::deadline handle;
    std::future<time_point> ran_at;
  };

  expiry expire_after(knell::duration timeout) {
    std::promise<time_point> ran;
    auto ran_at = ran.get_future();
    return {scheduler.after(timeout,
                            [this, done = std::move(ran)]() mutable { done.set_value(scheduler.now()); }),
            std::move(ran_at)};
  }

  void let_pass(knell::duration span) { await(expire_after(span).ran_at); }

  probed_clock clock;
  knell::scheduler scheduler{clock};

 private:
  asio::io_context io_;
  asio::executor_work_guard<asio::io_context::executor_type> work_{io_.get_executor()};
  std::thread first_{[this] { io_.run(); }};
  std::thread second_{[this] { io_.run(); }};
};

}  // namespace

TEST_CASE_METHOD(driven, "a driver runs what was scheduled before it and never early") {
  auto order = expire_after(20ms);
  const auto driver = either_driver();
  CHECK(await(std::move(order.ran_at)) >= order.handle.due());
}

TEST_CASE_METHOD(driven, "a sleeping driver hears of a new or moved deadline") {
  const auto driver = either_driver();
  for (const knell::duration sleep : {knell::duration(1h), knell::duration::max()}) {
    auto distant = expire_after(sleep);
    for (int round = 0; round < 200; ++round) let_pass(round * 1us);
    let_pass(10ms);
    REQUIRE(distant.handle.reschedule(scheduler.now() + 10ms) == verdict::won);
    CHECK(await(std::move(distant.ran_at)) >= distant.handle.due());
  }
}

TEST_CASE_METHOD(driven, "a driver outlasts a handler and a clock that throw") {
  std::atomic<int> errors{0};
  scheduler.on_error([&](const std::exception_ptr&) { ++errors; });
  scheduler.after(0s, [] { throw std::runtime_error("handler"); });
  clock.fail_once_elsewhere();
  const auto driver = either_driver();
  let_pass(5ms);
  CHECK(errors == 2);
}

TEST_CASE_METHOD(driven, "a driver does not tick") {
  const auto driver = either_driver();
  scheduler.after(knell::never, [] {});
  let_pass(200ms);
  CHECK(clock.readings() < 20);
}

TEST_CASE_METHOD(driven, "a pollable has one driver at a time") {
  auto driver = either_driver();
  CHECK_THROWS_WITH(knell::thread_driver(scheduler), mentions("only one driver"));
  asio::io_context other;
  CHECK_THROWS_WITH(knell::asio_driver(other.get_executor(), scheduler), mentions("only one driver"));
  let_pass(1ms);

  driver.reset();
  const knell::thread_driver next(scheduler);
  let_pass(1ms);
}

TEST_CASE_METHOD(driven, "destroying a driver waits for its handler and leaves the rest pending") {
  auto driver = either_driver();
  std::promise<void> entered;
  std::atomic<bool> left{false};
  scheduler.after(1h, [] {});
  scheduler.after(0s, [&] {
    entered.set_value();
    for (const time_point until = clock.now() + 20ms; clock.now() < until;) std::this_thread::yield();
    left = true;
  });
  await(entered.get_future());
  driver.reset();
  CHECK(left);
  CHECK(scheduler.pending() == 1);
}

TEST_CASE_METHOD(driven, "a handler may destroy its driver") {
  auto driver = either_driver();
  auto destroyed = std::make_shared<std::promise<void>>();
  auto result = destroyed->get_future();
  scheduler.after(0s, [&driver, destroyed] {
    driver.reset();
    destroyed->set_value();
  });
  await(std::move(result));
  const knell::thread_driver next(scheduler);
  let_pass(1ms);
}
