// Applies requests to records. A request loads the record, makes a pure transition, writes it by
// compare-and-set, and starts again if it loses a race.
//
// A request never changes the lease or the wake-up time of a leased row. The worker that holds the lease
// finds that the version has changed, and merges.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/model/task_planner.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/topic/topic_context.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/util/entropy.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/worker/worker_reports.hpp>
#include <knell/state.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// The row and the record that a request finds under a key. `record` is empty if the key does not exist. To
// open the key, the request sets the record and the row's payload.
struct entry {
  row stored;
  std::optional<any_record> record;
  bool adds_work = true;  // a request clears this if its change need not wake a driver
};

using change_function = std::function<void(std::size_t index, entry&, const transition_context&)>;

inline entry read_entry(const topic_context& at, std::string_view key, std::optional<row> stored) {
  entry found{};
  if (!stored) {
    found.stored.key = key;
    return found;
  }
  found.record = decode(at.place.kind, *stored);
  if (!found.record) fail<store_error>(corruption(at.place, key));
  found.stored = std::move(*stored);
  return found;
}

// Updates `stored` from a changed record. Returns when the record next needs a worker.
//
// This never starts a record's retention period, which only a worker does. A request may come from a tool
// that does not know the configured retention.
inline time_point refile(any_record& record, row& stored, time_point now) {
  if (!is_finished(record)) record.owed().erase_at.reset();
  encode(record, stored.payload, stored);
  const wake_up next = next_wake_up(record, now);
  stored.wants = next.wants;
  if (stored.lease == lease_id::none) stored.wake_at = next.at;
  return next.at;
}

inline void note_expiry(topic_context& at, std::string_view key, const any_record& before,
                        const any_record& after, time_point now) {
  at.counters.count_expiry(before, after, now);
  if (after.lapses() > before.lapses() && before.owed().has(trigger::offered)) {
    at.port.errors.report(untold_offer(at.place, key));
  }
}

// With `keys_are_new`, a try skips the load. If a key does exist, the store refuses its write.
enum class assume { nothing, keys_are_new };

// Tries once, in one commit, to change each key whose index is in `which`. Returns the indexes to try again:
// those that lost a race, and those that repeat a key which this commit writes.
inline std::vector<std::size_t> try_changes(topic_context& at, std::span<const std::string_view> keys,
                                            const std::vector<std::size_t>& which, intent purpose,
                                            assume guess, const change_function& change) {
  struct draft {
    std::size_t index;
    row stored;
    std::optional<any_record> before;
    any_record after;
    time_point wake;
  };
  std::vector<std::string_view> asked;
  asked.reserve(which.size());
  for (const std::size_t index : which) asked.push_back(keys[index]);
  snapshot loaded = guess == assume::nothing
                        ? at.storage.load(at.place, asked, purpose)
                        : snapshot{std::vector<std::optional<row>>(asked.size()), at.now()};
  const transition_context here{at.now(loaded), at.declared.effects()};

  std::vector<draft> drafts;
  std::vector<std::size_t> repeats;
  std::unordered_set<std::string_view> drafted;
  for (std::size_t i = 0; i < which.size(); ++i) {
    if (drafted.contains(asked[i])) {
      repeats.push_back(which[i]);
      continue;
    }
    entry found = read_entry(at, asked[i], std::move(loaded.rows[i]));
    std::optional<any_record> before = found.record;
    change(which[i], found, here);
    if (!found.record || (found.record == before && !found.stored.has_new_payload)) continue;
    const time_point wake = refile(*found.record, found.stored, here.now);
    drafts.push_back({which[i], std::move(found.stored), std::move(before), std::move(*found.record),
                      found.adds_work ? wake : time_point(never)});
    if (i + 1 < which.size()) drafted.insert(asked[i]);
  }
  if (drafts.empty()) return {};

  std::vector<const row*> rows;
  rows.reserve(drafts.size());
  for (const draft& each : drafts) rows.push_back(&each.stored);
  const std::vector<row_version> versions = at.storage.write(at.place, rows, if_locked::wait);

  std::vector<std::size_t> again;
  for (std::size_t i = 0; i < drafts.size(); ++i) {
    const draft& each = drafts[i];
    if (versions[i] == row_version::none) {
      again.push_back(each.index);
      continue;
    }
    if (each.before) note_expiry(at, each.stored.key, *each.before, each.after, here.now);
    at.announce(each.wake, here.now);
    if (!at.storage.in_transaction()) at.waits.tell(each.stored.key, each.stored.state);
  }
  again.insert(again.end(), repeats.begin(), repeats.end());
  return again;
}

// Calls `change` for each key, and again whenever that key's write loses a race. The result of the last call
// for each key is stored.
inline void apply_changes(topic_context& at, std::span<const std::string_view> keys, intent purpose,
                          const change_function& change, assume guess = assume::nothing) {
  for (const std::string_view key : keys) check_text("the key", key);
  at.declared.seal();
  std::vector<std::size_t> which(keys.size());
  std::iota(which.begin(), which.end(), std::size_t{0});
  while (!which.empty())
    which = try_changes(at, keys, which, purpose, std::exchange(guess, assume::nothing), change);
}

// Changes an existing record. Returns the result of the last call to `change`, or `absent` if the key does
// not exist.
template <class Answer>
Answer apply_change(topic_context& at, std::string_view key, Answer absent,
                    const std::invocable<any_record&, entry&, const transition_context&> auto& change) {
  Answer answer = absent;
  apply_changes(at, {&key, 1}, intent::write,
                [&](std::size_t /*index*/, entry& found, const transition_context& here) {
                  answer = found.record ? change(*found.record, found, here) : absent;
                });
  return answer;
}

inline verdict apply_request(topic_context& at, std::string_view key,
                             const std::function<verdict(any_record&, const transition_context&)>& request) {
  const auto change = [&](any_record& record, entry& /*found*/, const transition_context& here) {
    return request(record, here);
  };
  return at.counters.count(apply_change(at, key, verdict::unknown, change));
}

// Removes an effect's task inside the user's transaction. The record is locked from the load until that
// transaction ends, so only one attempt can find the task. The worker that ran the attempt then finds that
// the version has changed, and that no task is left for its result.
inline bool complete_effect(topic_context& at, std::string_view topic, std::string_view key,
                            std::string_view idempotency_key) {
  require(topic == at.place.topic, "complete() was given an effect of the topic " + in_quotes(topic) +
                                       ", not " + in_quotes(at.place.topic));
  check_text("the effect's idempotency key", idempotency_key);
  if (!at.storage.borrowed()) {
    fail<std::logic_error>(
        "knell: complete() needs a store that can join your transaction; call it on in(), with an SQL store "
        "that "
        "has borrowed your connection");
  }
  if (!at.storage.in_transaction())
    fail<std::logic_error>("knell: complete() was called outside a transaction; begin one first");
  return apply_change(at, key, false,
                      [&](any_record& record, entry& found, const transition_context& /*here*/) {
                        const task* const owed = record.owed().find_by_idempotency_key(idempotency_key);
                        if (owed == nullptr || is_question(owed->id.on)) return false;
                        record.owed().remove(task_id(owed->id));
                        found.adds_work = false;
                        return true;
                      });
}

// Opens each key that is new, with the record that `make(index, id, here)` returns.
inline std::vector<verdict> apply_opens(
    topic_context& at, std::span<const std::string_view> keys, std::span<const std::string_view> payloads,
    const std::function<any_record(std::size_t, incarnation, const transition_context&)>& make) {
  for (const std::string_view payload : payloads) check_payload(payload);
  const incarnation first{random_word(), random_bits()};
  std::vector<verdict> answers(keys.size(), verdict::unknown);
  const auto open = [&](std::size_t index, entry& found, const transition_context& here) {
    if (found.record) {
      answers[index] = found.stored.payload == payloads[index] ? verdict::duplicate : verdict::conflict;
      return;
    }
    found.stored.payload = payloads[index];
    found.record = make(index, incarnation{first.high, first.low + index}, here);
    answers[index] = verdict::won;
  };
  apply_changes(at, keys, intent::write, open, at.storage.remote() ? assume::keys_are_new : assume::nothing);
  for (verdict& answer : answers) answer = at.counters.count(answer);
  return answers;
}

// Reads records, after first recording the expiry of any that are overdue.
inline std::vector<entry> read_entries(topic_context& at, std::span<const std::string_view> keys) {
  std::vector<entry> entries(keys.size());
  apply_changes(at, keys, intent::read, [&](std::size_t index, entry& found, const transition_context& here) {
    if (found.record) {
      found.record->lapse(here);
      found.stored.state = found.record->visit([](const auto& own) { return to_string(own.state); });
    }
    entries[index] = found;
  });
  return entries;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
