// Which timers are pending, which ids name them, and which records still count.
//
// Cancelling clears one bit and leaves the record where it lies. Whoever passes that record next drops it on
// the word of the bitmap, which stays in cache when little else does. Rescheduling leaves a record behind
// too, so a timer that has several is `shared`, and only then are its stamp and count looked at.
//
// Invariants:
//  - An index is reused only when its last record has been dropped, and then under another generation. So no
//  id
//    ever names a later timer.
//  - Of a pending timer's records, exactly one counts.
// Threads: one owner.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include <knell/detail/util/access.hpp>
#include <knell/detail/util/make_room.hpp>
#include <knell/detail/util/paged_array.hpp>
#include <knell/detail/wheel/bits.hpp>
#include <knell/detail/wheel/index_pool.hpp>
#include <knell/detail/wheel/record.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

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

  [[nodiscard]] bool has_free() noexcept { return free_.has_free(); }

  // Requires has_free(). The ticket goes on to open(), or else its index to give_back().
  ticket take() noexcept { return free_.take(); }
  void give_back(std::uint32_t index) noexcept { free_.give_back(index); }

  // Makes the timer pending, with one record, of stamp 0.
  void open(ticket name) noexcept {
    generations_[name.index] = name.generation;
    pending_[name.index / word_bits] |= bit_of(name.index);
    ++records_;
  }

  void close(std::uint32_t index) noexcept { pending_[index / word_bits] &= ~bit_of(index); }

  [[nodiscard]] bool pending(std::uint32_t index) const noexcept { return test(pending_, index); }

  // Most timers are cancelled while they are young, and then there is no need for the generation's cache
  // miss.
  [[nodiscard]] bool pending(ticket name) const noexcept {
    return name.index < capacity() && pending(name.index) &&
           (free_.is_recent(name) || generations_[name.index] == name.generation);
  }

  // Then renew() requires restart_stamps(), and that requires that every record counts and has the stamp 0.
  [[nodiscard]] bool stamps_spent() const noexcept { return last_stamp_ == last_number; }
  void restart_stamps() noexcept { last_stamp_ = 0; }

  // Gives the timer another record, which alone counts from now on. Returns that record's stamp. For a timer
  // with one record it only writes, and so does not wait for a cache miss.
  std::uint32_t renew(std::uint32_t index) noexcept {
    add_holder(index).stamp = ++last_stamp_;
    ++records_;
    return last_stamp_;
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

  // As drop_if_stale() for each of under 64 records. Returns a bit for each that counts.
  //
  // Whether one does is a coin toss, and looking is a cache miss. So it looks at all before it branches or
  // writes, and the misses overlap.
  std::uint64_t drop_stale(std::span<const timer_record> records) noexcept {
    std::uint64_t live = marked_in(pending_, records);
    const std::uint64_t shared = shared_count_ != 0 ? marked_in(shared_, records) : 0;
    for_each_bit(shared, [&](std::uint32_t place) {
      const bool is_former = shares_[records[place].index].stamp != records[place].stamp;
      live &= ~(static_cast<std::uint64_t>(is_former) << place);
    });
    const std::uint64_t stale = ~live & (bit_of(records.size()) - 1);
    for_each_bit(stale & shared, [&](std::uint32_t place) { drop(records[place].index); });
    for_each_bit(stale & ~shared, [&](std::uint32_t place) {
      --records_;
      free_.give_back(records[place].index);
    });
    return live;
  }

  // Keeps an index that has a record from being reused, until release().
  void hold(std::uint32_t index) noexcept { add_holder(index); }

  void release(std::uint32_t index) noexcept {
    if (shared(index)) {
      const std::uint32_t left = --shares_[index].holders;
      if (left > (pending(index) ? 1U : 0U)) return;
      shared_[index / word_bits] &= ~bit_of(index);
      --shared_count_;
      if (left == 1) return;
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
    return ((bits[index / word_bits] >> (index % word_bits)) & 1U) != 0;
  }

  static std::uint64_t marked_in(const std::vector<std::uint64_t>& bits,
                                 std::span<const timer_record> records) noexcept {
    std::uint64_t marks = 0;
    for (std::size_t place = records.size(); place > 0; --place) {
      marks = (2 * marks) + static_cast<std::uint64_t>(test(bits, records[place - 1].index));
    }
    return marks;
  }

  share& add_holder(std::uint32_t index) noexcept {
    share& its = shares_[index];
    if (test(shared_, index)) {
      ++its.holders;
    } else {
      its.holders = 2;
      shared_[index / word_bits] |= bit_of(index);
      ++shared_count_;
    }
    return its;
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
  std::uint32_t last_stamp_ = 0;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
