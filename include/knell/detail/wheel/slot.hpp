// One slot of the wheel: a list of chunks, with records in the order in which they came.
//
// Invariant: `filled` is the last chunk's `end`, or a chunk's capacity if there is none. So adding a record
// reads nothing but the slot, and one test shows that it has no room.
// Threads: one owner.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <knell/detail/wheel/chunk_pool.hpp>
#include <knell/detail/wheel/record.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct slot {
  [[nodiscard]] bool has_room() const noexcept { return filled != chunk::capacity; }

  // Requires has_room(). Whether records come in order is hard to predict, so this does not branch.
  void add(timer_record record) noexcept {
    chunk& last_chunk = *tail;
    const std::uint32_t place = filled++;
    sorted &= record.due >= last;
    earliest = (std::min)(earliest, record.due);
    last = record.due;
    last_chunk.storage[place] = record;
    last_chunk.end = place + 1;
  }

  void link(chunk* empty) noexcept {
    (tail != nullptr ? tail->next : head) = empty;
    tail = empty;
    filled = 0;
    ++chunks;
  }

  // Takes out the chunk after `before`, or the first if that is null.
  chunk* unlink(chunk* before) noexcept {
    chunk*& from = before != nullptr ? before->next : head;
    chunk* const spare = std::exchange(from, from->next);
    --chunks;
    if (tail == spare) {
      tail = before;
      recount();
    }
    return spare;
  }

  // For after the last chunk was changed directly.
  void recount() noexcept {
    filled = static_cast<std::uint16_t>(tail != nullptr ? tail->end : chunk::capacity);
  }

  chunk* head = nullptr;
  chunk* tail = nullptr;
  time_key earliest =
      time_key::highest;  // the time of a record that is or was here, and no later than any that is
  time_key last = time_key::lowest;  // while `sorted`: no earlier than any record
  std::uint32_t chunks = 0;
  std::uint16_t filled = chunk::capacity;
  bool sorted = true;
  bool split = false;  // its older records have gone ahead into its level's parts
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
