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
  std::optional<any_record> before{};  // the record as it was loaded
  bool adds_work = true;               // a request clears this if its change need not wake a driver

  // These two need the record to exist.
  any_record& loaded() { return record.value(); }  // NOLINT(bugprone-unchecked-optional-access)

  template <class Record>
  Record& as() {
    return loaded().as<Record>();
  }

  [[nodiscard]] bool is_changed() const { return record && (record != before || stored.has_new_payload); }
};

inline entry read_entry(const topic_context& at, std::string_view key, std::optional<row> stored) {
  entry found{};
  if (!stored) {
    found.stored.key = key;
    return found;
  }
  found.record = decode(at.place.kind, *stored);
  if (!found.record) fail<store_error>(corruption(at.place, key));
  found.stored = std::move(*stored);
  found.before = found.record;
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

// One try of a request. The constructor loads the entries, the caller applies a transition to each, and
// write() stores those that have changed, in one commit.
class request_try {
 public:
  request_try(topic_context& at, std::span<const std::string_view> keys, intent purpose,
              assume guess = assume::nothing)
      : at_(at) {
    for (const std::string_view key : keys) check_text("the key", key);
    at.declared.seal();
    snapshot loaded = guess == assume::nothing
                          ? at.storage.load(at.place, keys, purpose)
                          : snapshot{std::vector<std::optional<row>>(keys.size()), at.now()};
    here = {at.now(loaded), at.declared.effects()};
    entries.reserve(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i)
      entries.push_back(read_entry(at, keys[i], std::move(loaded.rows[i])));
  }

  std::vector<entry> entries;
  transition_context here;

  // Returns the indexes of the entries that lost a race.
  std::vector<std::size_t> write() {
    std::vector<std::size_t> changed;
    std::vector<const row*> rows;
    std::vector<time_point> wakes;
    for (std::size_t i = 0; i < entries.size(); ++i) {
      entry& each = entries[i];
      if (!each.record || !each.is_changed()) continue;
      changed.push_back(i);
      rows.push_back(&each.stored);
      wakes.push_back(refile(*each.record, each.stored, here.now));
    }
    if (rows.empty()) return {};

    const std::vector<row_version> versions = at_.storage.write(at_.place, rows, if_locked::wait);
    std::vector<std::size_t> lost;
    for (std::size_t i = 0; i < changed.size(); ++i)
      versions[i] == row_version::none ? lost.push_back(changed[i]) : tell_of(entries[changed[i]], wakes[i]);
    return lost;
  }

 private:
  void tell_of(const entry& written, time_point wake) {
    const row& stored = written.stored;
    if (written.before && written.record)
      note_expiry(at_, stored.key, *written.before, *written.record, here.now);
    if (written.adds_work) at_.announce(wake, here.now);
    if (!at_.storage.in_transaction()) at_.waits.tell(stored.key, stored.state);
  }

  topic_context& at_;
};

// Changes an existing record. Returns the answer of the transition that was stored, or `absent` if the key
// does not exist.
template <class Answer>
Answer change_one(topic_context& at, std::string_view key, Answer absent,
                  const std::invocable<entry&, const transition_context&> auto& transition) {
  for (;;) {
    request_try loaded(at, {&key, 1}, intent::write);
    if (!loaded.entries.front().record) return absent;
    const Answer answer = transition(loaded.entries.front(), loaded.here);
    if (loaded.write().empty()) return answer;
  }
}

inline verdict decide(topic_context& at, std::string_view key,
                      const std::function<verdict(entry&, const transition_context&)>& transition) {
  return at.counters.count(change_one(at, key, verdict::unknown, transition));
}

// Applies `transition` to the entry of each key, and again whenever that key's write loses a race. A key that
// is listed twice gets its second transition after the first has been stored.
inline void change_many(topic_context& at, std::span<const std::string_view> keys, intent purpose,
                        const std::function<void(std::size_t, entry&, const transition_context&)>& transition,
                        assume guess = assume::nothing) {
  std::vector<std::size_t> left(keys.size());
  std::iota(left.begin(), left.end(), std::size_t{0});
  while (!left.empty()) {
    std::vector<std::string_view> asked;
    asked.reserve(left.size());
    for (const std::size_t index : left) asked.push_back(keys[index]);
    request_try loaded(at, asked, purpose, std::exchange(guess, assume::nothing));

    std::vector<std::size_t> repeats;
    std::unordered_set<std::string_view> changed;
    for (std::size_t i = 0; i < left.size(); ++i) {
      if (changed.contains(asked[i])) {
        repeats.push_back(left[i]);
        continue;
      }
      transition(left[i], loaded.entries[i], loaded.here);
      if (i + 1 < left.size() && loaded.entries[i].is_changed()) changed.insert(asked[i]);
    }

    std::vector<std::size_t> again = loaded.write();
    for (std::size_t& each : again) each = left[each];
    again.insert(again.end(), repeats.begin(), repeats.end());
    left = std::move(again);
  }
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
  return change_one(at, key, false, [&](entry& found, const transition_context& /*here*/) {
    any_record& record = found.loaded();
    const task* const owed = record.owed().find_by_idempotency_key(idempotency_key);
    if (owed == nullptr || is_question(owed->id.on)) return false;
    record.owed().remove(task_id(owed->id));
    found.adds_work = false;
    return true;
  });
}

// Opens each key that is new, with the record that `make(index, id, here)` returns.
inline std::vector<verdict> open_keys(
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
  change_many(at, keys, intent::write, open, at.storage.remote() ? assume::keys_are_new : assume::nothing);
  for (verdict& answer : answers) answer = at.counters.count(answer);
  return answers;
}

// Reads records, after first recording the expiry of any that are overdue.
inline std::vector<entry> read_entries(topic_context& at, std::span<const std::string_view> keys) {
  std::vector<entry> entries(keys.size());
  change_many(at, keys, intent::read, [&](std::size_t index, entry& found, const transition_context& here) {
    if (found.record) {
      found.record->lapse(here);
      found.stored.state = found.record->visit([](const auto& own) { return to_string(own.state); });
    }
    entries[index] = found;
  });
  return entries;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
