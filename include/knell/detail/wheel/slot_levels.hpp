// The levels of the wheel: records that were in the future when they came, sorted as late as possible.
//
// A record's level is the highest digit in which its time differs from `origin_`; its slot is its own value
// of that digit. So slots, numbered level by level, are in order of time, and equal times share a slot. Only
// the first slot is ever put in order: in place if it is one chunk, otherwise by a cascade into the levels
// below. A slot that was filled in order, as a fixed timeout fills it, needs neither, whatever its size.
//
// Invariants:
//  - No record is earlier than `origin_`, and `origin_` is not later than the latest `now` seen.
//  - Every move is stable, so equal times stay in the order in which they came.
//  - No chunk in a slot is empty. All are full but a slot's last, the one being delivered from and the one
//    where the sweep stands. That bounds the chunks in use, so nothing but reserve() allocates.
// Threads: one owner.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <knell/detail/access.hpp>
#include <knell/detail/platform.hpp>
#include <knell/detail/wheel/chunk_pool.hpp>
#include <knell/detail/wheel/record.hpp>
#include <knell/detail/wheel/slot_set.hpp>
#include <knell/detail/wheel/timer_table.hpp>

namespace knell::inline v1::detail {

class slot_levels {
 public:
  static constexpr unsigned digit_bits = 8;
  static constexpr std::size_t slots_per_level = std::size_t{1} << digit_bits;
  static constexpr std::size_t slot_count = (64 + digit_bits - 1) / digit_bits * slots_per_level;

  explicit slot_levels(time_key origin) noexcept : origin_(origin) {}

  [[nodiscard]] bool empty() const noexcept { return occupied_.empty(); }

  // No later than any record; `highest` if there is none.
  [[nodiscard]] time_key earliest() const noexcept {
    return empty() ? time_key::highest : slots_[occupied_.first()].earliest;
  }

  void reserve(std::size_t records) {
    slots_.resize(slot_count);
    chunks_.reserve(chunks_for(records));
  }

  // Requires empty().
  void restart(time_key origin) noexcept { origin_ = origin; }

  // Requires a record that is not earlier than the origin or any `now` since, and reserved room for it.
  void push(timer_record record) noexcept {
    const std::size_t number = slot_of(record.due);
    slot& into = slots_[number];
    if (into.tail == nullptr) {
      chunk* const only = chunks_.take();
      into = {only, only, record.due, record.due, 1, true};
      occupied_.insert(number);
    } else {
      if (into.tail->full()) {
        into.tail = into.tail->next = chunks_.take();
        ++into.chunks;
        prefetch_whole(chunks_.next());
      }
      into.sorted = into.sorted && record.due >= into.last;
      into.earliest = (std::min)(into.earliest, record.due);
      into.last = record.due;
    }
    into.tail->push(record);
  }

  // The first live record if it is due by `now`; otherwise null, and earliest() is then later than `now`.
  // `soon` is shown records that will probably be asked for shortly.
  const timer_record* front(time_key now, timer_table& timers,
                            std::invocable<timer_record> auto soon) noexcept {
    while (!empty()) {
      const std::size_t number = occupied_.first();
      slot& first = slots_[number];
      if (first.earliest > now) break;
      if (!first.sorted) {
        if (first.chunks == 1) {
          sort(number, timers, soon);
        } else {
          cascade(number, timers, soon);
        }
        continue;
      }
      const timer_record& head = first.head->records().front();
      if (!timers.drop_if_stale(head)) {
        first.earliest = head.due;
        return head.due <= now ? &head : nullptr;
      }
      pop();
    }
    return nullptr;
  }

  // Removes the record that front() returned.
  void pop() noexcept {
    const std::size_t number = occupied_.first();
    chunk* const head = slots_[number].head;
    ++head->begin;
    if (head->empty()) unlink(number, nullptr);
  }

  // Drops the stale records of one chunk, going on from the last call. False: a lap has ended instead.
  bool sweep(timer_table& timers) noexcept {
    if (swept_ != nullptr && swept_->next == nullptr) {
      swept_ = nullptr;
      ++sweep_slot_;
    }
    sweep_slot_ = occupied_.first_from(sweep_slot_);
    if (sweep_slot_ == slot_count) {
      sweep_slot_ = 0;
      return false;
    }
    chunk& current = swept_ != nullptr ? *swept_->next : *slots_[sweep_slot_].head;
    prefetch(current.next);
    for (const timer_record record : drain(current, timers)) {
      (swept_ != nullptr && !swept_->full() ? *swept_ : current).push(record);
    }
    if (current.empty()) {
      unlink(sweep_slot_, swept_);
    } else {
      swept_ = &current;
    }
    return true;
  }

 private:
  friend inspector;

  struct slot {
    chunk* head = nullptr;
    chunk* tail = nullptr;
    time_key earliest{};  // the time of a record that is or was here, and no later than any that is
    time_key last{};      // while `sorted`: no earlier than any record
    std::uint32_t chunks = 0;
    bool sorted = false;
  };

  // A cascade this small is about to be delivered, and its values fit the cache together.
  static constexpr std::uint32_t imminent_chunks = 256;

  static constexpr std::size_t chunks_for(std::size_t records) noexcept {
    constexpr std::size_t partly_used = 3;  // being delivered from, swept and cascaded
    return (records / chunk::capacity) + (std::min)(records, slot_count) + partly_used;
  }

  [[nodiscard]] std::size_t slot_of(time_key due) const noexcept {
    const auto time = static_cast<std::uint64_t>(due);
    const std::uint64_t differing = time ^ static_cast<std::uint64_t>(origin_);
    const unsigned level = static_cast<unsigned>(63 - std::countl_zero(differing | 1U)) / digit_bits;
    return (level * slots_per_level) +
           static_cast<std::size_t>((time >> (level * digit_bits)) % slots_per_level);
  }

  // Empties a chunk and returns its live records, which lie at the start of its storage until overwritten.
  // Whether a record is live is a coin toss, so the loop does not branch on it.
  static std::span<timer_record> drain(chunk& from, timer_table& timers) noexcept {
    std::array<std::uint32_t, chunk::capacity> stale;
    std::size_t kept = 0;
    std::size_t dropped = 0;
    for (const timer_record record : from.records()) {
      const auto live = static_cast<std::size_t>(timers.counts(record));
      from.storage[kept] = record;
      stale[dropped] = record.index;
      kept += live;
      dropped += 1 - live;
    }
    for (const std::uint32_t index : std::span(stale).first(dropped)) timers.drop(index);
    from.begin = from.end = 0;
    return std::span(from.storage).first(kept);
  }

  // An insertion sort of a slot that is one chunk.
  void sort(std::size_t number, timer_table& timers, auto& soon) noexcept {
    slot& small = slots_[number];
    chunk& only = *small.head;
    for (const timer_record record : drain(only, timers)) {
      soon(record);
      std::uint32_t place = only.end++;
      for (; place > 0 && only.storage[place - 1].due > record.due; --place) {
        only.storage[place] = only.storage[place - 1];
      }
      only.storage[place] = record;
    }
    if (only.empty()) {
      unlink(number, nullptr);
    } else {
      small.last = only.records().back().due;
      small.sorted = true;
    }
  }

  // Moves the origin into the first slot, which sends its records to lower levels and affects no others.
  void cascade(std::size_t number, timer_table& timers, auto& soon) noexcept {
    const slot from = slots_[number];
    vacate(number);
    origin_ = from.earliest;
    for (chunk* current = from.head; current != nullptr;) {
      prefetch_whole(current->next);
      for (const timer_record record : drain(*current, timers)) {
        if (from.chunks <= imminent_chunks) soon(record);
        push(record);
      }
      chunks_.give_back(std::exchange(current, current->next));
    }
  }

  // Frees the chunk after `before`, or the slot's first if that is null.
  void unlink(std::size_t number, chunk* before) noexcept {
    slot& from = slots_[number];
    chunk*& link = before != nullptr ? before->next : from.head;
    chunk* const spare = std::exchange(link, link->next);
    if (from.tail == spare) from.tail = before;
    if (swept_ == spare) swept_ = nullptr;
    chunks_.give_back(spare);
    if (--from.chunks == 0) vacate(number);
  }

  void vacate(std::size_t number) noexcept {
    slots_[number] = {};
    occupied_.erase(number);
    if (sweep_slot_ == number) swept_ = nullptr;
  }

  time_key origin_;
  chunk_pool chunks_;
  slot_set<slot_count> occupied_;
  std::size_t sweep_slot_ = 0;
  chunk* swept_ = nullptr;  // the last chunk swept in that slot; null before its first
  std::vector<slot> slots_;
};

}  // namespace knell::inline v1::detail
