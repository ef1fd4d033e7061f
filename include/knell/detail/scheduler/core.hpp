// The state that a scheduler and its deadlines share. It deletes itself when the last of them is gone.
//
// An outcome is decided by a lock-free compare-and-set on the node's outcome word. `mutex_` guards only the
// bookkeeping that follows. It is also held during a reschedule, so under the mutex the wheel and the word
// agree on each pending deadline's due time. No user code runs under the mutex: no handler, destructor,
// watcher or clock.
//
// A hold is a reference that keeps a node from being recycled, and holds are counted under the mutex. A node
// has one hold for all its handles together, one while it is in `lapsed_`, and one while it is in the wheel.
// The thread that takes a node out of the wheel inherits the wheel's hold, and must notify the node's
// watchers and release its handler.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/scheduler/handler.hpp>
#include <knell/detail/scheduler/node.hpp>
#include <knell/detail/scheduler/outcome_word.hpp>
#include <knell/detail/scheduler/spin_mutex.hpp>
#include <knell/detail/scheduler/watchers.hpp>
#include <knell/detail/util/access.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/scope_exit.hpp>
#include <knell/state.hpp>
#include <knell/wheel.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class scheduler_core {
 public:
  scheduler_core() : clock_(monotonic_clock{}), has_own_clock_(true), wheel_(clock_.now()) {}
  explicit scheduler_core(const any_clock& clock) : clock_(clock), wheel_(clock_.now()) {}

  [[nodiscard]] time_point now() const { return clock_.now(); }
  [[nodiscard]] driver_port& port() noexcept { return port_; }

  [[nodiscard]] std::size_t pending() const {
    const std::scoped_lock lock(mutex_);
    return pending_;
  }

  [[nodiscard]] time_point due(const node& deadline) const {
    const std::scoped_lock lock(mutex_);
    return deadline.due;
  }

  [[nodiscard]] std::optional<time_point> next_wake() const {
    std::unique_lock lock(mutex_);
    const std::optional<time_point> wake = wheel_.next_wake();
    if (!wake || lapsed_.front() == nullptr) return wake;
    lock.unlock();
    return (std::min)(*wake, now());
  }

  // Returns the new node with one reference for the caller.
  template <expiry_handler F>
  node& open(time_point due, F&& on_expiry) {
    std::unique_lock lock(mutex_);
    node& fresh = nodes_.take();
    fresh.references.store(1, std::memory_order_relaxed);
    fresh.holds = 1;
    scope_exit undo([&] {
      if (lock) lock.unlock();
      fresh.on_expiry.reset();
      release(fresh);
    });
    if constexpr (!handler::is_plain<F>) lock.unlock();
    fresh.on_expiry.emplace(std::forward<F>(on_expiry));
    if constexpr (!handler::is_plain<F>) lock.lock();
    const bool armed = arm(fresh, outcome_word::representable(due));
    lock.unlock();
    if (!armed) fresh.on_expiry.reset();
    undo.dismiss();
    return fresh;
  }

  // Reads, settles or cancels a deadline. A user's clock is not called for a deadline that is already
  // decided. To settle, the built-in clock is read without checking the state first, so that the read
  // overlaps the prefetch of the node.
  outcome_word::result ask(node& deadline, action what) {
    prefetch(&deadline);
    const bool needs_time =
        (has_own_clock_ && what == action::settle) || deadline.outcome.state() == state::pending;
    const auto result = deadline.outcome.apply({what}, needs_time ? now() : time_point{});
    if (result.decided) conclude(deadline, std::unique_lock(mutex_));
    return result;
  }

  verdict reschedule(node& deadline, time_point wanted) {
    const time_point due = outcome_word::representable(wanted);
    const time_point asked_at = now();
    std::unique_lock lock(mutex_);
    if (deadline.armed) {
      access::prepare(wheel_, due);
      port_.due_at(due);
    }
    const auto result = deadline.outcome.apply({action::reschedule, due}, asked_at);
    if (result.moved) {
      deadline.due = due;
      if (deadline.armed) access::move(wheel_, deadline.timer, due);
    }
    if (result.decided) conclude(deadline, std::move(lock));
    return result.answer;
  }

  // Every due node is collected before any handler runs, so a deadline that a handler schedules waits for the
  // next poll.
  std::size_t poll(std::size_t limit) {
    const time_point polled_at = (std::min)(now(), never - duration(1));
    batch due;
    {
      std::unique_lock lock(mutex_);
      if (polled_at < latest_lapse_) bring_lapsed_forward(polled_at);
      ++holds_;  // a handler may destroy the scheduler
      const auto expire = [&](node& deadline) {
        if (deadline.outcome.apply({action::read}, polled_at).decided) --pending_;
      };
      collect(due, polled_at, limit, expire, [this] { mutex_.let_others_in(); });
      if (due.nodes.empty()) {
        --holds_;
        leave(std::move(lock));
        return 0;
      }
      if (wheel_.size() == 0) prompt_driver();
    }
    return finish(due);
  }

  // Returns false if there is nothing to wait for, because the deadline is decided or the scheduler is gone.
  bool watch(node& deadline, const std::shared_ptr<watcher>& waiting) {
    const std::scoped_lock lock(mutex_);
    if (!deadline.armed || deadline.outcome.state() != state::pending) return false;
    watchers_.add(deadline, waiting);
    return true;
  }

  void unwatch(const node& deadline, const watcher& waiting) noexcept {
    const std::scoped_lock lock(mutex_);
    watchers_.remove(deadline, waiting);
  }

  // Gives up one reference. The core may be gone afterwards.
  void release(node& deadline) noexcept {
    if (deadline.release()) let_go(deadline, std::unique_lock(mutex_));
  }

  // Called when the scheduler is destroyed. Releases every handler without running it, and then the
  // scheduler's hold on the core.
  void close() noexcept {
    batch left;
    {
      const std::scoped_lock lock(mutex_);
      closed_.store(true, std::memory_order_relaxed);
      collect(left, never, no_limit, [](node& /*undecided*/) {}, [] {});
      if (holds_ == 1) wheel_ = wheel<node*>(time_point{});  // no poll is using the wheel
    }
    port_.errors.set(nullptr);
    finish(left);
  }

 private:
  // Nodes taken out of the wheel, in order, and their watchers.
  struct batch {
    node_batch nodes;
    watchers waiting;
  };

  // Puts the node in the wheel, or returns false if the core is closed. The driver is woken before the wheel
  // changes, because waking can fail. The driver then waits for the lock, so it still sees the node.
  bool arm(node& fresh, time_point due) {
    fresh.outcome.open(due);
    fresh.due = due;
    if (!closed()) {
      port_.due_at(due);
      fresh.timer = wheel_.schedule(due, &fresh);
      fresh.armed = true;
      ++fresh.holds;
    }
    ++pending_;
    return fresh.armed;
  }

  // Does the bookkeeping for the request that decided a deadline. The core may be gone afterwards, because
  // the handler's captures may own the handle on which the request was made.
  void conclude(node& deadline, std::unique_lock<spin_mutex> lock) noexcept {
    --pending_;
    if (!deadline.armed) return;
    const bool expired = deadline.outcome.state() == state::expired;
    if (expired) {
      note_lapsed(deadline);
    } else {
      access::discard(wheel_, deadline.timer);
      deadline.armed = false;
    }
    if (expired || wheel_.size() == 0) prompt_driver();
    if (!deadline.watched && (expired || !deadline.on_expiry.needs_reset())) {
      if (!expired) nodes_.let_go(deadline);  // the caller's handle keeps the core alive
      return;
    }

    watchers waiting;
    watchers_.move_to(waiting, deadline);
    if (expired) ++deadline.holds;
    lock.unlock();
    if (!expired) deadline.on_expiry.reset();
    waiting.finish(deadline, port_.errors);
    let_go(deadline, std::unique_lock(mutex_));
  }

  void let_go(node& deadline, std::unique_lock<spin_mutex> lock) noexcept {
    nodes_.let_go(deadline);
    leave(std::move(lock));
  }

  // Wakes the driver after a change that cannot be undone, so a failure is ignored. If Asio has no memory for
  // the post, the driver still wakes at the time that it had planned, and the port stays listening.
  void prompt_driver() noexcept {
    static_cast<void>(attempt([this] { port_.wake(); }));
  }

  // A deadline has lapsed if a request, and not a poll, found it expired. It keeps its place in the wheel, so
  // that handlers run in order. It also goes into `lapsed_`, because its handler must run at the next poll
  // even if the clock goes back in the meantime.
  void note_lapsed(node& deadline) noexcept {
    ++deadline.holds;
    lapsed_.push(deadline);
    latest_lapse_ = (std::max)(latest_lapse_, deadline.due);
  }

  void bring_lapsed_forward(time_point now) {
    for (const node* each = lapsed_.front(); each != nullptr; each = each->next_lapsed) {
      if (each->armed && each->due > now) wheel_.reschedule(each->timer, now);
    }
    latest_lapse_ = now;
  }

  // Moves the due nodes from the wheel into the batch. Nodes are prefetched and then processed in groups, so
  // that each has time to reach the cache. `pause` is called after each short step, when the wheel and the
  // nodes are consistent, so it may release the lock.
  void collect(batch& into, time_point until, std::size_t limit, auto decide, auto pause) noexcept {
    std::array<node*, 64> arriving;
    std::size_t count = 0;
    const auto flush = [&] {
      for (node* const deadline : std::span(arriving).first(std::exchange(count, 0))) {
        deadline->armed = false;
        decide(*deadline);
        watchers_.move_to(into.waiting, *deadline);
        into.nodes.push(*deadline);
      }
    };
    const auto arrive = [&](node* deadline) {
      prefetch(deadline);
      arriving[count++] = deadline;
      if (count == arriving.size()) flush();
    };
    access::advance_in_steps(wheel_, until, arrive, limit, [&] {
      flush();
      pause();
    });

    for (std::size_t dropped = 1; lapsed_.front() != nullptr && !lapsed_.front()->armed; ++dropped) {
      nodes_.let_go(lapsed_.pop());
      if (dropped % arriving.size() == 0) pause();
    }
  }

  // Runs the handlers of the expired nodes and releases every node of the batch, taking the lock once per
  // group of nodes. Then it releases one hold on the core.
  std::size_t finish(batch& taken) noexcept {
    std::size_t ran = 0;
    for (;;) {
      std::array<node*, 64> done;
      std::size_t count = 0;
      while (count < done.size() && !taken.nodes.empty()) {
        node& deadline = *(done[count++] = &taken.nodes.pop());
        if (deadline.outcome.state() == state::expired && !closed()) {
          port_.errors.report(attempt([&] { deadline.on_expiry.run(); }));
          ++ran;
        }
        deadline.on_expiry.reset();
        taken.waiting.finish(deadline, port_.errors);
      }
      std::unique_lock lock(mutex_);
      for (node* const deadline : std::span(done).first(count)) nodes_.let_go(*deadline);
      if (!taken.nodes.empty()) continue;
      --holds_;
      leave(std::move(lock));
      return ran;
    }
  }

  void leave(std::unique_lock<spin_mutex> lock) noexcept {
    const bool last = holds_ == 0 && nodes_.in_use() == 0;
    lock.unlock();
    if (last) delete this;
  }

  // The flag is read outside the lock only to skip the rest of a batch, which needs no memory ordering.
  [[nodiscard]] bool closed() const noexcept { return closed_.load(std::memory_order_relaxed); }

  const any_clock clock_;
  const bool has_own_clock_ = false;
  driver_port port_;
  std::atomic<bool> closed_{false};

  mutable spin_mutex mutex_;
  std::size_t holds_ = 1;  // one for the scheduler, and one for each poll in progress
  std::size_t pending_ = 0;
  node_pool nodes_;
  wheel<node*> wheel_;
  watchers watchers_;
  node_queue<&node::next_lapsed> lapsed_;
  time_point latest_lapse_ = (time_point::min)();  // no lapsed deadline has a later time in the wheel
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
