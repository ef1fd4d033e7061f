// The changes that an operator makes: retrying or dropping tasks and corrupt records, pausing a name,
// extending deadlines, and applying one change to many records.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/checks.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/model/attempts.hpp>
#include <knell/detail/records/model/deadline_record.hpp>
#include <knell/detail/records/topic/messages.hpp>
#include <knell/detail/records/topic/reads.hpp>
#include <knell/detail/records/topic/requests.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/state.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

enum class remedy { retry, drop };

// Drops a row only if it is still corrupt, and retries a row only if it has been repaired.
inline bool remedy_corrupt(topic_context& at, std::string_view key, remedy chosen) {
  for (;;) {
    request_try loaded(at, {&key, 1}, {.bears_corrupt = true});
    entry& found = loaded.entries.front();
    if (found.stored.version == row_version::none) return false;
    if (chosen == remedy::drop) {
      if (found.record) return false;
      const row* const target = &found.stored;
      topic_ref topic = loaded.topic();
      if (at.storage->erase(topic, {&target, 1}, if_locked::wait).front()) return true;
      continue;
    }
    if (!found.record) fail<store_error>(corruption(at.place, key, ": mend it or drop it"));
    if (!is_set_aside(found.stored, found.record)) return false;
    found.before.reset();
    if (loaded.write().empty()) return true;
  }
}

// Retries or drops the tasks that `is_meant` chooses, among those that the record is shown to owe. Only a
// parked task can be retried. Any can be dropped unless it is running, which it is only while the row
// `is_leased`. Returns how many.
inline std::size_t remedy_tasks(any_record& stored, remedy chosen,
                                const std::function<bool(const outbox&, const task&)>& is_meant,
                                const transition_context& here, bool is_leased = true) {
  any_record record = chosen == remedy::drop ? foreseen(stored, here) : stored;
  record.follow_rules(here);
  std::vector<task_id> meant;
  for (const task& each : record.owed().tasks) {
    const bool can_remedy =
        chosen == remedy::retry ? each.is == phase::parked : each.is != phase::running || !is_leased;
    if (can_remedy && is_meant(record.owed(), each)) meant.push_back(each.id);
  }
  for (const task_id& id : meant) {
    task* const owed = record.owed().find(id);
    if (owed == nullptr) continue;  // dropping a question has ended it
    if (chosen == remedy::retry) {
      unpark(*owed, here.now);
      record.common().note(deed::retried, *owed, here.now);
    } else {
      record.end_task(*owed, deed::dropped, here.now);
      record.abandon(id.on, here);
    }
  }
  if (!meant.empty()) stored = std::move(record);
  return meant.size();
}

inline bool is_leased(const row& stored, time_point now) noexcept {
  return stored.lease != lease_id::none && stored.wake_at > now;
}

inline bool remedy_one(topic_context& at, std::string_view key, std::string_view idempotency_key,
                       remedy chosen) {
  if (idempotency_key.empty()) return remedy_corrupt(at, key, chosen);
  return change_one(at, key, false, [&](entry& found, const transition_context& here) {
    const auto is_meant = [&](const outbox& all, const task& owed) {
      return all.idempotency_key(owed) == idempotency_key;
    };
    return remedy_tasks(found.loaded(), chosen, is_meant, here, is_leased(found.stored, here.now)) > 0;
  });
}

// Returns false if `edit` changed nothing.
inline bool edit_rules(topic_context& at, const std::function<void(rule_book&)>& edit) {
  const revised_book made = at.revise([&](rule_book& book) {
    if (book.rules().is_fenced()) fail<fenced_error>(at.place, book.custody);
    const std::uint32_t serial = book.serial;
    edit(book);
    return book.serial != serial;
  });
  return made.outcome == revised_book::outcome_kind::written;
}

// Throws unless a task of this topic can have the name. A retired one may still be owed.
inline void check_declared(const topic_id& place, const topic_rules& rules, std::string_view name) {
  check_text("an effect's name", name, max_name_size);
  std::set<std::string_view> names(rules.retired.begin(), rules.retired.end());
  for (const effect_spec& each : rules.effects) names.insert(name_of(each.on, each.name));
  if (place.kind == offer_record::kind) names.insert(name_of(trigger::pick));
  if (names.contains(name) || rules.is_paused(name)) return;
  std::string all;
  for (const std::string_view each : names) all.append(all.empty() ? "" : ", ").append(in_quotes(each));
  fail<std::invalid_argument>(about(place) + "it does not declare " + in_quotes(name) + "; it declares " +
                              (all.empty() ? "nothing" : all));
}

// Pauses a name, or resumes it. Returns false if it was so already.
inline bool set_paused(topic_context& at, std::string_view name, bool holds) {
  return edit_rules(at, [&](rule_book& book) {
    check_declared(at.place, book.rules(), name);
    const topic_rules rules = book.rules();
    const std::string given(name);
    book.set_paused(rules.latest_name(given), holds);
    if (!holds) book.end_throttling(rules.latest_name(given), at.now());
  });
}

using record_change = std::function<std::size_t(any_record&, const transition_context&)>;

// Applies `change` to the records of these rows in one commit, and returns the count that it gave for each.
// Each change is first tried on a copy, so that a record whose count is zero is not locked. Corrupt records
// are skipped.
inline std::vector<std::size_t> change_page(topic_context& at, const std::vector<row>& rows,
                                            const record_change& change,
                                            const std::function<bool(const row&)>& is_meant = nullptr) {
  const shared_rules rules = at.rules();
  const transition_context before{at.now(), *rules};
  std::vector<std::string_view> keys;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::optional<any_record> copy =
        !is_meant || is_meant(rows[i]) ? decode(at.place.kind, rows[i]) : std::nullopt;
    if (!copy || change(*copy, before) == 0) continue;
    keys.push_back(rows[i].key);
    places.push_back(i);
  }
  std::vector<std::size_t> counts(rows.size());
  change_many(at, keys, [&](std::size_t index, entry& each, const request_try& loaded) {
    counts[places[index]] = each.record ? change(*each.record, loaded.here()) : 0;
  });
  return counts;
}

inline std::size_t retry_parked(topic_context& at, std::string_view name) {
  check_size("an effect's name", name.size(), max_name_size);
  const auto is_meant = [name](const outbox& /*all*/, const task& owed) {
    return name.empty() || name == name_of(owed.id);
  };
  const auto retry = [&](any_record& record, const transition_context& here) {
    return remedy_tasks(record, remedy::retry, is_meant, here);
  };
  at.cache.seal();
  std::size_t total = 0;
  for_each_page(at, {selection::mark::parked}, [&](const std::vector<row>& rows) {
    for (const std::size_t count : change_page(at, rows, retry)) total += count;
    return true;
  });
  return total;
}

// Moves many deadlines to a later time, soonest first, since each must be reached before it passes.
//
// Threads: thread-safe; there is no state here.
struct extension {
  time_point until;
  time_point asked_at;
  std::function<bool(const row&)> is_meant = [](const row& /*any*/) { return true; };
  std::function<void(std::size_t)> on_progress = [](std::size_t /*moved*/) {};

  std::size_t moved = 0;
  std::vector<std::string> missed{};  // the keys whose deadlines have passed since `asked_at`

  // The timed lane has the records in nearly the order of their deadlines. A pass by key then finds those
  // that are in other lanes, or that the first pass has left out.
  void carry_out(topic_context& at) {
    at.cache.seal();
    const shared_rules rules = at.rules();
    const lane timed = timed_lane(rules->edition);
    walk(at, {timed, timed, round_down(asked_at), saturating_add(until, rules->grace)},
         [&](const std::vector<row>& rows) { return extend(at, rows); });
    for_each_page(at, {selection::mark::state, to_string(state::pending)},
                  [&](const std::vector<row>& rows) { return extend(at, rows), true; });
    if (const time_point ended_at = at.now(); ended_at > asked_at) find_missed(at, timed, ended_at);
  }

  // A worker may have expired a record that was missed. Of the expired, which may be millions, this reads
  // only those that owe something or have finished since, in the order in which a record passes through those
  // places.
  void find_missed(topic_context& at, lane timed, time_point ended_at) {
    const auto note = [&](const std::vector<row>& rows) {
      for (const row& one : rows) {
        const bool is_unpaid =
            one.state == to_string(state::pending) || one.state == to_string(state::expired);
        if (is_unpaid && one.due > asked_at && one.due <= ended_at && one.due < until && is_meant(one))
          missed.push_back(one.key);
      }
      return std::vector<std::size_t>(rows.size());
    };
    const auto note_all = [&](const selection& which) {
      for_each_page(at, which, [&](const std::vector<row>& rows) { return note(rows), true; });
    };
    const auto note_since = [&](lane in) { walk(at, {in, in, round_down(asked_at)}, note); };
    note_all({selection::mark::state, to_string(state::pending)});
    for (const lane in : {lane::prompt, timed, lane::leased}) note_since(in);
    using enum selection::mark;
    for (const selection::mark by : {wants_handler, wants_recovery, wants_resume, parked}) note_all({by});
    note_since(lane::finished);
    std::ranges::sort(missed);
    // NOLINTNEXTLINE(modernize-use-ranges): Clang 14 cannot compile libstdc++'s subrange.
    missed.erase(std::unique(missed.begin(), missed.end()), missed.end());
  }

  // `take` returns a count above zero for each row that it has written. Rows with the same wake-up can be
  // paged only by an offset, at quadratic cost, and all that have been moved have the same. So in a timed
  // lane, after a page of such rows whose deadline is still ahead, the rest are left out.
  static void walk(topic_context& at, stretch rest,
                   const std::function<std::vector<std::size_t>(const std::vector<row>&)>& take) {
    constexpr std::size_t page_size = 500;
    const auto read = [&](topic_ref& topic) {
      return at.storage->due(topic, {{&rest, 1}, page_size, std::size_t{4} << 20U}).front();
    };
    for (std::vector<row> rows; !(rows = at.ask(use::changing, read).result).empty();) {
      const std::vector<std::size_t> counts = take(rows);
      pass_page(rest, rows, [&](std::size_t index) { return counts[index] > 0; });
      if (rest.first >= lane::timed && rest.offset >= page_size && rows.back().due > at.now())
        rest = {rest.first, rest.last, saturating_add(rest.since, duration(std::chrono::microseconds(1))),
                rest.until};
    }
  }

  std::vector<std::size_t> extend(topic_context& at, const std::vector<row>& rows) {
    const auto move = [this](any_record& stored, const transition_context& here) {
      auto& order = stored.as<deadline_record>();
      return order.due < until && order.reschedule(until, std::nullopt, here) == verdict::won ? 1U : 0U;
    };
    std::vector<std::size_t> counts = change_page(at, rows, move, is_meant);
    moved += static_cast<std::size_t>(std::ranges::count(counts, 1U));
    on_progress(moved);
    return counts;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
