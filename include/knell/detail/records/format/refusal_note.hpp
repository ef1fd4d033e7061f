// A payment that was refused inside a transaction of the user's. Code that hears of a refusal tends to return
// at once, which rolls that transaction back, and the refund would go with it. So the refusal is also stored
// as a note, which is a row of its own, until a worker has made sure that the record has it.
//
// Everything here is pure. The note's row is part of the stored format.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/model/deadline_record.hpp>
#include <knell/detail/records/types/bytes.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct refusal_note {
  static constexpr std::string_view state = "refusal";  // of its row

  std::string key;
  deadline_record seen;       // as the transaction wrote it; its last refusal is the one that is meant
  bool was_finished = false;  // so the record had been committed, and if it is gone it has been erased
  time_point written_at;

  static void fields(auto& archive, auto& self) {
    archive(self.key, self.seen.due, self.seen, self.was_finished, self.written_at);
  }

  // `id` must be random. `payload` is the record's.
  [[nodiscard]] row to_row(incarnation id, std::string payload) const {
    row made{.key = "refusal " + to_hex(to_bytes(id)),
             .in = lane::prompt,
             .wake_at = written_at,
             .state = std::string(state),
             .payload = std::move(payload)};
    made.body = to_bytes_after(body_start, *this, to_string(seen.state));
    made.body += checksum(made, made.payload, made.body);
    return made;
  }

  // Returns nothing if the row is not a note, or is corrupt.
  static std::optional<refusal_note> in(const row& stored) {
    refusal_note note;
    std::string name;
    if (stored.state != state || !read_checked(stored, note, name) || note.seen.refused.empty())
      return std::nullopt;
    for (const knell::state each : deadline_record::states) {
      if (to_string(each) == name) note.seen.state = each;
    }
    return note;
  }

  // Adds the refusal to a record that lacks it. Returns false if it is no longer one, because it rested on
  // what else that transaction did. A payment that was late stays so if the deadline has been moved since.
  bool apply(deadline_record& order, const transition_context& here) const {
    const refusal& payment = seen.refused.back();
    deadline_record judged = order;
    const verdict answer = judged.settle(payment.event_id, payment.happened_at, here);
    if (answer == verdict::conflict || (answer == verdict::late && payment.late)) {
      order = std::move(judged);
      return true;
    }
    if (!payment.late || order.arming < seen.arming || (order.arming == seen.arming && order.due != seen.due))
      return false;
    order.refuse(payment, here.now);
    return true;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
