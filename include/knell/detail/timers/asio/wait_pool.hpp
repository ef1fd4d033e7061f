// Memory for the waits of one context. With many pending, malloc and its cache misses would cost more than
// all the rest of a wait. The pool grows with use, and keeps its memory until it is destroyed.
//
// Threads: one owner.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/timers/scheduler/waiter.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class wait_pool {
  struct alignas(16) unit {
    unit* next_free;
  };

  static constexpr std::size_t most_units = 24;
  static constexpr std::size_t most_in_a_slab = 4096;

  template <class T>
  static constexpr std::size_t units_of = (sizeof(T) + sizeof(unit) - 1) / sizeof(unit);

 public:
  template <class T>
  static constexpr bool serves = units_of<T> <= most_units && alignof(T) <= alignof(unit);

  template <class T>
  [[nodiscard]] void* take() {
    unit*& first = free_[units_of<T>];
    if (first == nullptr) return carve(units_of<T>);
    prefetch_waiter(first->next_free);
    return std::exchange(first, first->next_free);
  }

  template <class T>
  void give_back(void* block) noexcept {
    free_[units_of<T>] = ::new (block) unit{free_[units_of<T>]};
  }

 private:
  KNELL_DETAIL_NEVER_INLINE void* carve(std::size_t units) {
    if (left_ < units) {
      const std::size_t size =
          std::clamp(2 * (slabs_.empty() ? 0 : slabs_.back().size()), most_units, most_in_a_slab);
      slabs_.emplace_back(size);
      left_ = size;
    }
    left_ -= units;
    return &slabs_.back()[slabs_.back().size() - left_ - units];
  }

  std::array<unit*, most_units + 1> free_{};  // a list for each size
  std::vector<std::vector<unit>> slabs_;
  std::size_t left_ = 0;  // how much of the last slab has not been used
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
