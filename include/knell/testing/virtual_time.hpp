// Puts the whole process in virtual time, so that a test runs unedited code for a day in a moment.
//
// Including this header replaces the C library's clocks and timed waits, so it is for test programs only.
// With no virtual_time alive, every call goes straight through.
//
// Virtual: the chrono clocks, clock_gettime, gettimeofday and time; sleeps; poll, select, epoll_wait and
// timerfds; and timed waits on condition variables, futures, semaphores, mutexes and futexes.
//
// Real: CPU clocks, alarm, setitimer, timer_create, sigtimedwait, SO_RCVTIMEO, TCP's own timers, io_uring,
// message queues, timed joins, <threads.h>, a store's round trips and waits for locks, and a thread's timed
// wait that began before the virtual_time was made. Timerfds that exist by then are taken over.
//
// run_next looks 100 days ahead for an Asio timer, and stops at the end of any thread's timed wait, even an
// idle driver's. Catch2 reports the virtual duration of a SECTION that ends while the object lives.
//
// Threads: only the thread that made a virtual_time may run it. Its members are thread-safe.
#pragma once

#include <climits>  // for __GLIBC__

#if !defined(__linux__) || !defined(__GLIBC__) || !defined(__LP64__) || \
    !(defined(__x86_64__) || defined(__aarch64__))
#error \
    "knell: virtual_time needs 64-bit Linux with glibc, on x86 or Arm. Elsewhere, use manual_clock from knell/testing.hpp"
#elif !__GLIBC_PREREQ(2, 30)
#error \
    "knell: virtual_time needs glibc 2.30 or later. With an older one, use manual_clock from knell/testing.hpp"
#else

#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>

#include <knell/clock.hpp>
#include <knell/detail/base/fork.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/testing/hooks.hpp>
#include <knell/detail/testing/runner.hpp>
#include <knell/detail/testing/session.hpp>
#include <knell/detail/testing/timeline.hpp>
#include <knell/testing/run_for.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace testing {

// While one lives, the process's clocks and timed waits are virtual. Time moves only in run_for, run_until
// and run_next, or while the thread that made this sleeps or waits with a limit, and only when nothing can
// run. A forked child is in real time.
class virtual_time {
 public:
  // Starts at the real time. Throws std::logic_error if another one is alive.
  virtual_time() = default;
  virtual_time(const virtual_time&) = delete;
  virtual_time& operator=(const virtual_time&) = delete;

  // The clocks go back to the real time, and what is left of each wait goes on in real time.
  ~virtual_time() {
    if (made_.is_inherited()) detail::leave_alone(std::move(session_));
  }

  // Reads the wall clock, as system_clock::now() does.
  [[nodiscard]] time_point now() const noexcept {
    return time_point(std::chrono::floor<duration>(line_.read(CLOCK_REALTIME)));
  }

  // Steps the wall clock alone, forward or back, but not to before 1970.
  void step_wall(detail::saturating_duration span) {
    const auto before = line_.read(CLOCK_REALTIME);
    line_.step_wall(detail::saturating_ceil<std::chrono::nanoseconds>(span.get()));
    stepped_ = stepped_.load() + std::chrono::abs(line_.read(CLOCK_REALTIME) - before);
  }

  // Time stands still while the result lives. It may be moved, and destroyed on any thread.
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static)
  [[nodiscard]] detail::time_hold hold() const noexcept {
    return detail::time_hold(detail::time_hold::kind::user);
  }

 private:
  friend detail::pace<virtual_time>;

  detail::birthplace made_;
  detail::simulated::timeline& line_ = detail::simulated::timeline::get();
  std::unique_ptr<detail::simulated::session> session_ = std::make_unique<detail::simulated::session>();
  std::atomic<std::chrono::duration<double>> stepped_{};  // in either direction
};

}  // namespace testing

// How a runner moves virtual time. It counts in steady time, so that a step of the wall clock changes no
// span.
template <>
class detail::pace<testing::virtual_time> {
 public:
  using time = simulated::instant;

  explicit pace(const testing::virtual_time& clock, const runnable auto&... /*sources*/) : clock_(clock) {
    if (simulated::session::owned() != clock.session_.get())
      fail<std::logic_error>("knell: only the thread that made a virtual_time may run it");
  }

  [[nodiscard]] time now() const noexcept { return line_.now(); }
  void move_to(time next) const {
    line_.step(next, [] { return false; }) ? void() : line_.move_to(next);
  }

  // A monotonic_clock has missed the steps of the wall clock.
  [[nodiscard]] bool reads(time_point sources_now) const noexcept {
    const std::chrono::duration<double> theirs = sources_now.time_since_epoch();
    return std::chrono::abs(theirs - clock_.now().time_since_epoch()) <=
           clock_.stepped_.load() + std::chrono::seconds(1);
  }

  [[nodiscard]] time time_of(time_point wake, const pollable auto& source) const {
    if (wake == never) return simulated::no_limit;
    return saturating_add(now(), saturating_ceil<time::duration>(time_until(wake, source.now())));
  }

  [[nodiscard]] time next_due() const { return line_.next_due(); }
  [[nodiscard]] std::size_t woken() const noexcept { return line_.woken(); }
  [[nodiscard]] bool has_only_alarms() const { return line_.has_only_alarms(); }

  // An io_context sets its alarm for five minutes at most, and does so even if it has no timer. The only way
  // to find its next timer is to follow the alarm, and to take the time back if that leads nowhere.
  [[nodiscard]] bool search_alarms(const std::predicate<time> auto& step_to) const {
    constexpr std::chrono::days horizon(100);
    const time began = now();
    for (time next = next_due(); next != simulated::no_limit && now() - began <= horizon; next = next_due()) {
      if (step_to(next)) return true;
    }
    line_.rewind_to(began);
    return false;
  }

  static bool needs_look() noexcept { return true; }
  [[nodiscard]] std::string look() const { return clock_.session_->look(); }

 private:
  const testing::virtual_time& clock_;
  simulated::timeline& line_ = clock_.line_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#endif
