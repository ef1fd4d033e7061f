// One slot of the wheel: a list of chunks, with records in the order in which they came.
//
// Invariant: `vacancy` is just past the last record. The last chunk's own `end` is right only after seal(),
// so that adding a record touches nothing but the slot and the record's place.
//
// Threads: one owner.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <knell/detail/wheel/chunk_pool.hpp>
#include <knell/detail/wheel/record.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct slot {
  // A chunk ends at a multiple of its size, and null is one too.
  [[nodiscard]] bool has_room() const noexcept {
    return reinterpret_cast<std::uintptr_t>(vacancy) % sizeof(chunk) != 0;
  }

  // These two require has_room(). The first is for a record that is no earlier than the others.
  void append(timer_record record) noexcept { *vacancy++ = record; }
  void add(timer_record record) noexcept {
    sorted = false;
    earliest = (std::min)(earliest, record.due);
    append(record);
  }

  void link(chunk* empty) noexcept {
    seal();
    (tail != nullptr ? tail->next : head) = empty;
    tail = empty;
    recount();
    ++chunks;
  }

  // For before the chunks are read.
  void seal() const noexcept {
    if (tail != nullptr) tail->end_at(vacancy);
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
  void recount() noexcept { vacancy = tail != nullptr ? tail->storage.data() + tail->end : nullptr; }

  timer_record* vacancy = nullptr;
  time_key earliest = time_key::highest;  // the time of a record that is or was here; none here is earlier
  chunk* head = nullptr;
  chunk* tail = nullptr;
  std::uint32_t chunks = 0;
  bool sorted = false;
  bool split = false;  // its older records have gone ahead into its level's parts
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
