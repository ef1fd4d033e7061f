// The life of one virtual_time: who moves it, and who says why when nobody can.
//
// The thread that made it, the owner, moves time itself while it sleeps or waits for descriptors. It cannot
// while it waits on a condition variable or the like, because leaving that wait could lose a notification.
// A second thread, the keeper, then moves time for it. The keeper also reports an owner that is stuck.
//
// Invariant: a process has one session at most, and a forked child does not have its parent's.
// Threads: the members are the owner's, unless they say otherwise. `mutex_` is for `changed_`.
#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include <pthread.h>

#include <knell/detail/base/calls_in_flight.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/testing/activity.hpp>
#include <knell/detail/testing/kernel.hpp>
#include <knell/detail/testing/timeline.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::simulated {

inline constinit thread_local bool is_keeper = false;  // which lives in real time

inline bool is_on() noexcept { return is_time_virtual.load(std::memory_order_acquire) && !is_keeper; }

// A function of the C library cannot throw.
[[noreturn]] inline void give_up(const std::string& message) noexcept {
  std::fprintf(stderr, "%s\n", message.c_str());
  std::abort();
}

class session {
 public:
  session() {
    if (kernel::file("/proc/self/task").get() < 0)
      fail<std::runtime_error>("knell: virtual_time needs /proc");
    session* none = nullptr;
    if (!current.compare_exchange_strong(none, this))
      fail<std::logic_error>("knell: a process can have only one virtual_time at a time");
    scope_exit undo([] { current = nullptr; });
    [[maybe_unused]] static const int registered =
        pthread_atfork([] { timeline::get().lock(); }, [] { timeline::get().unlock(); }, leave_in_child);
    start_keeper();
    line_.start();
    owner = pthread_self();
    undo.dismiss();
  }
  session(const session&) = delete;
  session& operator=(const session&) = delete;

  ~session() {
    owner = pthread_t();
    line_.stop();
    while (line_.is_waking()) std::this_thread::yield();
    tell_keeper(ended);
    keeper_.join();
    current = nullptr;
  }

  // Returns the session if the calling thread is its owner. Any thread may ask.
  static session* owned() noexcept { return owner == pthread_self() ? current.load() : nullptr; }

  std::string look() { return look(*activity_); }

  // Moves time until `is_ready` holds or `end` has come. Whatever else is due by then runs first.
  void pass_time(wait_end end, const std::predicate auto& is_ready) {
    for (stall waiting; !is_ready();) {
      const std::string cause = look();
      if (is_ready() || (cause.empty() && line_.due(end) <= line_.now())) return;
      const instant before = line_.now();
      if (cause.empty() && line_.step(line_.due(end), [] { return false; })) {
        waiting = {};
        if (end.at == no_limit) count_unlimited(line_.now() - before);
      } else if (!waiting.pause()) {
        give_up(stall::complaint(cause.empty() ? "the test's thread waits, and nothing is due" : cause));
      }
    }
  }

  // The keeper moves time from one call of this to the next.
  void hand_over() { tell_keeper(1); }

 private:
  static constexpr std::uint64_t ended = std::uint64_t{1} << 63;

  static void leave_in_child() noexcept {
    timeline::get().abandon();
    timeline::get().unlock();
    for (std::atomic<int>& count : time_hold::counts) {
      if (&count != &time_hold::counts.front()) count = 0;  // only a hold() can outlive its thread
    }
    owner = pthread_t();
    current = nullptr;
  }

  // An io_context sets its alarm again every five minutes, so a run() that cannot end would go on for ever.
  void count_unlimited(nanoseconds passed) {
    unlimited_ = sum(unlimited_, passed);
    if (unlimited_ > std::chrono::years(10))
      give_up(
          "knell: the test's thread has waited for ten virtual years with no limit, as in io_context::run()");
  }

  // Any thread may call this with an activity of its own.
  std::string look(activity& seen) {
    looks_.fetch_add(1, std::memory_order_relaxed);
    return seen.look([this] {
      if (line_.is_waking()) return "a thread has not left a wait that has ended";
      return call_in_flight::is_on_any() ? call_in_flight_cause : "";
    });
  }

  // The keeper must take none of the program's signals.
  void start_keeper() {
    sigset_t all{};
    sigset_t before{};
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const scope_exit restore([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
    keeper_ = std::thread([this] { keep(); });
    keeper_id_.wait(0);
    activity_ = std::make_unique<activity>(keeper_id_);
  }

  void tell_keeper(std::uint64_t news) {
    const std::scoped_lock lock(mutex_);
    turn_ += news;
    if (turn_ % 2 == 1 || news == ended) changed_.notify_one();
  }

  // The rest is the keeper's.
  void keep() {
    is_keeper = true;
    activity seen;
    keeper_id_ = kernel::thread_id();
    keeper_id_.notify_one();
    for (std::uint64_t turn = 0; (turn = turn_) < ended;) {
      if (turn % 2 == 1) move_for_owner(seen, turn);
      std::unique_lock lock(mutex_);
      if (changed_.wait_for(lock, longest_hold.load() / watches, [&] { return turn_ != turn; })) continue;
      lock.unlock();
      watch(seen);
    }
  }

  void move_for_owner(activity& seen, std::uint64_t turn) {
    const auto is_over = [&] { return turn_ != turn; };
    for (stall waiting; !is_over();) {
      const std::string cause = look(seen);
      if (cause.empty() && line_.step(no_limit, is_over)) {
        waiting = {};
      } else if (!waiting.pause()) {
        give_up(stall::complaint(cause.empty() ? "the test's thread waits, and nothing is due" : cause));
      }
    }
  }

  // It counts its turns and not the time, so that a pause in a debugger costs only one.
  void watch(activity& seen) {
    const nanoseconds used = kernel::cpu_time_of(owner_id_);
    if (std::exchange(looks_watched_, looks_.load()) != looks_) still_ = 0;
    if (std::exchange(used_watched_, used) != used || still_ == 0) idle_ = 0;
    ++still_;
    ++idle_;
    if (idle_ > watches && line_.next_due() != no_limit && seen.look([] { return ""; }).empty()) {
      give_up(
          stall::complaint("the test's thread is in a wait with no limit, such as join() or get(), and "
                           "another wait needs time "
                           "to pass. Give it a limit, or call run_for or run_until first"));
    }
    if (still_ == watches + 2) {
      std::fputs(
          "knell: virtual time has stood still for a minute of real time. It moves only while the thread "
          "that "
          "made it sleeps, waits with a limit, or is in run_for, run_until or run_next\n",
          stderr);
    }
  }

  static constexpr unsigned watches = 10;  // in the longest hold
  static inline constinit std::atomic<session*> current{nullptr};
  static inline constinit std::atomic<pthread_t> owner{};

  timeline& line_ = timeline::get();
  const int owner_id_ = kernel::thread_id();
  std::unique_ptr<activity> activity_;
  nanoseconds unlimited_{};

  std::atomic<std::uint64_t> looks_{0};
  std::atomic<std::uint64_t> turn_{0};  // it is odd while the keeper moves time
  std::atomic<int> keeper_id_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread keeper_;

  std::uint64_t looks_watched_ = 0;
  nanoseconds used_watched_{};
  unsigned still_ = 0;  // watches since anybody tried to move time
  unsigned idle_ = 0;   // and since the owner last ran
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::simulated
