// Looks inside a wheel: checks the invariants that its headers state, and winds its counters forward.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include <knell/wheel.hpp>

struct knell::detail::inspector {
  // Throws, naming the invariant that is broken.
  template <class Wheel>
  static void check(const Wheel& wheel) {
    const record_queue& queue = wheel.records_;
    const timer_table& timers = wheel.values_.table_;
    census found{timers};
    check_levels(queue, found);
    check_overdue(queue, found);

    expect(found.records == timers.records(), "the table counts the records");
    expect(found.records <= queue.most_records_, "records stay within their room");
    std::size_t pending = 0;
    for (const auto& [index, tally] : found.by_timer) {
      expect(tally.counting == (timers.pending(index) ? 1U : 0U), "one record counts for each pending timer");
      expect(tally.records == (timers.shared(index) ? timers.shares_[index].holders : 1),
             "holders are counted");
      pending += tally.counting;
    }
    expect(pending == wheel.size(), "every pending timer has a record");
    std::size_t free = 0;
    for (const std::uint64_t word : timers.free_.free_) free += static_cast<std::size_t>(std::popcount(word));
    expect(free + found.by_timer.size() == timers.capacity(), "no index leaks");
  }

  template <class Wheel>
  static bool has_split(const Wheel& wheel) {
    return wheel.records_.levels_.has_split_.any();
  }

  // How many chunks the next cascade has to move, at most.
  template <class Wheel>
  static std::uint32_t next_cascade(const Wheel& wheel) {
    const slot_levels& levels = wheel.records_.levels_;
    if (levels.occupied_.empty()) return 0;
    const slot& first = levels.slots_[levels.occupied_.first()];
    return first.sorted ? 0 : first.chunks;
  }

  // As though every index had been used all but `uses` of the times that a generation can count.
  template <class Wheel>
  static void age_generations(Wheel& wheel, std::uint32_t uses) {
    wheel.timers().free_.lap_ = timer_table::last_number - uses;
  }

  // As though there had been as many reschedules as a stamp can count.
  template <class Wheel>
  static void spend_stamps(Wheel& wheel) {
    wheel.timers().last_stamp_ = timer_table::last_number;
  }

 private:
  struct census {
    struct tally {
      std::uint32_t records = 0;
      std::uint32_t counting = 0;
    };

    void add(timer_record record) {
      ++records;
      tally& of_timer = by_timer[record.index];
      ++of_timer.records;
      of_timer.counting += timers.counts(record) ? 1U : 0U;
    }

    const timer_table& timers;
    std::map<std::uint32_t, tally> by_timer{};
    std::size_t records = 0;
  };

  static void expect(bool holds, const char* invariant) {
    if (!holds) throw std::logic_error(std::string("broken invariant: ") + invariant);
  }

  // Where a record belongs that was found in the slot or part `number`.
  static std::size_t slot_for(const slot_levels& levels, time_key due, std::size_t number) {
    const std::size_t whole = slots::of(due, levels.origin_);
    if (number < slots::in_levels) return whole;
    expect(levels.slots_[whole].split && due >= levels.slots_[whole].earliest,
           "a split slot stands for its parts");
    return slots::part_for(due, whole);
  }

  static void check_levels(const record_queue& queue, census& found) {
    const slot_levels& levels = queue.levels_;
    std::size_t partly_used = 0;
    std::array<bool, slots::levels> has_split{};
    for (std::size_t number = 0; number < levels.slots_.size(); ++number) {
      const slot& held = levels.slots_[number];
      expect((levels.occupied_.first_from(number) == number) == (held.head != nullptr || held.split),
             "the set marks used slots");
      std::uint32_t chunks = 0;
      time_key floor = held.earliest;
      for (chunk* each = held.head; each != nullptr; each = each->next, ++chunks) {
        expect(!each->empty(), "no chunk in a slot is empty");
        expect((each->next == nullptr) == (each == held.tail), "the tail is the last chunk");
        if (each != held.tail && each->records().size() < chunk::capacity) ++partly_used;
        for (const timer_record record : each->records()) {
          expect(record.due >= levels.origin_ && slot_for(levels, record.due, number) == number,
                 "a record is in its slot");
          expect(record.due >= floor, "earliest bounds a slot, and a sorted one is in order");
          expect(!held.sorted || record.due <= held.last, "last bounds a sorted slot");
          if (held.sorted) floor = record.due;
          found.add(record);
        }
      }
      expect(chunks == held.chunks, "a slot counts its chunks");
      expect(held.filled == (held.tail != nullptr ? held.tail->end : chunk::capacity),
             "a slot knows its room");
      expect(!held.split || (!held.sorted && !std::exchange(has_split.at(slots::level_of(number)), true)),
             "a level has one split slot");
    }
    expect(partly_used <= 2, "but for tails, at most two chunks are partly used");
  }

  static void check_overdue(const record_queue& queue, census& found) {
    const overdue_queue& overdue = queue.overdue_;
    const auto heap_end = overdue.items_.begin() + static_cast<std::ptrdiff_t>(overdue.admitted_);
    expect(std::is_heap(overdue.items_.begin(), heap_end, overdue_queue::comes_later),
           "admitted records are a heap");
    for (const auto& item : overdue.items_) {
      expect(item.record.due <= queue.horizon_, "an overdue record is behind the horizon");
      expect(item.record.due >= overdue.earliest(), "earliest bounds the overdue records");
      found.add(item.record);
    }
  }
};
