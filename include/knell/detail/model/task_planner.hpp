// Works out when a record next needs a worker, and which workers can help it. Everything here is pure.
//
// If a poller lacks the handler for a task that is due, the task is left out of the row's wake-up time, and
// the row is marked as wanting a handler instead. Leaving the row due would make that poller spin. Postponing
// it could starve the task, because the same poller might postpone it again each time, just before an
// instance that has the handler looked.
#pragma once

#include <algorithm>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/handler/handlers.hpp>
#include <knell/detail/model/attempts.hpp>
#include <knell/detail/model/outbox.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/state.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct wake_up {
  time_point at;
  want wants;
};

inline bool is_finished(const any_record& record) {
  return record.is_final() && record.owed().unseen.empty() && record.owed().tasks.empty();
}

// `poller` holds the handlers of the instance that has just processed the record. It is null if no poller has
// looked at the record since it changed.
inline wake_up next_wake_up(const any_record& record, time_point now, const handlers* poller = nullptr) {
  const time_point erase_at =
      record.owed().erase_at.value_or(is_finished(record) ? round_down(now) : time_point(never));
  wake_up next{(std::min)(record.next_lapse(), erase_at),
               record.wants_reminders() ? want::reminders : want::nothing};
  const auto consider = [&](time_point at, bool beyond_poller) {
    if (beyond_poller && is_due(at, now)) {
      next.wants = want::handler;
    } else {
      next.at = (std::min)(next.at, at);
    }
  };
  for (const event& happened : record.owed().unseen) {
    consider(happened.at, poller != nullptr && poller->effects().empty());
  }
  for (const task& owed : record.owed().tasks) {
    if (owed.is != phase::parked) consider(owed.ready_at, poller != nullptr && !poller->can_run(owed));
  }
  return next;
}

// Whether this instance has a handler or a reminder that the record is waiting for.
inline bool can_help(const any_record& record, const handlers& ours, time_point now) {
  return (!record.owed().unseen.empty() && !ours.effects().empty()) ||
         (record.wants_reminders() && ours.has(trigger::reminder)) ||
         std::ranges::any_of(record.owed().tasks,
                             [&](const task& owed) { return is_ready(owed, now) && ours.can_run(owed); });
}

// The retention period starts when the record is final and nothing is owed or parked. It is cancelled if
// something is owed again, and later starts afresh.
inline void update_retention(any_record& record, duration retention, time_point now) {
  outbox& owed = record.owed();
  if (!is_finished(record)) {
    owed.erase_at.reset();
  } else if (!owed.erase_at) {
    owed.erase_at = stored_after(now, retention);
  }
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
