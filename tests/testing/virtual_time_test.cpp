// The C and C++ libraries in virtual time.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <semaphore>
#include <shared_mutex>
#include <string>
#include <thread>

#include <knell/testing/virtual_time.hpp>

#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/forked.hpp"
#include "support/short_holds.hpp"

using namespace std::chrono_literals;
using knell::testing::virtual_time;
using std::chrono::steady_clock;
using std::chrono::system_clock;

namespace {

// Nothing ever releases these, so each wait on them returns whether it timed out, after an hour.
struct obstacles {
  std::timed_mutex mutex;
  std::shared_timed_mutex shared;
  std::promise<void> promise;
  std::future<void> future = promise.get_future();
  std::counting_semaphore<> semaphore{0};
  knell::detail::kernel::file set{epoll_create1(0)};
  std::promise<void> end;
  std::thread holder{[this] {
    const std::scoped_lock lock(mutex, shared);
    end.get_future().wait();
  }};

  ~obstacles() {
    end.set_value();
    holder.join();
  }
};

constexpr timespec an_hour{3600, 0};

timespec in_an_hour(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return {time.tv_sec + 3600, time.tv_nsec};
}

bool wait_on_condition(const auto& end) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return std::condition_variable().wait_until(lock, end) == std::cv_status::timeout;
}

bool wait_on_semaphore(int is_shared) {
  sem_t count{};
  sem_init(&count, is_shared, 0);
  const timespec end = in_an_hour(CLOCK_REALTIME);
  return sem_timedwait(&count, &end) == -1 && errno == ETIMEDOUT;
}

std::map<std::string, bool (*)(obstacles&)> hour_long_waits() {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  return {{"sleep_for", [](obstacles&) { return std::this_thread::sleep_for(1h), true; }},
          {"sleep_until",
           [](obstacles&) { return std::this_thread::sleep_until(system_clock::now() + 1h), true; }},
          {"sleep", [](obstacles&) { return sleep(3600) == 0; }},
          {"usleep", [](obstacles&) { return usleep(3'600'000'000) == 0; }},
          {"clock_nanosleep",
           [](obstacles&) {
             const timespec end = in_an_hour(CLOCK_BOOTTIME);
             return clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &end, nullptr) == 0;
           }},
          {"poll",
           [](obstacles& on) {
             pollfd file{on.set.get(), POLLIN, 0};
             return poll(&file, 1, 3'600'000) == 0;
           }},
          {"ppoll", [](obstacles&) { return ppoll(nullptr, 0, &an_hour, nullptr) == 0; }},
          {"select",
           [](obstacles& on) {
             fd_set files{};
             FD_SET(on.set.get(), &files);
             timeval limit{3600, 0};
             return select(FD_SETSIZE, &files, nullptr, nullptr, &limit) == 0 && limit.tv_sec == 0 &&
                    !FD_ISSET(on.set.get(), &files);
           }},
          {"epoll_wait",
           [](obstacles& on) {
             epoll_event event{};
             return epoll_wait(on.set.get(), &event, 1, 3'600'000) == 0;
           }},
          {"steady condition", [](obstacles&) { return wait_on_condition(steady_clock::now() + 1h); }},
          {"wall condition", [](obstacles&) { return wait_on_condition(system_clock::now() + 1h); }},
          {"sem_timedwait", [](obstacles&) { return wait_on_semaphore(0); }},
          {"shared sem_timedwait", [](obstacles&) { return wait_on_semaphore(1); }},
          {"counting_semaphore", [](obstacles& on) { return !on.semaphore.try_acquire_for(1h); }},
          {"steady mutex", [](obstacles& on) { return !on.mutex.try_lock_for(1h); }},
          {"wall mutex", [](obstacles& on) { return !on.mutex.try_lock_until(system_clock::now() + 1h); }},
          {"reader", [](obstacles& on) { return !on.shared.try_lock_shared_for(1h); }},
          {"writer", [](obstacles& on) { return !on.shared.try_lock_for(1h); }},
          {"future", [](obstacles& on) { return on.future.wait_for(1h) == std::future_status::timeout; }},
          {"wall future",
           [](obstacles& on) {
             return on.future.wait_until(system_clock::now() + 1h) == std::future_status::timeout;
           }},
          {"relative futex", [](obstacles&) {
             int word = 0;
             return syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &an_hour) == -1 && errno == ETIMEDOUT;
           }}};
  // NOLINTEND(concurrency-mt-unsafe)
}

struct timed {
  virtual_time time;
  steady_clock::time_point start = steady_clock::now();

  [[nodiscard]] steady_clock::duration elapsed() const { return steady_clock::now() - start; }
};

// Returns the first line that `work` prints to stderr in a process of its own.
std::string last_words(const std::function<void(virtual_time&)>& work) {
  support::line_pipe errors;
  const support::forked child([&] {
    dup2(errors.write_end(), STDERR_FILENO);
    const support::short_holds impatient;
    virtual_time time;
    work(time);
    return "";
  });
  errors.close_for_writing();
  return errors.next_line().value_or("");
}

bool is_real_time() {
  return std::chrono::abs(steady_clock::now().time_since_epoch() -
                          knell::detail::kernel::read_clock(CLOCK_MONOTONIC)) < 1min;
}

}  // namespace

TEST_CASE_METHOD(timed, "every timed wait takes exactly its time, on the test's thread or another") {
  obstacles in_the_way;
  run_for(time, 0s);
  for (const auto& each : hour_long_waits()) {
    INFO(each.first);
    start = steady_clock::now();
    CHECK(each.second(in_the_way));
    CHECK(elapsed() == 1h);
    auto other = std::async(std::launch::async, [&] { return each.second(in_the_way) && elapsed() == 2h; });
    run_for(time, 90min);
    CHECK(other.get());
  }
}

TEST_CASE_METHOD(timed, "every clock stands still, moves together, and only the wall clocks step") {
  const clockid_t clock = GENERATE(CLOCK_REALTIME, CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC,
                                   CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME);
  const timespec before = in_an_hour(clock);
  run_for(time, 24h);
  time.step_wall(-1h);
  const bool is_wall = clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE;
  CHECK(in_an_hour(clock).tv_sec - before.tv_sec == (is_wall ? 23 : 24) * 3600L);
  CHECK(in_an_hour(clock).tv_nsec == before.tv_nsec);
  CHECK(system_clock::now() == time.now());
  timeval day{};
  gettimeofday(&day, nullptr);
  CHECK(day.tv_sec == system_clock::to_time_t(time.now()));
  CHECK(std::time(nullptr) == day.tv_sec);
}

TEST_CASE_METHOD(timed, "a step of the wall clock ends only the waits that are on it") {
  auto wall = std::async(std::launch::async, [] { return wait_on_condition(system_clock::now() + 1h); });
  auto steady = std::async(std::launch::async, [] { return wait_on_condition(steady_clock::now() + 1h); });
  run_for(time, 0s);
  time.step_wall(2h);
  CHECK(wall.get());
  CHECK(steady.wait_for(2h) == std::future_status::ready);
  CHECK(elapsed() == 1h);
}

TEST_CASE_METHOD(timed, "a wait that is answered ends at the time of the answer") {
  std::mutex mutex;
  std::condition_variable changed;
  const knell::detail::kernel::file event(eventfd(0, 0));
  const std::jthread other([&] {
    std::this_thread::sleep_for(10min);
    changed.notify_one();
    std::this_thread::sleep_for(10min);
    eventfd_write(event.get(), 1);
  });
  std::unique_lock lock(mutex);
  CHECK(changed.wait_for(lock, 1h) == std::cv_status::no_timeout);
  CHECK(elapsed() == 10min);
  fd_set files{};
  FD_SET(event.get(), &files);
  timeval limit{3600, 0};
  CHECK(select(event.get() + 1, &files, nullptr, nullptr, &limit) == 1);
  CHECK(FD_ISSET(event.get(), &files));
  CHECK(limit.tv_sec == 3000);
}

TEST_CASE_METHOD(timed, "time moves on for the holder of a mutex that a timed-out waiter needs") {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  const std::jthread other([&] {
    const std::scoped_lock held(mutex);
    std::this_thread::sleep_for(2h);
  });
  CHECK(std::condition_variable().wait_for(lock, 1h) == std::cv_status::timeout);
  CHECK(elapsed() == 2h);
}

TEST_CASE_METHOD(timed, "time does not move while threads pass work to each other") {
  std::atomic<int> late = 0;
  std::mutex mutex;
  std::condition_variable changed;
  int ball = 0;
  const auto play = [&](int side) {
    std::unique_lock lock(mutex);
    for (int hit = 0; hit < 2000; ++hit) {
      changed.wait(lock, [&] { return ball % 2 == side; });
      ++ball;
      late += elapsed() == 0s ? 0 : 1;
      changed.notify_one();
    }
  };
  {
    const std::jthread one(play, 0);
    const std::jthread other(play, 1);
    run_for(time, 1h);
  }
  CHECK(late == 0);
}

TEST_CASE_METHOD(timed, "run_next goes from one wait's end to the next") {
  const std::jthread sooner([] { std::this_thread::sleep_for(1h); });
  const std::jthread later([] { std::this_thread::sleep_for(3h); });
  CHECK((run_next(time) && elapsed() == 1h));
  CHECK((run_next(time) && elapsed() == 3h));
  CHECK((!run_next(time) && elapsed() == 3h));
}

TEST_CASE_METHOD(timed, "a timerfd counts its periods") {
  const knell::detail::kernel::file timer(timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK));
  itimerspec setting{{600, 0}, in_an_hour(CLOCK_REALTIME)};
  REQUIRE(timerfd_settime(timer.get(), TFD_TIMER_ABSTIME, &setting, nullptr) == 0);
  run_for(time, 85min);
  std::uint64_t ticks = 0;
  CHECK(read(timer.get(), &ticks, sizeof ticks) > 0);
  CHECK(ticks == 3);
  timerfd_gettime(timer.get(), &setting);
  CHECK(setting.it_value.tv_sec == 300);
}

TEST_CASE_METHOD(timed, "time stands still while a hold lives, and one that lasts is named") {
  auto hold = time.hold();
  {
    const support::short_holds impatient;
    CHECK_THROWS_WITH(run_for(time, 1h), mentions("a hold() is alive"));
  }
  CHECK(elapsed() == 0s);
  const std::jthread other([moved = std::move(hold)] {});
  run_for(time, 1h);
  CHECK(elapsed() == 1h);
}

TEST_CASE_METHOD(timed, "a thread that never rests is named") {
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) std::this_thread::yield();
  });
  const support::short_holds impatient;
  CHECK_THROWS_WITH(run_for(time, 1h), mentions("keeps running"));
}

TEST_CASE("a wait that cannot throw says why time cannot move") {
  CHECK_THAT(last_words([](virtual_time&) { std::thread([] { std::this_thread::sleep_for(1h); }).join(); }),
             mentions("a wait with no limit"));
  CHECK_THAT(last_words([](virtual_time& time) {
               const auto hold = time.hold();
               std::this_thread::sleep_for(1h);
             }),
             mentions("a hold() is alive"));
  CHECK_THAT(last_words([](virtual_time&) {
               for (const auto end = steady_clock::now() + 1s; steady_clock::now() < end;)
                 std::this_thread::yield();
             }),
             mentions("has stood still"));
  CHECK_THAT(last_words([](virtual_time&) {
               pollfd timer{timerfd_create(CLOCK_MONOTONIC, 0), POLLIN, 0};
               const itimerspec monthly{{}, {2'600'000, 0}};
               while (timerfd_settime(timer.fd, 0, &monthly, nullptr) == 0) poll(&timer, 1, -1);
             }),
             mentions("ten virtual years"));
}

TEST_CASE_METHOD(timed, "there is one virtual time, and one thread runs it") {
  CHECK_THROWS_WITH(virtual_time(), mentions("only one virtual_time"));
  CHECK_THROWS_WITH(std::async(std::launch::async, [&] { run_for(time, 1s); }).get(),
                    mentions("only the thread"));
  std::this_thread::sleep_for(1h);
  CHECK(elapsed() == 1h);
}

TEST_CASE_METHOD(timed, "a forked child is in real time") {
  run_for(time, 24h);
  CHECK_FALSE(is_real_time());
  support::forked child([] { return is_real_time() ? "real\n" : "virtual\n"; });
  // Virtual time does not wait for another process.
  const knell::detail::real_pause real(knell::detail::time_hold::kind::server);
  CHECK(child.answer() == "real");
}

TEST_CASE("what is left of a wait goes on in real time when virtual time ends") {
  std::future<void> sleeper;
  std::future<bool> waiter;
  const knell::detail::kernel::file timer(timerfd_create(CLOCK_MONOTONIC, 0));
  {
    const virtual_time time;
    sleeper = std::async(std::launch::async, [] { std::this_thread::sleep_for(1h); });
    waiter = std::async(std::launch::async, wait_on_semaphore, 0);
    const itimerspec setting{{}, an_hour};
    timerfd_settime(timer.get(), 0, &setting, nullptr);
    run_for(time, 1h - 1ms);
  }
  CHECK(is_real_time());
  CHECK(sleeper.wait_for(30s) == std::future_status::ready);
  CHECK(waiter.get());
  pollfd file{timer.get(), POLLIN, 0};
  CHECK(poll(&file, 1, 30'000) == 1);
}
