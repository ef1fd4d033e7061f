// Which timers are pending, which ids name them, and which records still count.
//
// Cancelling clears one bit and leaves the record where it lies. Whoever passes that record next drops it on
// the word of the bitmap, which stays in cache when little else does. Rescheduling leaves a record behind
// too, so a timer that has had several is `shared`, and only then are its stamp and count looked at.
//
// Invariants:
//  - An index is reused only when its last record has been dropped, and then under a higher generation. One
//    whose generation would wrap is retired, so no id ever names a later timer.
//  - Of a pending timer's records, exactly one counts.
// Threads: one owner.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include <knell/detail/access.hpp>
#include <knell/detail/make_room.hpp>
#include <knell/detail/paged_array.hpp>
#include <knell/detail/wheel/bits.hpp>
#include <knell/detail/wheel/index_pool.hpp>
#include <knell/detail/wheel/record.hpp>

namespace knell::inline v1::detail {

class timer_table {
 public:
  [[nodiscard]] std::size_t capacity() const noexcept { return free_.capacity(); }
  [[nodiscard]] std::size_t records() const noexcept { return records_; }

  void reserve(std::size_t count) {
    const std::size_t words = words_for(count);
    if (words * word_bits <= capacity()) return;
    generations_.grow_to(words * word_bits);
    shares_.grow_to(words * word_bits);
    make_room(pending_, words);
    make_room(shared_, words);
    free_.reserve(count);
    pending_.resize(words);
    shared_.resize(words);
  }

  // Whether take() has an index to give.
  [[nodiscard]] bool has_free() noexcept {
    while (free_.available() != 0) {
      if (generations_[free_.next()] != last_number) return true;
      free_.take();
    }
    return false;
  }

  // Requires has_free(). The index goes on to open(), or else to give_back().
  std::uint32_t take() noexcept { return free_.take(); }
  void give_back(std::uint32_t index) noexcept { free_.give_back(index); }

  // Makes the timer pending, with one record, of stamp 0. Returns its generation.
  std::uint32_t open(std::uint32_t index) noexcept {
    pending_[index / word_bits] |= bit_of(index);
    ++records_;
    return ++generations_[index];
  }

  void close(std::uint32_t index) noexcept { pending_[index / word_bits] &= ~bit_of(index); }

  [[nodiscard]] bool pending(std::uint32_t index) const noexcept { return test(pending_, index); }

  [[nodiscard]] bool pending(std::uint32_t index, std::uint32_t generation) const noexcept {
    return index < capacity() && pending(index) && generations_[index] == generation;
  }

  // Whether renew() would start the stamps again, which is safe only once all stale records are dropped.
  [[nodiscard]] bool stamps_spent(std::uint32_t index) const noexcept {
    return shared(index) && shares_[index].stamp == last_number;
  }

  // Gives the timer another record, which alone counts from now on. Returns that record's stamp.
  std::uint32_t renew(std::uint32_t index) noexcept {
    hold(index);
    ++records_;
    return ++shares_[index].stamp;
  }

  [[nodiscard]] bool counts(timer_record record) const noexcept {
    if (shared(record.index) && shares_[record.index].stamp != record.stamp) return false;
    return pending(record.index);
  }

  // For a record that no longer counts, and that the caller forgets.
  void drop(std::uint32_t index) noexcept {
    --records_;
    release(index);
  }

  // True: the record did not count, and the caller must forget it.
  bool drop_if_stale(timer_record record) noexcept {
    if (counts(record)) return false;
    drop(record.index);
    return true;
  }

  // Keeps an index that has a record from being reused, until release().
  void hold(std::uint32_t index) noexcept {
    if (!shared(index)) {
      shared_[index / word_bits] |= bit_of(index);
      shares_[index] = {0, 1};
      ++shared_count_;
    }
    ++shares_[index].holders;
  }

  void release(std::uint32_t index) noexcept {
    if (shared(index)) {
      if (--shares_[index].holders != 0) return;
      shared_[index / word_bits] &= ~bit_of(index);
      --shared_count_;
    }
    free_.give_back(index);
  }

 private:
  friend inspector;

  struct share {
    std::uint32_t stamp;    // of the record that counts
    std::uint32_t holders;  // its records, and calls of hold()
  };

  static constexpr std::uint32_t last_number = (std::numeric_limits<std::uint32_t>::max)();

  static bool test(const std::vector<std::uint64_t>& bits, std::uint32_t index) noexcept {
    return (bits[index / word_bits] & bit_of(index)) != 0;
  }

  // The count keeps the second bitmap out of the cache while nothing is rescheduled.
  [[nodiscard]] bool shared(std::uint32_t index) const noexcept {
    return shared_count_ != 0 && test(shared_, index);
  }

  index_pool free_;
  std::vector<std::uint64_t> pending_;
  std::vector<std::uint64_t> shared_;
  paged_array<std::uint32_t> generations_;
  paged_array<share> shares_;
  std::size_t shared_count_ = 0;
  std::size_t records_ = 0;
};

}  // namespace knell::inline v1::detail
