// One deadline, in one cache line; the pool that they come from; and queues of them.
//
// Who owns each field:
//  - `outcome` and `references` are atomic, and belong to whoever has a handle or a hold.
//  - `on_expiry` is its creator's until the node is armed. Then it passes, with the wheel's hold, to
//    whoever disarms the node, who alone runs or destroys it. So does `next`.
//  - The rest, and the pool, are guarded by the scheduler's mutex.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/scheduler/atomic.hpp>
#include <knell/detail/scheduler/handler.hpp>
#include <knell/detail/scheduler/outcome_word.hpp>
#include <knell/detail/util/paged_array.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/wheel.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct alignas(64) node {
  node() noexcept : next(nullptr) {}

  void retain() noexcept { references.fetch_add(1, std::memory_order_relaxed); }

  // True for the last reference, whose holder sees all that the others wrote.
  // Nobody can add to a lone reference but its holder, so that one needs no atomic change.
  [[nodiscard]] bool release() noexcept {
    return references.load(std::memory_order_acquire) == 1 ||
           references.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }

  outcome_word outcome;
  atomic<std::uint32_t> references{0};  // one for each handle
  std::uint8_t holds = 0;
  bool armed = false;    // it is in the wheel
  bool watched = false;  // it has had a watcher
  time_point due;        // outlasts the outcome, which forgets it once decided
  union {
    timer_id timer;  // while armed
    node* next;      // otherwise: in a poll's batch, or in the pool
  };
  node* next_lapsed = nullptr;
  handler on_expiry;
};

// First in, first out, through the link that is named.
template <node* node::* Link>
class node_queue {
 public:
  [[nodiscard]] node* front() const noexcept { return head_; }

  void push(node& last) noexcept {
    last.*Link = nullptr;
    (head_ == nullptr ? head_ : tail_->*Link) = &last;
    tail_ = &last;
  }

  // Requires a front().
  node& pop() noexcept { return *std::exchange(head_, head_->*Link); }

 private:
  node* head_ = nullptr;
  node* tail_ = nullptr;
};

// First in, first out, for nodes that are no longer in cache. They are dealt round several lists, so that
// each is prefetched that many pops before it is wanted.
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
    if (free_ == nullptr) {
      nodes_.grow_to(in_use_ + 1);
      return nodes_[in_use_++];
    }
    node& taken = *std::exchange(free_, free_->next);
    prefetch(free_);
    ++in_use_;
    return taken;
  }

  // Gives up one hold. The last one recycles the node.
  void let_go(node& spare) noexcept {
    if (--spare.holds > 0) return;
    spare.watched = false;
    spare.next = std::exchange(free_, &spare);
    --in_use_;
  }

 private:
  paged_array<node> nodes_;
  node* free_ = nullptr;
  std::size_t in_use_ = 0;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
