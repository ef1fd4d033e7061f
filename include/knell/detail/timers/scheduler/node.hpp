// A node holds one deadline in one cache line. This file also has the pool of nodes, and queues of them.
//
// Who owns each field:
//  - `outcome`, `references` and `turn` are atomic. Any thread that has a handle or a hold may use them.
//  - `on_expiry` belongs to the node's creator until the node is armed. It then passes, with the wheel's
//    hold, to the thread that disarms the node. The same goes for `next`. However, a scoped_deadline may take
//    the handler of an expired node away, so a poll runs or destroys it only if it wins `turn`.
//  - The other fields, and the pool, are guarded by the scheduler's mutex.
#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/timers/scheduler/atomic.hpp>
#include <knell/detail/timers/scheduler/expiry_handler.hpp>
#include <knell/detail/timers/scheduler/outcome_word.hpp>
#include <knell/detail/timers/scheduler/waiter.hpp>
#include <knell/detail/timers/wheel/paged_array.hpp>
#include <knell/wheel.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

enum class handler_turn : std::uint8_t { to_come, running, over };

struct alignas(64) node {
  node() noexcept : next(nullptr), next_lapsed(nullptr) {}

  // For the poll that has disarmed this node. Returns whether it ran the handler.
  bool finish_handler(bool runs, const std::invocable<handler&> auto& run) noexcept {
    std::construct_at(&runner, this_thread());
    if (take_turn(handler_turn::running) != handler_turn::to_come) return false;
    if (runs) run(on_expiry);
    on_expiry.reset();
    turn.store(handler_turn::over, std::memory_order_release);
    return runs;
  }

  // For an expired node. Afterwards its handler is not running on another thread, and will not start.
  void disown_handler() noexcept {
    const handler_turn found = take_turn(handler_turn::over);
    if (found == handler_turn::to_come) on_expiry.reset();
    if (found == handler_turn::running && runner != this_thread()) await_change(turn, found);
  }

  // Returns the former value. The turn changes only if that was `to_come`.
  handler_turn take_turn(handler_turn wanted) noexcept {
    handler_turn found = handler_turn::to_come;
    turn.compare_exchange_strong(found, wanted, std::memory_order_acq_rel, std::memory_order_acquire);
    return found;
  }

  void retain() noexcept { references.fetch_add(1, std::memory_order_relaxed); }

  // Returns true for the last reference, whose holder then sees everything that the other holders wrote. Only
  // the holder of a sole reference can add another, so releasing a sole reference needs no atomic write.
  [[nodiscard]] bool release() noexcept {
    return references.load(std::memory_order_acquire) == 1 ||
           references.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }

  outcome_word outcome;
  atomic<std::uint32_t> references{0};  // one for each handle
  std::uint8_t holds = 0;
  bool armed = false;  // the node is in the wheel
  bool is_awaited : 1 = false;
  bool has_handler : 1 = false;
  atomic<handler_turn> turn{handler_turn::to_come};
  time_point due;  // kept here because `outcome` loses the due time once it is decided
  union {
    timer_id timer;                  // while armed
    node* next;                      // in a poll's batch, or in the pool
    decltype(this_thread()) runner;  // while `turn` is running
  };
  union {
    node* next_lapsed;    // while it is not awaited
    waiter_ring waiters;  // while it is
  };
  handler on_expiry;
};

// An intrusive FIFO queue of nodes, linked through the member `Link`.
template <node* node::* Link>
class node_queue {
 public:
  [[nodiscard]] node* front() const noexcept { return head_; }

  void push(node& last) noexcept {
    last.*Link = nullptr;
    (head_ == nullptr ? head_ : tail_->*Link) = &last;
    tail_ = &last;
  }

  // Requires that the queue is not empty.
  node& pop() noexcept { return *std::exchange(head_, head_->*Link); }

 private:
  node* head_ = nullptr;
  node* tail_ = nullptr;
};

// A FIFO queue for nodes that are no longer in cache. The nodes are spread round-robin over several lists, so
// that each can be prefetched as many pops ahead as there are lists.
class node_batch {
 public:
  [[nodiscard]] bool empty() const noexcept { return popped_ == pushed_; }

  void push(node& last) noexcept { lanes_[pushed_++ % lanes_.size()].push(last); }

  // Requires !empty().
  node& pop() noexcept {
    auto& lane = lanes_[popped_++ % lanes_.size()];
    node& first = lane.pop();
    prefetch(lane.front());
    return first;
  }

 private:
  std::array<node_queue<&node::next>, 8> lanes_;
  std::size_t pushed_ = 0;
  std::size_t popped_ = 0;
};

class node_pool {
 public:
  [[nodiscard]] std::size_t in_use() const noexcept { return in_use_; }

  node& take() {
    if (free_ == nullptr) return take_new();
    node& taken = *std::exchange(free_, free_->next);
    prefetch(free_);
    ++in_use_;
    return taken;
  }

  void for_each(const std::invocable<node&> auto& visit) const {
    for (std::size_t i = 0; i < nodes_.size(); ++i) visit(nodes_[i]);
  }

  // Gives up one hold. The last one recycles the node.
  void let_go(node& spare) noexcept {
    if (--spare.holds > 0) return;
    spare.is_awaited = false;
    spare.next = std::exchange(free_, &spare);
    --in_use_;
  }

 private:
  KNELL_DETAIL_NEVER_INLINE node& take_new() {
    nodes_.grow_to(in_use_ + 1);
    return nodes_[in_use_++];
  }

  paged_array<node> nodes_;
  node* free_ = nullptr;
  std::size_t in_use_ = 0;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
