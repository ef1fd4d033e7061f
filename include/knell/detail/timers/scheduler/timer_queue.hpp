// The timers of one scheduler that have waits, in order of expiry. Nothing here needs Asio.
//
// A timer has no outcome to decide, so it needs no node: the timer object itself holds its entry. It also
// promises no order of ties, so a later expiry is only noted, and the entry moves when its old time comes.
//
// Invariant: an entry is held exactly while it has waiters. The entries are all in `few_` or all in the
// wheel, which allocates nothing until `few_` overflows.
//
// Threads: thread-safe. `mutex_` guards the entries that are held, and no user code runs under it. `ending_`
// is held by a thread that has taken other timers' waiters and not yet posted them, so that their context can
// wait for it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include <knell/detail/base/access.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/timers/scheduler/spin_mutex.hpp>
#include <knell/detail/timers/scheduler/waiter.hpp>
#include <knell/state.hpp>
#include <knell/wheel.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct timer_entry {
  // It may straddle two cache lines.
  void prefetch() const noexcept {
    detail::prefetch(&due);
    detail::prefetch(&is_plain);
  }

  steady_time due{};
  waiter_ring waiters{};
  timer_id place;
  bool is_postponed = false;  // `due` is later than its time in the wheel
  bool is_plain = false;      // for the timer, which would need another word for it
};

// What a wait leaves in its cancellation slot. It and the waiter point to each other until either ends, so a
// signal after the wait has ended touches neither the timer nor the queue.
struct slot_link {
  std::atomic<timer_entry*> timer{nullptr};
};

class timer_queue {
 public:
  explicit timer_queue(steady_time start) noexcept : wheel_(start) {}

  // Without the lock, this is only a hint.
  [[nodiscard]] std::size_t size() const noexcept { return size_.load(std::memory_order_relaxed); }

  // The time may be early, but is never late.
  [[nodiscard]] std::optional<steady_time> next_wake() const noexcept {
    const spin_guard lock(mutex_);
    if (size() == 0 || wheel_.size() != 0) return wheel_.next_wake();
    return soonest_of_few().due;
  }

  // Returns false, and keeps no waiter, while the queue is halted. `announce` is called under the lock with
  // any time that is new to the queue, before anything changes.
  bool add(timer_entry& timer, waiter& added, const std::invocable<steady_time> auto& announce) {
    const spin_guard lock(mutex_);
    if (is_halted_) return false;
    if (timer.waiters.empty()) {
      announce(timer.due);
      insert(timer);
    }
    timer.waiters.push(added);
    point_slot(added, &timer);
    return true;
  }

  // Returns false, and changes nothing, if the timer has no waiter.
  bool move(timer_entry& timer, steady_time due, const std::invocable<steady_time> auto& announce) {
    const spin_guard lock(mutex_);
    if (timer.waiters.empty()) return false;
    const bool is_sooner = due < timer.due;
    if (is_sooner) {
      announce(due);
      if (wheel_.size() != 0) wheel_.reschedule(timer.place, due);
    }
    timer.due = due;
    timer.is_postponed = !is_sooner;
    return true;
  }

  // Moves the timer's oldest `limit` waiters to `into`, and returns how many.
  KNELL_DETAIL_ALWAYS_INLINE std::size_t abort(timer_entry& timer, waiter_ring& into,
                                               std::size_t limit) noexcept {
    const spin_guard lock(mutex_);
    return take(timer, into, any_waiter, limit);
  }

  // Takes the waiter of a cancellation slot, if it is still pending.
  [[nodiscard]] waiter_ring abort(const slot_link& signalled) noexcept {
    waiter_ring aborted{};
    const spin_guard lock(mutex_);
    if (timer_entry* const timer = signalled.timer.load(std::memory_order_relaxed))
      take(*timer, aborted, [&](const waiter& each) { return each.slot == &signalled; });
    return aborted;
  }

  void forget(const slot_link& ended) noexcept {
    const spin_guard lock(mutex_);
    if (const timer_entry* const timer = ended.timer.load(std::memory_order_relaxed))
      timer->waiters.for_each([&](waiter& each) { each.slot = each.slot == &ended ? nullptr : each.slot; });
  }

  // Requires that `to` has no waiter.
  void relocate(timer_entry& from, timer_entry& to) noexcept {
    const spin_guard lock(mutex_);
    to = std::exchange(from, {});
    if (to.waiters.empty()) return;
    (wheel_.size() != 0 ? access::value(wheel_, to.place) : *std::ranges::find(few_, &from)) = &to;
    to.waiters.for_each([&](const waiter& each) { point_slot(each, &to); });
  }

  // Expires up to `limit` timers, soonest first, and returns how many. `post` gets their waiters a group at a
  // time, and whether it is the last. It must not run a handler.
  std::size_t fire(steady_time now, std::size_t limit,
                   const std::invocable<waiter_ring&, bool> auto& post) noexcept {
    now = (std::min)(now, (steady_time::max)() - steady_time::duration(1));
    const std::scoped_lock ending(ending_);
    std::unique_lock lock(mutex_);
    limit = (std::min)(limit, size());  // or other threads could keep this call going
    std::size_t fired = 0;
    for (bool may_have_more = limit != 0; may_have_more;) {
      waiter_ring expired{};
      may_have_more =
          wheel_.size() != 0 ? fire_group(now, limit, fired, expired) : fire_few(now, limit, fired, expired);
      lock.unlock();
      if (!expired.empty()) post(expired, !may_have_more);
      if (may_have_more) lock.lock();
    }
    return fired;
  }

  // Aborts every wait, and refuses new ones until resume().
  void halt(const error_sink& errors) noexcept {
    const std::scoped_lock ending(ending_);
    is_halted_ = true;
    waiter_ring aborted{};
    take_everywhere(aborted, any_waiter);
    aborted.post_all(errors);
  }

  void resume() noexcept { is_halted_ = false; }

  // Destroys the waiters of a context that is shutting down.
  void discard_waits(const destination& gone) noexcept {
    waiter_ring unwanted{};
    {
      const std::scoped_lock ending(ending_);
      take_everywhere(unwanted, [&](const waiter& each) { return each.bound_for == &gone; });
    }
    while (!unwanted.empty()) unwanted.pop().discard();
  }

 private:
  static constexpr std::size_t most_few = 32;
  static constexpr std::size_t group_size = 64;

  static void point_slot(const waiter& of, timer_entry* to) noexcept {
    if (of.slot != nullptr) static_cast<slot_link*>(of.slot)->timer.store(to, std::memory_order_release);
  }

  void resize(std::size_t size) noexcept { size_.store(size, std::memory_order_relaxed); }

  [[nodiscard]] timer_entry& soonest_of_few() const noexcept {
    return **std::min_element(few_.begin(), few_.begin() + static_cast<std::ptrdiff_t>(size()),
                              [](const timer_entry* a, const timer_entry* b) { return a->due < b->due; });
  }

  KNELL_DETAIL_ALWAYS_INLINE void put_in_wheel(timer_entry& timer) {
    timer.place = wheel_.schedule(timer.due, &timer);
    timer.is_postponed = false;
  }

  KNELL_DETAIL_ALWAYS_INLINE void insert(timer_entry& timer) {
    if (wheel_.size() == 0 && size() == most_few) spill();
    if (wheel_.size() == 0) {
      few_[size()] = &timer;
    } else {
      put_in_wheel(timer);
    }
    resize(size() + 1);
  }

  KNELL_DETAIL_NEVER_INLINE void spill() {
    std::size_t moved = 0;
    scope_exit undo([&] {
      for (const timer_entry* each : std::span(few_).first(moved)) access::discard(wheel_, each->place);
    });
    for (; moved < most_few; ++moved) put_in_wheel(*few_[moved]);
    undo.dismiss();
  }

  KNELL_DETAIL_ALWAYS_INLINE void erase(const timer_entry& timer) noexcept {
    if (wheel_.size() != 0) {
      access::discard(wheel_, timer.place);
    } else {
      std::shift_left(std::find(few_.data(), few_.data() + size(), &timer), few_.data() + size(), 1);
    }
    resize(size() - 1);
  }

  // The waiters that this takes count as aborted.
  KNELL_DETAIL_ALWAYS_INLINE std::size_t take(timer_entry& timer, waiter_ring& into,
                                              const std::predicate<const waiter&> auto& wanted,
                                              std::size_t limit = no_limit) noexcept {
    const std::size_t count =
        timer.waiters.move_to(into, wanted, limit, [](const waiter& each) { point_slot(each, nullptr); });
    if (count != 0 && timer.waiters.empty()) erase(timer);
    return count;
  }

  static void expire(timer_entry& timer, waiter_ring& into) noexcept {
    timer.waiters.move_to(into, any_waiter, no_limit, [](waiter& each) {
      each.outcome = state::expired;
      point_slot(each, nullptr);
    });
  }

  void take_everywhere(waiter_ring& into, const std::predicate<const waiter&> auto& wanted) noexcept {
    const auto visit = [&](timer_entry* timer) {
      if (timer != nullptr) take(*timer, into, wanted);
    };
    const spin_guard lock(mutex_);
    if (wheel_.size() != 0) {
      access::for_each(wheel_, visit);
    } else {
      std::array<timer_entry*, most_few> held{};
      std::copy_n(few_.begin(), size(), held.begin());
      std::ranges::for_each(held, visit);
    }
  }

  // These two return whether more may be due.
  bool fire_few(steady_time now, std::size_t limit, std::size_t& fired, waiter_ring& into) noexcept {
    for (; fired < limit && size() != 0; ++fired) {
      timer_entry& timer = soonest_of_few();
      if (timer.due > now) break;
      erase(timer);
      expire(timer, into);
    }
    return false;
  }

  // With many timers, neither the entries nor their waiters are in the cache, so each are fetched together.
  bool fire_group(steady_time now, std::size_t limit, std::size_t& fired, waiter_ring& into) noexcept {
    std::array<timer_entry*, group_size> group;
    std::size_t count = 0;
    const auto arrive = [&](timer_entry* timer) {
      timer->prefetch();
      group[count++] = timer;
    };
    const std::size_t most = (std::min)(group_size, limit - fired);
    wheel_.advance(now, arrive, most);
    for (const timer_entry* timer : std::span(group).first(count)) prefetch_waiter(timer->waiters.last);

    // A postponed timer that is due all the same must still come before those that are due after it.
    steady_time until = now;
    bool may_have_more = count == most;
    for (timer_entry* timer : std::span(group).first(count)) {
      if (timer->is_postponed || timer->due > until) {
        until = (std::min)(until, timer->due);
        may_have_more = may_have_more || timer->due <= now;
        // A wait that there is no memory to keep is aborted.
        if (!attempt([&] { put_in_wheel(*timer); })) continue;
        timer->waiters.move_to(into, any_waiter, no_limit, [](waiter& each) { point_slot(each, nullptr); });
      }
      expire(*timer, into);
      resize(size() - 1);
      ++fired;
    }
    return may_have_more && fired < limit;
  }

  mutable spin_mutex mutex_;
  std::atomic<bool> is_halted_{false};
  std::atomic<std::size_t> size_{0};
  wheel<timer_entry*, steady_time> wheel_;
  std::array<timer_entry*, most_few> few_{};  // in order of arrival
  std::recursive_mutex ending_;  // a post that fails destroys its handler, which may own a context
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
