// The state that a scheduler and its deadlines share. It deletes itself when the last of them is gone.
//
// An outcome is decided by a lock-free compare-and-set on the node's outcome word. `mutex_` guards only the
// bookkeeping that follows. It is also held during a reschedule, so under the mutex the wheel and the word
// agree on each pending deadline's due time. No user code runs under the mutex: no handler, destructor,
// waiter or clock. Every time here is one of `clock`, and not of the user.
//
// A hold is a reference that keeps a node from being recycled, and holds are counted under the mutex. A node
// has one hold for all its handles together, one while it is in `lapsed_`, and one while it is in the wheel.
// The thread that takes a node out of the wheel inherits the wheel's hold, and must release its handler and
// end its waiters.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/timers/scheduler/atomic.hpp>
#include <knell/detail/timers/scheduler/clock.hpp>
#include <knell/detail/timers/scheduler/expiry_handler.hpp>
#include <knell/detail/timers/scheduler/node.hpp>
#include <knell/detail/timers/scheduler/outcome_word.hpp>
#include <knell/detail/timers/scheduler/spin_mutex.hpp>
#include <knell/detail/timers/scheduler/timer_queue.hpp>
#include <knell/detail/timers/scheduler/waiter.hpp>
#include <knell/state.hpp>
#include <knell/wheel.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class scheduler_core {
 public:
  // The caller has one hold on the core, which close() gives up. Without `injected`, it has the default
  // clock.
  static scheduler_core* make(const any_clock* injected) {
    // Unlike make_shared, this keeps a weak_ptr from holding on to the core's memory.
    const std::shared_ptr<scheduler_core> made(new scheduler_core(injected));
    made->self_ = made;
    return made.get();
  }

  const scheduler_clock clock;
  timer_queue timers;

  [[nodiscard]] std::weak_ptr<scheduler_core> weak() const noexcept { return self_; }
  [[nodiscard]] driver_port& port() noexcept { return port_; }

  [[nodiscard]] std::size_t pending() const {
    const spin_guard lock(mutex_);
    return pending_;
  }

  [[nodiscard]] time_point due(const node& deadline) const {
    const spin_guard lock(mutex_);
    return deadline.due;
  }

  [[nodiscard]] std::optional<time_point> next_wake(bool with_timers) {
    std::unique_lock lock(mutex_);
    std::optional<time_point> wake = wheel_.next_wake();
    const bool has_lapsed = wake && lapsed_.front() != nullptr;
    lock.unlock();
    if (has_lapsed) wake = (std::min)(*wake, clock.now());
    if (const auto of_timers = with_timers ? timers.next_wake() : std::nullopt)
      wake = (std::min)(wake.value_or(never), clock.from_steady(*of_timers));
    return wake;
  }

  // The flag is read outside the lock only to skip work, which needs no memory ordering.
  [[nodiscard]] bool closed() const noexcept { return closed_.load(std::memory_order_relaxed); }

  // Returns the new node with one reference for the caller.
  template <expiry_handler F>
  node& open(time_point due, F&& on_expiry) {
    if constexpr (handler::is_plain<F>) {
      const spin_guard lock(mutex_);
      node& fresh = take_node();
      scope_exit undo([&] { nodes_.let_go(fresh); });
      fresh.on_expiry.emplace(std::forward<F>(on_expiry));
      arm(fresh, due, !std::same_as<F, no_handler>);
      undo.dismiss();
      return fresh;
    } else {
      std::unique_lock lock(mutex_);
      node& fresh = take_node();
      lock.unlock();
      scope_exit undo([&] {
        if (lock) lock.unlock();
        fresh.on_expiry.reset();
        release(fresh);
      });
      fresh.on_expiry.emplace(std::forward<F>(on_expiry));
      lock.lock();
      const bool armed = arm(fresh, due, true);
      lock.unlock();
      if (!armed) fresh.on_expiry.reset();
      undo.dismiss();
      return fresh;
    }
  }

  // Reads, settles or cancels a deadline. A user's clock is not called for a deadline that is already
  // decided. To settle, the built-in clock is read without checking the state first, so that the read
  // overlaps the prefetch of the node.
  KNELL_DETAIL_ALWAYS_INLINE outcome_word::result ask(node& deadline, action what) {
    prefetch(&deadline);
    const bool needs_time =
        (clock.is_default() && what == action::settle) || deadline.outcome.state() == state::pending;
    const auto result = deadline.outcome.apply({what}, needs_time ? clock.now() : time_point{});
    if (result.decided) conclude(deadline);
    return result;
  }

  // Cancels a deadline for its scoped_deadline. If the clock throws, it is cancelled as if it were not due.
  void disown(node& deadline) noexcept {
    time_point now = (time_point::min)();
    if (deadline.outcome.state() == state::pending) port_.errors.report(attempt([&] { now = clock.now(); }));
    const auto result = deadline.outcome.apply({action::cancel}, now);
    if (result.decided) conclude(deadline);
    if (result.state == state::expired) deadline.disown_handler();
  }

  // `wanted` is a time of the user.
  verdict reschedule(node& deadline, time_point wanted) {
    prefetch(&deadline);
    const time_point due = outcome_word::representable(clock.from_user(wanted));
    const time_point asked_at = clock.now();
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
    lock.unlock();
    if (result.decided) conclude(deadline);
    return result.answer;
  }

  // Every due node is collected before any handler runs, so a deadline that a handler schedules waits for the
  // next poll. If there is no on_error, `unheard` gets the first exception of a handler.
  std::size_t poll(std::size_t limit, std::exception_ptr* unheard = nullptr) {
    const time_point polled_at = (std::min)(clock.now(), never - duration(1));
    const std::size_t fired = fire_timers(polled_at, limit);
    batch due;
    {
      std::unique_lock lock(mutex_);
      if (polled_at < latest_lapse_) bring_lapsed_forward(polled_at);
      ++holds_;  // a handler may destroy the scheduler
      const auto expire = [&](node& deadline) {
        if (deadline.outcome.apply({action::read}, polled_at).decided) --pending_;
      };
      collect(due, polled_at, limit - fired, expire, [this] { mutex_.let_others_in(); });
      if (due.nodes.empty()) {
        --holds_;
        lock.release();
        leave();
        return fired;
      }
      if (wheel_.size() == 0) prompt_driver();
    }
    return fired + finish(due, unheard);
  }

  std::size_t fire_timers(time_point now, std::size_t limit) noexcept {
    if (timers.size() == 0) return 0;
    return timers.fire(clock.to_steady(now), limit,
                       [this](waiter_ring& expired, bool /*is_last*/) { expired.post_all(port_.errors); });
  }

  // Returns false, and keeps no waiter, if the deadline is decided, the scheduler is gone, or its driver has
  // stopped.
  bool watch(node& deadline, waiter& added) noexcept {
    const spin_guard lock(mutex_);
    if (!deadline.armed || deadline.outcome.state() != state::pending || is_halted_) return false;
    if (!deadline.is_awaited) deadline.waiters = {};
    deadline.is_awaited = true;
    deadline.waiters.push(added);
    return true;
  }

  // Ends some of a deadline's waits early. No handler runs inside this call.
  void abort_waits(node& awaited, const std::predicate<const waiter&> auto& wanted) noexcept {
    waiter_ring aborted{};
    mutex_.lock();
    claim(awaited, aborted, wanted);
    waiter_ring homeless = post(aborted);
    mutex_.unlock();
    homeless.post_all(port_.errors);
  }

  // Destroys the waiters of a context that is shutting down, and waits for those that are on their way there.
  void discard_waits(const destination& gone) noexcept {
    timers.discard_waits(gone);
    waiter_ring unwanted{};
    mutex_.lock();
    claim_everywhere(unwanted, [&](const waiter& each) { return each.bound_for == &gone; });
    for (unsigned tries = 0; posting_ != 0; ++tries) {
      mutex_.unlock();
      spin_wait::pause(tries);
      mutex_.lock();
    }
    mutex_.unlock();
    while (!unwanted.empty()) unwanted.pop().discard();
  }

  // Aborts every wait, and those that start before resume().
  void halt() noexcept {
    is_halted_ = true;
    halt_timers();
    waiter_ring aborted{};
    const spin_guard lock(mutex_);
    port_.expect_late_waits(claim_everywhere(aborted, any_waiter));
    tell(aborted);
  }

  void resume() noexcept {
    is_halted_ = false;
    timers.resume();
  }

  // The io_context whose asio_driver polls this scheduler, if it does so off any strand and in real time.
  std::atomic<destination*> driven_from{nullptr};

  // Gives up one reference. The core may be gone afterwards.
  void release(node& deadline) noexcept {
    if (!deadline.release()) return;
    mutex_.lock();
    nodes_.let_go(deadline);
    leave();
  }

  // Called when the scheduler is destroyed. Releases every handler without running it, and then the
  // scheduler's hold on the core.
  void close() noexcept {
    halt_timers();
    batch left;
    {
      const spin_guard lock(mutex_);
      closed_.store(true, std::memory_order_relaxed);
      collect(left, never, no_limit, [](node& /*undecided*/) {}, [] {});
      if (holds_ == 1) wheel_ = wheel<node*>(time_point{});  // no poll is using the wheel
    }
    port_.errors.set(nullptr);
    finish(left, nullptr);
  }

  // Does what close() does to the handlers and waits, for a scheduler that will be destroyed later.
  void close_early() noexcept {
    mutex_.lock();
    ++holds_;
    mutex_.unlock();
    close();
  }

 private:
  static constexpr std::size_t group_size = 64;

  // What has been taken out of the wheel, in order.
  struct batch {
    node_batch nodes;
    bool is_awaited = false;  // one of the nodes has waiters
    bool has_handler = false;
  };

  explicit scheduler_core(const any_clock* injected)
      : clock(injected), timers(clock.to_steady(clock.start())), wheel_(clock.start()) {}

  void halt_timers() noexcept {
    port_.expect_late_waits(timers.size());
    timers.halt(port_.errors);
  }

  node& take_node() {
    node& fresh = nodes_.take();
    fresh.references.store(1, std::memory_order_relaxed);
    fresh.holds = 1;
    return fresh;
  }

  // The driver is woken before the wheel changes, because waking can fail. The driver then waits for the
  // lock, so it still sees the node.
  KNELL_DETAIL_ALWAYS_INLINE void put_in_wheel(node& fresh, time_point due) {
    port_.due_at(due);
    fresh.timer = wheel_.schedule(due, &fresh);
    fresh.armed = true;
  }

  KNELL_DETAIL_ALWAYS_INLINE void take_from_wheel(node& armed) noexcept {
    access::discard(wheel_, armed.timer);
    armed.armed = false;
    if (wheel_.size() == 0) prompt_driver();
  }

  // Returns false if the core is closed.
  KNELL_DETAIL_ALWAYS_INLINE bool arm(node& fresh, time_point wanted, bool has_handler) {
    const time_point due = outcome_word::representable(wanted);
    fresh.turn.store(handler_turn::to_come, std::memory_order_relaxed);
    fresh.outcome.open(due);
    fresh.due = due;
    fresh.has_handler = has_handler;
    if (!closed()) {
      put_in_wheel(fresh, due);
      ++fresh.holds;
    }
    ++pending_;
    return fresh.armed;
  }

  // The waiters are told the deadline's state.
  template <std::predicate<const waiter&> Wanted = decltype(any_waiter)>
  static std::size_t claim(node& awaited, waiter_ring& into, const Wanted& wanted = {}) noexcept {
    if (!awaited.is_awaited) return 0;
    const std::size_t count = awaited.waiters.move_to(
        into, wanted, no_limit,
        [outcome = awaited.outcome.state()](waiter& each) { each.outcome = outcome; });
    awaited.is_awaited = !awaited.waiters.empty();
    return count;
  }

  // This visits every node, so it is only for a driver or a context that ends.
  std::size_t claim_everywhere(waiter_ring& into, const std::predicate<const waiter&> auto& wanted) noexcept {
    std::size_t count = 0;
    nodes_.for_each([&](node& each) { count += claim(each, into, wanted); });
    return count;
  }

  // Posts waiters that have been claimed, for which it releases the lock. Returns those that have no
  // executor. A context queues all that one of its handlers defers under one lock.
  waiter_ring post(waiter_ring claimed, bool defers = false) noexcept {
    waiter_ring homeless{};
    ++posting_;
    mutex_.unlock();
    while (!claimed.empty()) {
      waiter& each = claimed.pop();
      const auto send = [&] { defers ? each.defer() : each.post(); };
      each.bound_for != nullptr ? port_.errors.report(attempt(send)) : homeless.push(each);
    }
    mutex_.lock();
    --posting_;
    return homeless;
  }

  // Ends waiters that have been claimed, and returns whether there were any. A handler that has no executor
  // runs here, since a post would start Asio's system threads. Those come last, because one of them may
  // destroy a context that another waiter is on its way to.
  bool tell(waiter_ring claimed, bool defers = false) noexcept {
    if (claimed.empty()) return false;
    if (waiter_ring homeless = post(claimed, defers); !homeless.empty()) {
      mutex_.unlock();
      while (!homeless.empty()) port_.errors.report(attempt([&] { homeless.pop().call(); }));
      mutex_.lock();
    }
    return true;
  }

  bool tell_waiters(node& deadline) noexcept {
    waiter_ring claimed{};
    claim(deadline, claimed);
    return tell(claimed);
  }

  // Does the bookkeeping for the request that decided a deadline. The core may be gone afterwards, because
  // the handler's captures may own the handle on which the request was made.
  void conclude(node& deadline) noexcept {
    mutex_.lock();
    --pending_;
    if (deadline.armed) {
      deadline.outcome.state() == state::expired ? lapse(deadline) : retire(deadline);
      nodes_.let_go(deadline);
    }
    leave();
  }

  // The caller inherits the wheel's hold.
  KNELL_DETAIL_ALWAYS_INLINE void retire(node& deadline) noexcept {
    take_from_wheel(deadline);
    if (deadline.on_expiry.needs_reset()) {
      mutex_.unlock();
      deadline.on_expiry.reset();
      mutex_.lock();
    }
    if (deadline.is_awaited) tell_waiters(deadline);
  }

  // Wakes the driver after a change that cannot be undone, so a failure is ignored. If Asio has no memory for
  // the post, the driver still wakes at the time that it had planned, and the port stays listening.
  void prompt_driver() noexcept {
    static_cast<void>(attempt([this] { port_.wake_if_asleep(); }));
  }

  // A deadline has lapsed if a request, and not a poll, found it expired. It keeps its place in the wheel, so
  // that handlers run in order. It also goes into `lapsed_`, because its handler must run at the next poll
  // even if the clock goes back in the meantime.
  KNELL_DETAIL_NEVER_INLINE void lapse(node& deadline) noexcept {
    waiter_ring waiting{};
    claim(deadline, waiting);  // first, because the waiters share their field with the link of `lapsed_`
    deadline.holds += 2;       // for `lapsed_`, and for the caller
    lapsed_.push(deadline);
    latest_lapse_ = (std::max)(latest_lapse_, deadline.due);
    prompt_driver();
    tell(waiting);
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
    std::array<node*, group_size> arriving;
    std::size_t count = 0;
    const auto flush = [&] {
      for (node* const deadline : std::span(arriving).first(std::exchange(count, 0))) {
        deadline->armed = false;
        decide(*deadline);
        into.is_awaited = into.is_awaited || deadline->is_awaited;
        into.has_handler = into.has_handler || deadline->has_handler;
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
  // group of nodes. A node's waiters follow its handler at once. Then it releases one hold on the core.
  std::size_t finish(batch& taken, std::exception_ptr* unheard) noexcept {
    const auto run = [&](handler& due) {
      const std::exception_ptr error = attempt([&] { due.run(); });
      if (error && unheard != nullptr && !*unheard && !port_.errors.is_set()) {
        *unheard = error;
      } else {
        port_.errors.report(error);
      }
    };
    if (!taken.has_handler) return finish_waits(taken.nodes);
    for (std::size_t total = 0;;) {
      std::array<node*, group_size> done;
      std::size_t count = 0;
      std::size_t ran = 0;
      while (count < (taken.is_awaited ? 1 : done.size()) && !taken.nodes.empty()) {
        node& deadline = *(done[count++] = &taken.nodes.pop());
        if (deadline.finish_handler(deadline.outcome.state() == state::expired && !closed(), run)) ++ran;
      }
      mutex_.lock();
      total += taken.is_awaited && tell_waiters(*done[0]) ? 1 : ran;
      for (node* const deadline : std::span(done).first(count)) nodes_.let_go(*deadline);
      if (taken.nodes.empty()) {
        --holds_;
        leave();
        return total;
      }
      mutex_.unlock();
    }
  }

  // The same for nodes that have no handler, so that no waiter can be kept waiting by one.
  std::size_t finish_waits(node_batch& nodes) noexcept {
    std::size_t total = 0;
    mutex_.lock();
    while (!nodes.empty()) {
      waiter_ring claimed{};
      for (std::size_t count = 0; count < group_size && !nodes.empty(); ++count, ++total) {
        node& deadline = nodes.pop();
        claim(deadline, claimed);
        nodes_.let_go(deadline);
      }
      if (!tell(claimed, total >= group_size)) mutex_.let_others_in();
    }
    --holds_;
    leave();
    return total;
  }

  // Releases the lock, and deletes the core if nothing holds it any more.
  KNELL_DETAIL_ALWAYS_INLINE void leave() noexcept {
    const bool last = holds_ == 0 && nodes_.in_use() == 0;
    mutex_.unlock();
    if (last) delete_self();
  }
  KNELL_DETAIL_NEVER_INLINE void delete_self() noexcept { std::exchange(self_, nullptr); }

  std::shared_ptr<scheduler_core> self_;  // until the last hold is gone
  driver_port port_;
  std::atomic<bool> closed_{false};
  std::atomic<bool> is_halted_{false};

  mutable spin_mutex mutex_;
  std::size_t holds_ = 1;  // one for the scheduler, and one for each poll in progress
  std::size_t pending_ = 0;
  std::size_t posting_ = 0;  // threads that have claimed waiters, and released the lock to post them
  node_pool nodes_;
  wheel<node*> wheel_;
  node_queue<&node::next_lapsed> lapsed_;
  time_point latest_lapse_ = (time_point::min)();  // no lapsed deadline has a later time in the wheel
};

// A counted reference to a node, which also keeps its core alive. May be null.
//
// Threads: like shared_ptr. Different references to one node need no locking.
class node_ref {
 public:
  node_ref() noexcept = default;

  // Adopts a reference that the caller holds.
  node_ref(scheduler_core& core, node& deadline) noexcept : core_(&core), node_(&deadline) {}

  node_ref(const node_ref& other) noexcept : core_(other.core_), node_(other.node_) {
    if (node_ != nullptr) node_->retain();
  }
  node_ref(node_ref&& other) noexcept : core_(other.core_), node_(std::exchange(other.node_, nullptr)) {}
  node_ref& operator=(node_ref other) noexcept {
    std::swap(core_, other.core_);
    std::swap(node_, other.node_);
    return *this;
  }
  KNELL_DETAIL_ALWAYS_INLINE ~node_ref() {
    if (node_ != nullptr) core_->release(*node_);
  }

  explicit operator bool() const noexcept { return node_ != nullptr; }
  [[nodiscard]] scheduler_core& core() const noexcept { return *core_; }
  node& operator*() const noexcept { return *node_; }

 private:
  scheduler_core* core_ = nullptr;
  node* node_ = nullptr;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
