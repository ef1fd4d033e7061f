// Threads that run jobs at their times. They are made as they are needed, and end once they have been idle.
//
// A job that is due starts at once, unless a few others have only just started. Those will most likely end
// soon, so it waits for one of their threads, but never for longer than `patience`. So many brief jobs share
// few threads, and any number of jobs that hang hold up no other.
//
// Invariant: while a job is scheduled, an idle thread will wake in time for it, unless none can be made. A
// job never runs beside itself, and a crew that has only one job has only one thread.
// Threads: thread-safe. No job is run or destroyed under `mutex_`. Each thread shares ownership of the crew.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/time_limit.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class crew : public std::enable_shared_from_this<crew> {
 public:
  class job;

 private:
  using clock = std::chrono::steady_clock;
  using agenda = std::multimap<steady_time, std::shared_ptr<job>>;

  static constexpr steady_time no_time = (steady_time::max)();

 public:
  // The crew shares ownership of a job while it is scheduled. Its owner must drop() it before letting go.
  class job {
   public:
    // `run` returns how soon to run again, if at all. It must not throw.
    explicit job(std::function<std::optional<duration>()> run) : run_(std::move(run)) {}

   private:
    friend crew;

    std::function<std::optional<duration>()> run_;
    std::optional<agenda::iterator> place_;
    steady_time again_ = no_time;  // what was asked for while it ran
    bool is_running_ = false;
    bool is_dropped_ = false;
  };

  crew() = default;
  crew(const crew&) = delete;
  crew& operator=(const crew&) = delete;
  ~crew() {
    if (retired_.joinable()) retired_.detach();
  }

  // Has the job start within `span`. Throws std::system_error if the crew has no thread, and can make none.
  void run_within(const std::shared_ptr<job>& which, duration span) {
    const steady_time due = time_limit(span).end();
    const std::scoped_lock lock(mutex_);
    if (which->is_running_) {
      which->again_ = (std::min)(which->again_, due);
    } else if (!which->is_dropped_ && (!which->place_ || due < (*which->place_)->first)) {
      if (hands_.empty()) add_thread();
      which->place_ ? move(*which, due) : void(which->place_ = agenda_.emplace(due, which));
      attempt([this] { rouse(); });
    }
  }

  // Moves a job that is scheduled to a later time.
  void put_off(job& which, duration span) noexcept {
    const steady_time due = time_limit(span).end();
    const std::scoped_lock lock(mutex_);
    if (which.place_ && due > (*which.place_)->first) move(which, due);
  }

  // The job does not start again.
  void drop(job& which) noexcept {
    agenda::node_type unwanted;
    const std::scoped_lock lock(mutex_);
    which.is_dropped_ = true;
    if (const auto place = std::exchange(which.place_, std::nullopt)) unwanted = agenda_.extract(*place);
    if (is_closed_) wake_all();
  }

  // Runs a function that is expected to block, and so waits for no other. It must not throw. Throws
  // std::system_error, and drops the function, if a thread cannot be made.
  void post(std::function<void()> work) {
    const auto once = std::make_shared<job>([run = std::move(work)]() -> std::optional<duration> {
      run();
      return std::nullopt;
    });
    once->is_dropped_ = true;
    const std::scoped_lock lock(mutex_);
    const auto place = agenda_.emplace((steady_time::min)(), once);
    scope_exit undo([&] { agenda_.erase(place); });
    rouse();
    undo.dismiss();
  }

  [[nodiscard]] bool has_this_thread() {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(
        hands_, [](const hand& each) { return each.thread.get_id() == std::this_thread::get_id(); });
  }

  // The threads end once no job is scheduled.
  void close(bool waits) noexcept {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    wake_all();
    if (!waits) return;
    has_emptied_.wait(lock, [this] { return hands_.empty(); });
    if (retired_.joinable()) retired_.join();
  }

 private:
  static constexpr std::size_t eager = 4;
  static constexpr clock::duration patience = std::chrono::milliseconds(20);
  static constexpr clock::duration longest_idle = std::chrono::seconds(2);

  struct hand {
    std::thread thread;
    std::condition_variable called;
    steady_time wakes_at = (steady_time::min)();
  };

  void move(job& which, steady_time due) noexcept {
    agenda::node_type node = agenda_.extract(*which.place_);  // NOLINT(bugprone-unchecked-optional-access)
    node.key() = due;
    which.place_ = agenda_.insert(std::move(node));
  }

  [[nodiscard]] steady_time next_start() const noexcept {
    if (agenda_.empty()) return no_time;
    const steady_time due = agenda_.begin()->first;
    if (started_.size() < eager) return due;
    return (std::max)(due, (std::min)(due, *std::next(started_.rbegin(), eager - 1)) + patience);
  }

  [[nodiscard]] bool is_watched(steady_time time) const noexcept {
    return std::ranges::any_of(idle_, [time](const hand* each) { return each->wakes_at <= time; });
  }

  // The thread that worked last is called first, so that the others may end.
  void rouse() {
    const steady_time next = next_start();
    if (next == no_time || is_watched(next)) return;
    if (idle_.empty()) {
      add_thread();
      return;
    }
    idle_.front()->wakes_at = next;
    idle_.front()->called.notify_one();
  }

  void wake_all() noexcept {
    for (hand* const each : idle_) each->called.notify_one();
  }

  void add_thread() {
    std::list<hand> made(1);
    std::list<hand*> place{&made.front()};
    made.front().thread =
        std::thread([self = shared_from_this(), me = made.begin(), idle = place.begin(),
                     start = std::list<steady_time>(1)]() mutable { self->serve(me, idle, start); });
    hands_.splice(hands_.end(), made);
    idle_.splice(idle_.begin(), place);
  }

  // A thread moves its own nodes in and out of `idle_` and `started_`, so it needs no memory.
  void serve(std::list<hand>::iterator me, std::list<hand*>::iterator idle, std::list<steady_time>& start) {
    std::unique_lock lock(mutex_);
    for (steady_time ends_at = clock::now() + longest_idle; !is_closed_ || !agenda_.empty();) {
      const steady_time now = clock::now();
      me->wakes_at = no_time;
      if (const steady_time next = next_start(); next <= now) {
        std::list<hand*> busy;
        busy.splice(busy.end(), idle_, idle);
        const auto mine = start.begin();
        *mine = now;
        started_.splice(started_.end(), start);
        run_first(lock);
        start.splice(start.end(), started_, mine);
        idle_.splice(idle_.begin(), busy);
        ends_at = clock::now() + longest_idle;
      } else if (idle_.size() > 1 && now >= ends_at) {
        break;
      } else {
        const steady_time until =
            (std::min)(is_watched(next) ? no_time : next, idle_.size() > 1 ? ends_at : no_time);
        me->wakes_at = until;
        until == no_time ? me->called.wait(lock) : static_cast<void>(me->called.wait_until(lock, until));
      }
    }
    idle_.erase(idle);
    std::thread earlier = std::exchange(retired_, std::move(me->thread));
    hands_.erase(me);
    is_closed_ ? wake_all() : void();
    attempt([this] { rouse(); });
    has_emptied_.notify_all();
    lock.unlock();
    if (earlier.joinable()) earlier.join();
  }

  void run_first(std::unique_lock<std::mutex>& lock) noexcept {
    agenda::node_type node = agenda_.extract(agenda_.begin());
    job& next = *node.mapped();
    next.place_.reset();
    next.is_running_ = true;
    attempt([this] { rouse(); });
    lock.unlock();
    const std::optional<duration> sleep = next.run_();
    const steady_time due = sleep ? time_limit(*sleep).end() : no_time;
    lock.lock();
    next.is_running_ = false;
    node.key() = (std::min)(due, std::exchange(next.again_, no_time));
    if (next.is_dropped_) {
      lock.unlock();
      node = {};
      lock.lock();
    } else if (node.key() != no_time) {
      next.place_ = agenda_.insert(std::move(node));
    }
  }

  std::mutex mutex_;
  agenda agenda_;
  std::list<hand> hands_;
  std::list<hand*> idle_;           // the one that worked last is first
  std::list<steady_time> started_;  // of the jobs that are running, in order
  std::thread retired_;             // the thread that ended last, which has joined the one before it
  std::condition_variable has_emptied_;
  bool is_closed_ = false;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
