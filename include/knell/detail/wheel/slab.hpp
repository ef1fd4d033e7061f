// The timers' values, beside the table that says which of them exist.
//
// Invariant: a cell holds a value exactly while the table has its index pending.
// Threads: one owner. A value's destructor may call back in.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include <knell/detail/util/access.hpp>
#include <knell/detail/util/paged_array.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/scope_exit.hpp>
#include <knell/detail/wheel/bits.hpp>
#include <knell/detail/wheel/index_pool.hpp>
#include <knell/detail/wheel/timer_table.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

template <std::move_constructible T>
class slab {
 public:
  slab() noexcept = default;
  slab(slab&& other) noexcept : table_(std::exchange(other.table_, {})), cells_(std::move(other.cells_)) {}
  slab& operator=(slab&& other) noexcept {
    slab taken(std::move(other));
    std::swap(table_, taken.table_);
    std::swap(cells_, taken.cells_);
    return *this;
  }
  ~slab() {
    if constexpr (!std::is_trivially_destructible_v<T>) {
      for (std::uint32_t index = 0; index < table_.capacity(); ++index) {
        if (table_.pending(index)) erase(index);
      }
    }
  }

  [[nodiscard]] timer_table& table() noexcept { return table_; }

  void reserve(std::size_t count) {
    cells_.grow_to((words_for(count) + 1) * word_bits);  // one more, for insert() to prefetch
    table_.reserve(count);
  }

  // If it throws, no timer has changed. The pool runs out only when indexes are retired or held.
  KNELL_DETAIL_ALWAYS_INLINE ticket insert(T&& value) {
    while (!table_.has_free()) reserve(table_.capacity() + 1 + (table_.records() / 4));
    const ticket name = table_.take();
    prefetch(name.index + word_bits);  // the processor would not, at the start of a page
    scope_exit undo([&] { table_.give_back(name.index); });
    std::construct_at(std::addressof(cells_[name.index].value), std::move(value));
    undo.dismiss();
    table_.open(name);
    return name;
  }

  // Requires that the timer still has a record, or is held.
  void erase(std::uint32_t index) noexcept {
    erase(index, [] {});
  }

  // `before_destroying` runs once the timer has stopped being pending, and may drop its record.
  void erase(std::uint32_t index, std::invocable auto before_destroying) noexcept {
    table_.close(index);
    if constexpr (std::is_trivially_destructible_v<T>) {
      before_destroying();
    } else {
      table_.hold(index);  // or a destructor that schedules could be given the cell that it is leaving
      before_destroying();
      std::destroy_at(std::addressof(cells_[index].value));
      table_.release(index);
    }
  }

  void prefetch(std::uint32_t index) const noexcept { detail::prefetch(&cells_[index]); }

  T& operator[](std::uint32_t index) noexcept { return cells_[index].value; }

 private:
  friend inspector;

  union cell {
    cell() noexcept : none() {}
    cell(const cell&) = delete;
    cell& operator=(const cell&) = delete;
    ~cell() {}  // NOLINT(modernize-use-equals-default): that would delete it for most T

    char none;
    T value;
  };

  timer_table table_;
  paged_array<cell> cells_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
