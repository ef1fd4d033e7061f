// The levels of the wheel: records that were in the future when they came, sorted as late as possible.
//
// Only the first slot is ever put in order: in place if it is one chunk, otherwise by a cascade into the
// levels below. To keep a cascade from stalling one call, a crowded slot whose time is near is split
// beforehand, a few chunks a call, into parts that then only have to be renumbered.
//
// Invariants:
//  - No record is earlier than `origin_`, and `origin_` is not later than the latest `now` seen.
//  - Every move is stable, so equal times stay in the order in which they came.
//  - A level has at most one split slot. That stays occupied, even with no chunk, until its cascade.
//  - No chunk in a slot is empty. All are full but a slot's last, the one being delivered from and the one
//    where the sweep stands. That bounds the chunks in use, so nothing but reserve() allocates.
// Threads: one owner.
#pragma once

#include <algorithm>
#include <bitset>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <knell/detail/util/access.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/wheel/chunk_pool.hpp>
#include <knell/detail/wheel/record.hpp>
#include <knell/detail/wheel/slot.hpp>
#include <knell/detail/wheel/slot_numbers.hpp>
#include <knell/detail/wheel/slot_set.hpp>
#include <knell/detail/wheel/timer_table.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class slot_levels {
 public:
  explicit slot_levels(time_key origin) noexcept : origin_(origin) {}

  // No later than any record; `highest` if there is none.
  [[nodiscard]] time_key earliest() const noexcept {
    return occupied_.empty() ? time_key::highest : slots_[occupied_.first()].earliest;
  }

  void reserve(std::size_t records) {
    constexpr std::size_t partly_used = 3;  // being delivered from, swept and moved
    slots_.resize(slots::count);
    chunks_.reserve((records / chunk::capacity) + (std::min)(records, slots::count) + partly_used);
  }

  // Requires that there is no record.
  void restart(time_key origin) noexcept {
    while (!occupied_.empty()) vacate(occupied_.first());
    origin_ = origin;
  }

  // Requires a record that is not earlier than the origin or any `now` since, and reserved room for it.
  KNELL_DETAIL_ALWAYS_INLINE void push(timer_record record) noexcept {
    add(slots::of(record.due, origin_), record);
  }

  // The first live record if it is due by `now`; otherwise null, and earliest() is then later than `now`.
  // `soon` is shown records that will probably be asked for shortly.
  KNELL_DETAIL_ALWAYS_INLINE const timer_record* front(time_key now, timer_table& timers,
                                                       std::invocable<timer_record> auto soon) noexcept {
    while (!occupied_.empty()) {
      const std::size_t number = occupied_.first();
      slot& first = slots_[number];
      if (first.earliest > now) break;
      if (!first.sorted) {
        put_in_order(number, timers, soon);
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

  // A bounded share of the work on cascades that are near, the nearest first.
  void look_ahead(time_key now, timer_table& timers) noexcept {
    for (std::size_t number = crowded_.first_from(slots::per_level); number < slots::in_levels;) {
      if (slots_[number].split || begin_split(number, now)) {
        split_off(number, chunks_a_call, timers);
        return;
      }
      const bool is_near = slots::start(number, origin_) <= now;
      number = crowded_.first_from(is_near ? number + 1 : (slots::level_of(number) + 1) * slots::per_level);
    }
  }

  // Drops the stale records of one chunk, going on from the last call. False: a lap has ended instead.
  bool sweep(timer_table& timers) noexcept {
    if (swept_ != nullptr && swept_->next == nullptr) {
      swept_ = nullptr;
      ++sweep_slot_;
    }
    sweep_slot_ = occupied_.first_from(sweep_slot_);
    while (sweep_slot_ != slots::count && slots_[sweep_slot_].chunks == 0)
      sweep_slot_ = occupied_.first_from(sweep_slot_ + 1);
    if (sweep_slot_ == slots::count) {
      sweep_slot_ = 0;
      return false;
    }
    chunk& current = swept_ != nullptr ? *swept_->next : *slots_[sweep_slot_].head;
    prefetch_whole(current.next);
    const auto records = current.records();
    const std::uint64_t live = timers.drop_stale(records);
    current.begin = current.end = 0;
    current.append(records, swept_ != nullptr ? swept_->append(records, live) : live);
    slots_[sweep_slot_].recount();
    if (current.empty()) {
      unlink(sweep_slot_, swept_);
    } else {
      swept_ = &current;
    }
    return true;
  }

  void clear_stamps() noexcept {
    for (const slot& each : slots_) {
      for (chunk* current = each.head; current != nullptr; current = current->next) {
        for (timer_record& record : current->records()) record.stamp = 0;
      }
    }
  }

 private:
  friend inspector;

  // About 500 records, and a few microseconds.
  static constexpr std::uint32_t crowded_chunks = 16;
  static constexpr std::uint32_t chunks_a_call = 16;
  // A cascade this small is about to be delivered, and its values fit the cache together.
  static constexpr std::uint32_t imminent_chunks = 256;

  // Empties a chunk, and passes on its live records. `keep` may put them back into it.
  static void drain(chunk& from, timer_table& timers, std::invocable<timer_record> auto keep) noexcept {
    const auto records = from.records();
    from.begin = from.end = 0;
    for_each_bit(timers.drop_stale(records), [&](std::uint32_t place) { keep(records[place]); });
  }

  KNELL_DETAIL_ALWAYS_INLINE void add(std::size_t number, timer_record record) noexcept {
    slot& into = slots_[number];
    (into.has_room() ? into : room_in(number, record.due)).add(record);
  }

  // Once a split slot has nothing left to go first, new records go straight to its parts.
  KNELL_DETAIL_NEVER_INLINE slot& room_in(std::size_t number, time_key due) noexcept {
    if (slot& whole = slots_[number]; whole.split && whole.chunks == 0) {
      whole.earliest = (std::min)(whole.earliest, due);
      number = slots::part_for(due, number);
      if (slots_[number].has_room()) return slots_[number];
    }
    slot& into = slots_[number];
    into.link(chunks_.take());
    prefetch_whole(chunks_.next());
    if (into.chunks == 1) occupied_.insert(number);
    if (into.chunks == crowded_chunks) crowded_.insert(number);
    return into;
  }

  KNELL_DETAIL_NEVER_INLINE void put_in_order(std::size_t number, timer_table& timers, auto& soon) noexcept {
    if (slots_[number].split) {
      promote_parts(number, timers, soon);
    } else if (slots_[number].chunks == 1) {
      sort(number, timers, soon);
    } else {
      origin_ = slots_[number].earliest;
      cascade(number, timers, soon);
    }
  }

  // An insertion sort of a slot that is one chunk.
  void sort(std::size_t number, timer_table& timers, auto& soon) noexcept {
    slot& small = slots_[number];
    chunk& only = *small.head;
    std::uint32_t size = 0;
    drain(only, timers, [&](timer_record record) {
      soon(record);
      std::uint32_t place = size++;
      for (; place > 0 && only.storage[place - 1].due > record.due; --place) {
        only.storage[place] = only.storage[place - 1];
      }
      only.storage[place] = record;
    });
    only.end = size;
    small.recount();
    if (only.empty()) {
      unlink(number, nullptr);
    } else {
      small.last = only.records().back().due;
      small.sorted = true;
    }
  }

  // Requires that the origin has entered the slot, which sends its records to lower levels and affects no
  // others.
  void cascade(std::size_t number, timer_table& timers, auto& soon) noexcept {
    const slot from = slots_[number];
    vacate(number);
    for (chunk* current = from.head; current != nullptr;) {
      prefetch_whole(current->next);
      drain(*current, timers, [&](timer_record record) {
        if (from.chunks <= imminent_chunks) soon(record);
        push(record);
      });
      chunks_.give_back(std::exchange(current, current->next));
    }
  }

  // One that is being delivered in order needs no cascade. Any other may yet, whatever its order so far.
  bool begin_split(std::size_t number, time_key now) noexcept {
    slot& whole = slots_[number];
    const time_key start = slots::start(number, origin_);
    const bool is_near = start <= now ? !whole.sorted
                                      : static_cast<std::uint64_t>(start) - static_cast<std::uint64_t>(now) <=
                                            slots::width(number);
    if (!is_near || has_split_[slots::level_of(number)]) return false;
    has_split_[slots::level_of(number)] = whole.split = true;
    whole.sorted = false;
    return true;
  }

  void split_off(std::size_t number, std::uint32_t chunks, timer_table& timers) noexcept {
    for (const slot& whole = slots_[number]; chunks > 0 && whole.chunks > 0; --chunks) {
      prefetch_whole(whole.head->next);
      drain(*whole.head, timers,
            [&](timer_record record) { add(slots::part_for(record.due, number), record); });
      unlink(number, nullptr);
    }
  }

  // The cascade of a split slot. The origin goes to its start, and so into its first part.
  void promote_parts(std::size_t number, timer_table& timers, auto& soon) noexcept {
    split_off(number, slots_[number].chunks, timers);
    origin_ = slots::start(number, origin_);
    vacate(number);
    const std::size_t first = slots::first_part(number);
    if (slots_[first].chunks > 0) cascade(first, timers, soon);
    for (std::size_t part = occupied_.first_from(first); part < first + slots::per_level;
         part = occupied_.first_from(part)) {
      const std::size_t below = slots::promoted(part);
      slots_[below] = slots_[part];
      occupied_.insert(below);
      if (slots_[below].chunks >= crowded_chunks) crowded_.insert(below);
      if (sweep_slot_ == part) sweep_slot_ = below;
      vacate(part);
    }
  }

  // Frees the chunk after `before`, or the slot's first if that is null.
  void unlink(std::size_t number, chunk* before) noexcept {
    slot& from = slots_[number];
    chunk* const spare = from.unlink(before);
    if (swept_ == spare) swept_ = nullptr;
    chunks_.give_back(spare);
    if (from.chunks > 0) return;
    if (from.split) {
      crowded_.erase(number);
    } else {
      vacate(number);
    }
  }

  void vacate(std::size_t number) noexcept {
    if (slots_[number].split) has_split_[slots::level_of(number)] = false;
    slots_[number] = {};
    occupied_.erase(number);
    crowded_.erase(number);
    if (sweep_slot_ == number) swept_ = nullptr;
  }

  time_key origin_;
  std::vector<slot> slots_;
  chunk_pool chunks_;
  slot_set<slots::count> occupied_;
  slot_set<slots::count> crowded_;  // those that have had `crowded_chunks` since they last had none
  std::bitset<slots::levels> has_split_;
  std::size_t sweep_slot_ = 0;
  chunk* swept_ = nullptr;  // the last chunk swept in that slot; null before its first
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
