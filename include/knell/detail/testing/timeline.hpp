// The virtual clocks of the process, and all that waits on them: threads, and timerfds, here called alarms.
//
// Every clock is its reading at the start plus the time elapsed. The wall clocks add the sum of the steps.
//
// Invariant: whatever is due has been woken by the time a move returns.
// Threads: thread-safe. Reading a clock takes no lock. The lock spins, so that a thread which waits for it
// does not look asleep.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/testing/kernel.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::simulated {

using std::chrono::nanoseconds;
using instant = std::chrono::time_point<std::chrono::steady_clock, nanoseconds>;  // zero at the start

inline constexpr instant no_limit = (instant::max)();

inline nanoseconds sum(nanoseconds one, nanoseconds other) noexcept {
  return saturating_add(instant(one), other).time_since_epoch();
}

inline bool is_valid(const timespec* time) noexcept {
  return time != nullptr && time->tv_sec >= 0 && time->tv_nsec >= 0 && time->tv_nsec < std::nano::den;
}

inline nanoseconds span_of(const timespec& time) noexcept {
  return sum(saturating_ceil<nanoseconds>(std::chrono::seconds(time.tv_sec)), nanoseconds(time.tv_nsec));
}

inline timespec timespec_of(nanoseconds span) noexcept {
  const auto whole = std::chrono::floor<std::chrono::seconds>(span);
  return {whole.count(), (span - whole).count()};
}

inline bool is_wall(clockid_t clock) noexcept {
  return clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE || clock == CLOCK_TAI;
}

inline bool is_simulated(clockid_t clock) noexcept {
  return is_wall(clock) || clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE ||
         clock == CLOCK_MONOTONIC_RAW || clock == CLOCK_BOOTTIME;
}

// The end of a wait. One on the wall clock comes sooner or later when that clock steps.
struct wait_end {
  instant at = no_limit;
  bool follows_wall = false;
};

inline constexpr int no_futex = -1;

// A thread in a timed wait. It is woken through an eventfd, or through the futexes in `words`.
struct sleeper {
  wait_end end;
  int event = -1;
  std::span<const std::uint32_t> words{};
  // The C library gives this to the kernel again after each wake-up, so putting it in the past ends a wait on
  // a condition variable, semaphore or lock with a true timeout, and disturbs no other waiter.
  timespec real_end{std::time_t{1} << 33, 0};
  std::optional<nanoseconds> woken_at{};  // in real time
  std::optional<nanoseconds> left{};      // of its wait, if virtual time ended first

  // ThreadSanitizer takes the waiter to have read the time once, on entry.
  __attribute__((no_sanitize("thread"))) void expire() noexcept {
    static_cast<volatile std::time_t&>(real_end.tv_sec) = 0;
  }

  void wake(int futex_operation) noexcept {
    expire();
    if (!woken_at) woken_at = kernel::read_clock(CLOCK_MONOTONIC);
    const std::uint64_t one = 1;
    if (event >= 0) ::syscall(SYS_write, event, &one, sizeof one);
    if (futex_operation == no_futex) return;
    for (const std::uint32_t& word : words) ::syscall(SYS_futex, &word, futex_operation, INT32_MAX);
  }
};

// A timerfd. The kernel's timer is disarmed, and its count is set by hand.
struct alarm {
  clockid_t clock = CLOCK_MONOTONIC;
  wait_end end{};
  nanoseconds period{};
  instant set_at{};
  std::uint64_t ticks = 0;  // since it was set or seen to have been read

  static bool is_ringing(int file, nanoseconds patience = {}) noexcept {
    pollfd only{file, POLLIN, 0};
    timespec limit = timespec_of(patience);
    return ::syscall(SYS_ppoll, &only, 1L, &limit, nullptr, 0L) > 0;
  }

  void ring(int file, nanoseconds late) noexcept {
    const std::int64_t times = period == nanoseconds::zero() ? 1 : 1 + (late / period);
    end.at = period == nanoseconds::zero() ? no_limit : saturating_add(end.at, times * period);
    ticks = static_cast<std::uint64_t>(times) + (ticks != 0 && is_ringing(file) ? ticks : 0);
    constexpr unsigned long set_ticks = _IOW('T', 0, std::uint64_t);  // TFD_IOC_SET_TICKS
    if (::syscall(SYS_ioctl, file, set_ticks, &ticks) == 0) return;
    // A kernel that was built without that request can still be given a time that has passed.
    const itimerspec past{{}, {0, 1}};
    if (::syscall(SYS_timerfd_settime, file, TFD_TIMER_ABSTIME, &past, nullptr) == 0)
      is_ringing(file, std::chrono::milliseconds(10));
  }
};

class timeline {
 public:
  // It is never destroyed, since other threads may wait while the process exits.
  static timeline& get() {
    static auto* const only = new timeline();
    return *only;
  }

  void lock() noexcept {
    while (is_locked_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() noexcept { is_locked_.store(false, std::memory_order_release); }

  // The clocks start at a whole millisecond, so that no test depends on how a store rounds its times.
  void start() {
    const std::scoped_lock guard(*this);
    for (clockid_t clock = 0; clock <= CLOCK_TAI; ++clock) {
      const clockid_t fine = clock == CLOCK_REALTIME_COARSE ? CLOCK_REALTIME : clock;
      const nanoseconds real = kernel::read_clock(clock == CLOCK_MONOTONIC_COARSE ? CLOCK_MONOTONIC : fine);
      origin(clock) = std::chrono::ceil<std::chrono::milliseconds>(real);
    }
    origin(CLOCK_REALTIME_COARSE) = origin(CLOCK_REALTIME).load();
    origin(CLOCK_MONOTONIC_COARSE) = origin(CLOCK_MONOTONIC).load();
    now_ = instant();
    steps_ = nanoseconds::zero();
    is_time_virtual = true;
    for (const int file : kernel::file("/proc/self/fd").numbers()) adopt(file);
  }

  // What is left of each wait goes on in real time.
  void stop() noexcept {
    const std::scoped_lock guard(*this);
    is_time_virtual = false;
    for (sleeper* const each : sleepers_) {
      if (!each->woken_at) each->left = left_until(each->end);
      each->wake(FUTEX_WAKE_PRIVATE);
    }
    for (const auto& [file, each] : alarms_) {
      const itimerspec rest = setting_of(each);
      if (each.end.at != no_limit) ::syscall(SYS_timerfd_settime, file, 0, &rest, nullptr);
    }
    alarms_.clear();
  }

  // A forked child has none of the sleepers, and shares the alarms with its parent. The lock must be held.
  void abandon() noexcept {
    is_time_virtual = false;
    sleepers_.clear();
    alarms_.clear();
  }

  [[nodiscard]] instant now() const noexcept { return now_.load(std::memory_order_relaxed); }

  [[nodiscard]] nanoseconds read(clockid_t clock) noexcept {
    const nanoseconds start = origin(clock).load(std::memory_order_relaxed);
    return sum(is_wall(clock) ? sum(start, steps()) : start, here().time_since_epoch());
  }

  [[nodiscard]] wait_end after(nanoseconds span) const noexcept { return {saturating_add(here(), span)}; }

  [[nodiscard]] wait_end at(clockid_t clock, const timespec& time) noexcept {
    if (span_of(time) == (nanoseconds::max)()) return {};
    return {instant(span_of(time) - origin(clock).load(std::memory_order_relaxed)), is_wall(clock)};
  }

  [[nodiscard]] instant due(wait_end end) const noexcept {
    return end.follows_wall && end.at != no_limit ? saturating_add(end.at, -steps()) : end.at;
  }

  [[nodiscard]] nanoseconds left_until(wait_end end) const noexcept { return time_until(due(end), here()); }

  // Moves to `next`, or to whatever is due before it, unless `is_called_off` holds under the lock. Returns
  // false if there is nowhere to move to.
  bool step(instant next, const std::predicate auto& is_called_off) {
    const std::scoped_lock guard(*this);
    if (is_called_off()) return true;
    next = (std::min)({next, first_sleeper(), first_alarm()});
    if (next != no_limit) wake_at(next);
    return next != no_limit;
  }

  void move_to(instant next) {
    const std::scoped_lock guard(*this);
    wake_at(next);
  }

  void step_wall(nanoseconds span) {
    const std::scoped_lock guard(*this);
    steps_ = sum(steps(), (std::max)(span, -read(CLOCK_REALTIME)));
    wake_at(now());
  }

  // Takes back a stretch in which alarms were set again and nothing else happened.
  void rewind_to(instant earlier) {
    const std::scoped_lock guard(*this);
    for (auto& [file, each] : alarms_) {
      if (each.set_at <= earlier || each.end.at == no_limit) continue;
      each.end.at -= each.set_at - earlier;
      each.set_at = earlier;
    }
    now_ = earlier;
  }

  [[nodiscard]] instant next_due() {
    const std::scoped_lock guard(*this);
    return (std::min)(first_sleeper(), first_alarm());
  }

  [[nodiscard]] bool has_only_alarms() {
    const std::scoped_lock guard(*this);
    return first_sleeper() == no_limit;
  }

  // Counts the waits that have ended, but for an alarm that the owner has then set again, as an io_context
  // does whether or not one of its timers was due.
  [[nodiscard]] std::size_t woken() const noexcept { return woken_; }

  // Returns false, and notes what is left, if virtual time has ended.
  bool add(sleeper& one) {
    const std::scoped_lock guard(*this);
    if (!is_time_virtual) {
      one.left = left_until(one.end);
      return false;
    }
    sleepers_.push_back(&one);
    if (due(one.end) <= now()) one.wake(no_futex);
    return true;
  }

  void remove(sleeper& one) noexcept {
    const std::scoped_lock guard(*this);
    std::erase(sleepers_, &one);
  }

  // Returns whether a woken thread has yet to leave its wait, and wakes it again, in case it was not yet
  // asleep or its futex is shared between processes. One that stays for long is waiting for the mutex of its
  // condition variable, whose holder may need time to pass.
  bool is_waking() {
    constexpr std::chrono::milliseconds longest(50);
    constexpr std::chrono::microseconds usual(500);
    const std::scoped_lock guard(*this);
    bool is_any = false;
    for (sleeper* const each : sleepers_) {
      if (!each->woken_at) continue;
      const nanoseconds since = kernel::read_clock(CLOCK_MONOTONIC) - *each->woken_at;
      if (since > usual) {
        each->wake(FUTEX_WAKE_PRIVATE);
        each->wake(FUTEX_WAKE);
      }
      is_any = is_any || since < longest;
    }
    return is_any;
  }

  void add_alarm(int file) {
    const std::scoped_lock guard(*this);
    alarms_.erase(file);
    adopt(file);
  }

  // Returns the setting that the alarm had, or nothing if `file` is not a virtual alarm.
  std::optional<itimerspec> set_alarm(int file, int flags, const itimerspec* setting, bool is_owner) {
    const std::scoped_lock guard(*this);
    if (!alarms_.contains(file) && !adopt(file)) return std::nullopt;
    alarm& one = alarms_[file];
    const itimerspec before = setting_of(one);
    if (setting == nullptr) return before;
    const itimerspec off{};
    if (::syscall(SYS_timerfd_settime, file, 0, &off, nullptr) != 0) return std::nullopt;
    if (is_owner && one.ticks != 0) --woken_;
    arm(one, flags, *setting);
    ring_if_due(file, one);
    return before;
  }

  // Returns whether `file` is an alarm, or an epoll set that holds one.
  bool has_alarm(int file) {
    const std::scoped_lock guard(*this);
    return std::ranges::any_of(alarms_, [file](const auto& each) {
      epoll_event none{};
      if (each.first == file) return true;
      if (::syscall(SYS_epoll_ctl, file, EPOLL_CTL_ADD, each.first, &none) != 0) return errno == EEXIST;
      ::syscall(SYS_epoll_ctl, file, EPOLL_CTL_DEL, each.first, &none);
      return false;
    });
  }

 private:
  std::atomic<nanoseconds>& origin(clockid_t clock) noexcept {
    return origins_.at(static_cast<std::size_t>(clock));
  }
  [[nodiscard]] nanoseconds steps() const noexcept { return steps_.load(std::memory_order_relaxed); }

  // The time as the calling thread sees it.
  [[nodiscard]] instant here() const noexcept {
    const real_pause* const pause = real_pause::current;
    if (pause == nullptr) return now();
    const nanoseconds real = kernel::read_clock(CLOCK_MONOTONIC);
    if (!pause->began) pause->began = real;
    return saturating_add(now(), real - *pause->began);
  }

  [[nodiscard]] instant first_sleeper() const noexcept {
    instant first = no_limit;
    for (const sleeper* const each : sleepers_) {
      if (!each->woken_at) first = (std::min)(first, due(each->end));
    }
    return first;
  }

  // close() is not hooked, so an alarm is forgotten when it is found to be gone.
  instant first_alarm() {
    for (itimerspec unused{}; !alarms_.empty();) {
      const auto first =
          std::ranges::min_element(alarms_, {}, [this](const auto& each) { return due(each.second.end); });
      if (::syscall(SYS_timerfd_gettime, first->first, &unused) == 0) return due(first->second.end);
      alarms_.erase(first);
    }
    return no_limit;
  }

  void wake_at(instant next) {
    now_ = (std::max)(now(), next);
    for (sleeper* const each : sleepers_) {
      if (each->woken_at || due(each->end) > now() || each->end.at == no_limit) continue;
      each->wake(FUTEX_WAKE_PRIVATE);
      ++woken_;
    }
    for (auto& [file, each] : alarms_) ring_if_due(file, each);
  }

  void ring_if_due(int file, alarm& one) {
    if (one.end.at == no_limit || due(one.end) > now()) return;
    one.ring(file, time_until(now(), due(one.end)));
    ++woken_;
  }

  [[nodiscard]] itimerspec setting_of(const alarm& one) const noexcept {
    if (one.end.at == no_limit) return {};
    return {timespec_of(one.period), timespec_of((std::max)(left_until(one.end), nanoseconds(1)))};
  }

  void arm(alarm& one, int flags, const itimerspec& setting) noexcept {
    one = {one.clock, {}, span_of(setting.it_interval), now()};
    if (span_of(setting.it_value) == nanoseconds::zero()) return;
    one.end =
        (flags & TFD_TIMER_ABSTIME) != 0 ? at(one.clock, setting.it_value) : after(span_of(setting.it_value));
  }

  // Takes over a real timerfd, with what is left of its setting. Returns false if `file` is anything else.
  bool adopt(int file) {
    itimerspec setting{};
    if (!is_time_virtual || ::syscall(SYS_timerfd_gettime, file, &setting) != 0) return false;
    std::array<char, 256> buffer{};
    const std::string_view facts =
        kernel::file("/proc/self/fdinfo/" + std::to_string(file)).read_start(buffer);
    alarm& one = alarms_[file];
    for (const clockid_t clock : {CLOCK_REALTIME, CLOCK_BOOTTIME}) {
      if (facts.find("clockid: " + std::to_string(clock) + '\n') != std::string_view::npos) one.clock = clock;
    }
    if (span_of(setting.it_value) == nanoseconds::zero()) return true;
    const itimerspec off{};
    ::syscall(SYS_timerfd_settime, file, 0, &off, nullptr);
    arm(one, 0, setting);
    return true;
  }

  std::array<std::atomic<nanoseconds>, CLOCK_TAI + 1> origins_{};
  std::atomic<instant> now_{};
  std::atomic<nanoseconds> steps_{};
  std::atomic<std::size_t> woken_{0};

  std::atomic<bool> is_locked_{false};
  std::vector<sleeper*> sleepers_;
  std::map<int, alarm> alarms_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::simulated
