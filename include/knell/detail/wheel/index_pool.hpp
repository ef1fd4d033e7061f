// Hands out small integers and takes them back.
//
// It goes round its bitmap in rising order, however the indexes came back, so that the writes which follow
// are sequential. A free list would scatter them. Taking is O(1) amortised while a fixed share is free.
//
// Invariant: no ticket is handed out twice. An index goes out at most once a lap, and when the laps can be
// counted no further, every index so far is retired.
// Threads: one owner.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include <knell/detail/util/access.hpp>
#include <knell/detail/wheel/bits.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct ticket {
  std::uint32_t index;
  std::uint32_t generation;  // the lap in which it was taken
};

class index_pool {
 public:
  [[nodiscard]] std::size_t capacity() const noexcept { return free_.size() * word_bits; }

  // Raises the capacity to at least `count`. If it throws, nothing has changed.
  void reserve(std::size_t count) {
    if (count > capacity()) free_.resize(words_for(count), ~std::uint64_t{0});
  }

  // Requires some capacity.
  [[nodiscard]] bool has_free() noexcept { return (free_[word_] & ahead_) != 0 || seek(); }

  // Requires has_free().
  ticket take() noexcept {
    const std::uint32_t bit = lowest_bit(free_[word_] & ahead_);
    const ticket taken{(word_ * word_bits) + bit, lap_};
    free_[word_] ^= bit_of(bit);
    ahead_ = ~std::uint64_t{1} << bit;
    last_ = position(taken);
    return taken;
  }

  void give_back(std::uint32_t index) noexcept { free_[index / word_bits] |= bit_of(index); }

  // True if the pool has not come round to this ticket's index again, so that nobody else can have had it.
  [[nodiscard]] bool is_recent(ticket held) const noexcept {
    return last_ - position(held) < position({0, 1}) && held.index / word_bits >= first_word_;
  }

 private:
  friend inspector;

  static constexpr std::uint64_t position(ticket of) noexcept {
    return (std::uint64_t{of.generation} << 32U) | of.index;
  }

  // Moves on to a word that has a free index. False after a lap with none.
  bool seek() noexcept {
    ahead_ = 0;
    for (std::size_t left = free_.size() - first_word_; left > 0; --left) {
      if (word_ + 1 < free_.size()) {
        ++word_;
      } else if (lap_++ != (std::numeric_limits<std::uint32_t>::max)()) {
        word_ = first_word_;
      } else {
        first_word_ = word_ + 1;
        return false;
      }
      if (free_[word_] == 0) continue;
      ahead_ = ~std::uint64_t{0};
      return true;
    }
    return false;
  }

  std::vector<std::uint64_t> free_;
  std::uint64_t ahead_ = ~std::uint64_t{0};  // the bits of `word_` that this lap has not passed
  std::uint64_t last_ = 0;                   // the position of the last ticket
  std::uint32_t word_ = 0;
  std::uint32_t lap_ = 0;
  std::uint32_t first_word_ = 0;  // those before it are retired
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
