// Stores the note of a refusal (see refusal_note.hpp), and folds it into its record.
//
// Nothing here asks a borrowed connection whether its transaction has ended, because the user may have closed
// it. The record stays locked until that transaction ends, so a write that does not wait for locks tells.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/records/format/refusal_note.hpp>
#include <knell/detail/records/model/deadline_record.hpp>
#include <knell/detail/records/topic/provisional_refusals.hpp>
#include <knell/detail/records/topic/request_try.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

inline constexpr std::chrono::minutes longest_transaction(10);

enum class folding {
  done,
  locked,  // the transaction is still open, or the write lost a race
  unseen,  // the record is corrupt, or may belong to a transaction that is still open
};

inline folding fold_refusal(topic_context& at, const refusal_note& note, const std::string& payload) {
  const std::string_view key = note.key;
  request_try loaded(at, {&key, 1}, {.purpose = intent::probe, .bears_corrupt = true, .is_quiet = true});
  entry& found = loaded.entries.front();
  if (found.record) {
    auto& order = found.as<deadline_record>();
    if (order.has_answered(note.seen.refused.back().event_id)) return folding::done;
    // Otherwise the record is written as it is, which shows that the transaction has ended.
    if ((order.owed.id != note.seen.owed.id && !note.was_finished) || !note.apply(order, loaded.here()))
      found.before.reset();
  } else if (found.is_corrupt()) {
    return folding::unseen;
  } else if (note.was_finished) {
    found.record = note.seen;
    found.stored.payload = payload;
  } else {
    return time_until(loaded.here().now, note.written_at) < longest_transaction ? folding::unseen
                                                                                : folding::done;
  }
  return loaded.write(if_locked::give_up).empty() ? folding::done : folding::locked;
}

// Folds a stored note and erases it, or makes it wait if its record cannot be seen. Returns false if the note
// is as it was.
inline bool settle_note(topic_context& at, row stored, const refusal_note& note) {
  const folding result = fold_refusal(at, note, stored.payload);
  if (result == folding::locked) return false;
  const row* const one = &stored;
  if (result == folding::done)
    return at
        .ask(use::changing,
             [&](topic_ref& topic) { return at.storage->erase(topic, {&one, 1}, if_locked::give_up); })
        .result.front();
  const time_point now = at.now();
  stored.in = timed_lane(at.rules()->edition);
  stored.wake_at = stored_after(now, std::clamp<duration>(time_until(now, note.written_at),
                                                          std::chrono::seconds(1), std::chrono::minutes(1)));
  return at.ask(use::changing, [&](topic_ref& topic) {
             return at.storage->write(topic, {&one, 1}, if_locked::give_up);
           }).result.front() != row_version::none;
}

// Returns the new row's version, or `none` if a lock is in the way or the note is there already. It registers
// nothing, because the user's transaction may hold the topic's row. Throws if the topic has moved.
inline row_version write_note(topic_context& at, const row& note) {
  const shared_rules known = at.cache.cached(use::looking);
  const row* const one = &note;
  for (topic_ref topic{at.place, known ? known->revision : topic_revision::none};;) {
    if (const topic_revision tried = topic.revision; tried != topic_revision::none) {
      const row_version version = at.storage->write(topic, {&one, 1}, if_locked::give_up).front();
      if (topic.revision == tried) return version;
    }
    const topic_row stored = at.storage->load_topic(at.place, intent::peek);
    if (const custody where = at.cache.book_in(stored).custody; where > custody::leaving)
      fail<fenced_error>(at.place, where);
    if (stored.revision == topic_revision::none) return row_version::none;
    topic.revision = stored.revision;
  }
}

// Stores the notes that are in memory, and folds them if it can. A transaction of the user's may be rolled
// back, so a note that is written in one stays in memory too, for as long as a transaction lasts.
inline void store_refusals(topic_context& at) {
  const std::scoped_lock lock(at.refusals.storing);
  for (row& each : at.refusals.copy()) {
    const std::string_view key = each.key;
    each.version = write_note(at, each);
    if (at.storage.in_transaction()) {
      if (time_until(at.now(), each.wake_at) >= longest_transaction) at.refusals.remove(key);
      continue;
    }
    topic_ref any{at.place};
    if (each.version == row_version::none) {
      const std::optional<row> earlier = at.storage.load(any, {&key, 1}, intent::watch).rows.front();
      if (!earlier) return;
      each.version = earlier->version;
    }
    at.refusals.remove(key);
    at.announce(each.wake_at, each.wake_at);
    if (const std::optional<refusal_note> note = refusal_note::in(each)) settle_note(at, each, *note);
  }
}

// Makes a refusal outlast the user's transaction, which is open on `at`. `home` lives as long as the ledger.
inline void keep_refusal(topic_context& at, topic_context& home, row note) {
  std::shared_ptr<store> aside;
  at.port.errors.report(attempt([&] { aside = at.refusals.aside_of(at.home(), at.storage.borrowed()); }));
  std::exception_ptr error;
  if (aside && !aside->capabilities().has_one_writer) {
    topic_context beside(home, *aside);
    bool is_stored = false;
    error = attempt([&] { is_stored = write_note(beside, note) != row_version::none; });
    if (is_stored) return;
    if (const auto known = error ? caught<store_error>(error) : std::nullopt;
        known && known->fault() == store_fault::busy)
      error = nullptr;
  }
  // A copy could fence the topic between the end of the transaction and the write of the note.
  if (const custody where = at.rules()->custody; where != custody::here) fail<fenced_error>(at.place, where);
  const auto store_all = [aside, &home] {
    topic_context beside(home, *aside);
    store_refusals(beside);
  };
  at.refusals.add(std::move(note), aside ? std::function<void()>(store_all) : nullptr);
  if (error) std::rethrow_exception(error);
}

// Every request and poll starts with this. On SQLite, one transaction of the user's may follow another too
// closely for the thread to get the lock, so each takes the notes along.
inline void store_refusals_first(topic_context& at, intent purpose = intent::write) {
  if (at.refusals.empty() || at.has_home_aside()) return;
  if (!at.storage.in_transaction()) {
    if (const std::exception_ptr error = attempt([&] { store_refusals(at); })) at.cache.add_news(error);
  } else if (purpose == intent::write) {
    store_refusals(at);  // an error may have ended the transaction, so it is thrown
  }
}

// The last try, when the ledger is destroyed, or a view that has outlived it.
inline void store_refusals_at_last(topic_context& at) noexcept {
  at.refusals.close();
  if (at.refusals.empty()) return;
  at.port.errors.report(attempt([&] {
    const std::shared_ptr<store> aside = at.refusals.aside_of(at.home(), nullptr);
    if (!aside) return;
    topic_context beside(at, *aside);
    store_refusals(beside);
    retry_until([&] { return at.refusals.empty(); }, std::chrono::seconds(5),
                provisional_refusals::longest_pause, [&] { store_refusals(beside); });
  }));
  attempt([&] {
    for (const row& each : at.refusals.copy()) {
      const std::optional<refusal_note> note = refusal_note::in(each);
      if (!note) continue;
      at.port.errors.report(failure(
          about(at.place, note->key) + "the payment " + in_quotes(note->seen.refused.back().event_id) +
          " was refused in a transaction; if that was rolled back, nothing refunds it"));
      at.refusals.remove(each.key);
    }
  });
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
