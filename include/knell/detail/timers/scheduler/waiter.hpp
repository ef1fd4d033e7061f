// A completion handler that waits for a deadline or a timer, as the scheduler sees it. Nothing here needs
// Asio.
//
// A waiter is on its node or its timer, under their mutex, until a thread claims it. That thread alone then
// ends it, outside the mutex.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <utility>

#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// An execution context, as the waiters that will complete there know it.
struct destination {
  const void* library;  // tells standalone Asio from Boost's
};

// Exactly one of these functions is called, and it frees the object.
class continuation {
 public:
  virtual void post() = 0;              // queues the handler on its executor
  virtual void defer() = 0;             // the same, but it may wait for the end of the caller's own handler
  virtual void call() = 0;              // runs it on this thread
  virtual void discard() noexcept = 0;  // destroys it

  struct discarder {
    void operator()(continuation* unwanted) const noexcept { unwanted->discard(); }
  };

  destination* bound_for = nullptr;  // null if the handler has no executor

 protected:
  ~continuation() = default;
};

template <std::derived_from<continuation> T>
using held = std::unique_ptr<T, continuation::discarder>;

class waiter : public continuation {
 public:
  waiter* next = nullptr;          // once it is posted, one that will run soon after it
  void* slot = nullptr;            // identifies its cancellation slot
  state outcome = state::pending;  // `pending` means that the wait was aborted
  bool is_direct = false;          // any handler of its context may call() it

 protected:
  ~waiter() = default;
};

// A waiter with a small handler takes two cache lines, and may straddle a third.
inline void prefetch_waiter(const void* address) noexcept {
  if (address == nullptr) return;
  prefetch(address);
  prefetch(static_cast<const std::byte*>(address) + 48);
  prefetch(static_cast<const std::byte*>(address) + 88);
}

// A FIFO queue in one pointer, so that it fits in a node: the last waiter links to the first.
struct waiter_ring {
  waiter* last;

  [[nodiscard]] bool empty() const noexcept { return last == nullptr; }

  void push(waiter& added) noexcept {
    added.next = empty() ? &added : std::exchange(last->next, &added);
    last = &added;
  }

  waiter& pop() noexcept { return unlink_after(*last); }

  [[nodiscard]] waiter& front() const noexcept { return *last->next; }

  void for_each(const std::invocable<waiter&> auto& visit) const noexcept {
    // NOLINTNEXTLINE(misc-const-correctness): a visitor may change it
    for (waiter* each = last; each != nullptr; each = each->next != last ? each->next : nullptr) visit(*each);
  }

  // Moves the oldest `limit` waiters that are `wanted` to another queue, and returns how many.
  KNELL_DETAIL_ALWAYS_INLINE std::size_t move_to(waiter_ring& into,
                                                 const std::predicate<const waiter&> auto& wanted,
                                                 std::size_t limit,
                                                 const std::invocable<waiter&> auto& mark) noexcept {
    std::size_t count = 0;
    waiter* before = last;
    for (bool is_done = empty(); !is_done && count < limit;) {
      waiter& each = *before->next;
      is_done = &each == last;
      if (!wanted(each)) {
        before = &each;
        continue;
      }
      mark(each);
      into.push(unlink_after(*before));
      ++count;
    }
    return count;
  }

  void post_all(const error_sink& errors) noexcept {
    while (!empty()) errors.report(attempt([this] { pop().post(); }));
  }

  // By the time that thousands of waiters run, they have left the cache. So each fetches one that follows.
  void defer_all(const error_sink& errors) noexcept {
    constexpr int distance = 4;
    waiter* ahead = last;  // NOLINT(misc-const-correctness): it is stored in `next`
    for (int i = 0; i < distance && !empty() && ahead->next != last; ++i) ahead = ahead->next;
    while (!empty()) {
      waiter& each = pop();
      each.next = ahead = ahead != last && !empty() ? ahead->next : last;
      errors.report(attempt([&] { each.defer(); }));
    }
  }

 private:
  waiter& unlink_after(waiter& before) noexcept {
    waiter& taken = *std::exchange(before.next, before.next->next);
    if (&taken == last) last = &taken == &before ? nullptr : &before;
    return taken;
  }
};

inline constexpr auto any_waiter = [](const waiter& /*each*/) { return true; };

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
