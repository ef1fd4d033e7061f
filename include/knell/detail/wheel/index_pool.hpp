// Hands out small integers and takes them back.
//
// It goes round its bitmap in rising order, however the indexes came back, so that the writes which follow
// are sequential. A free list would scatter them. Taking is O(1) amortised while a fixed share is free.
//
// Invariant: `available_` is the number of bits set in `free_`.
// Threads: one owner.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <knell/detail/wheel/bits.hpp>

namespace knell::inline v1::detail {

class index_pool {
 public:
  [[nodiscard]] std::size_t capacity() const noexcept { return free_.size() * word_bits; }
  [[nodiscard]] std::size_t available() const noexcept { return available_; }

  // Raises the capacity to at least `count`. If it throws, nothing has changed.
  void reserve(std::size_t count) {
    const std::size_t before = capacity();
    if (count <= before) return;
    free_.resize(words_for(count), ~std::uint64_t{0});
    available_ += capacity() - before;
  }

  // What take() would return. Both require one to be available.
  std::uint32_t next() noexcept {
    while (free_[cursor_] == 0) cursor_ = cursor_ + 1 == free_.size() ? 0 : cursor_ + 1;
    return (cursor_ * word_bits) + lowest_bit(free_[cursor_]);
  }

  std::uint32_t take() noexcept {
    const std::uint32_t index = next();
    free_[cursor_] &= free_[cursor_] - 1;
    --available_;
    return index;
  }

  void give_back(std::uint32_t index) noexcept {
    free_[index / word_bits] |= bit_of(index);
    ++available_;
  }

 private:
  std::vector<std::uint64_t> free_;
  std::size_t available_ = 0;
  std::uint32_t cursor_ = 0;
};

}  // namespace knell::inline v1::detail
