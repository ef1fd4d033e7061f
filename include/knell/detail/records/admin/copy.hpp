// Moves a topic to another store. Its rules and rows are copied byte for byte, so every owed effect keeps its
// idempotency key.
//
// The target is marked as arriving. The source is then leaving until its workers have finished, and after
// that has moved. Last, the rows are copied and verified, and the target is opened.
//
// Invariant: at most one of the two stores takes writes, whenever the copy is cut short. Both hold the copy's
// id, by which a second run finishes it.
// Threads: one owner.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <knell/detail/base/entropy.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/format/rate_log.hpp>
#include <knell/detail/records/format/refusal_note.hpp>
#include <knell/detail/records/model/rule_book.hpp>
#include <knell/detail/records/topic/messages.hpp>
#include <knell/detail/records/topic/reads.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/types/bytes.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// One store's side of a copy: its fence, which is in the topic's row, and a digest of its records.
//
// Threads: one owner.
//
// The rows' hashes are added together, so that the digest does not depend on the order in which a store lists
// its keys.
struct digest {
  std::size_t count = 0;
  std::uint64_t contents = 0;

  void add(const row& stored) {
    ++count;
    contents += hash_of(stored.key, stored.lease, stored.in, stored.wake_at, stored.state, stored.due,
                        stored.parked, stored.wants, stored.payload, stored.body);
  }

  friend bool operator==(const digest&, const digest&) = default;
};

class copy_side {
 public:
  explicit copy_side(topic_context& of) : at(of) { reload(); }

  topic_context& at;
  rule_book book;
  topic_revision revision = topic_revision::none;

  [[nodiscard]] bool is(custody where, std::int64_t copy_id) const noexcept {
    return book.custody == where && book.copy_id == copy_id;
  }

  void reload() {
    const topic_row stored = at.load_topic();
    book = at.cache.book_in(stored);
    revision = stored.revision;
  }

  [[noreturn]] void refuse(const std::string& cause) const { fail<copy_refused>(about(at.place) + cause); }

  // Stores the fence, and with it `rules` if they are given. An instance may register meanwhile, but if the
  // fence itself has changed, another copy is at work.
  void set(custody where, std::int64_t copy_id, const rule_book* rules = nullptr) {
    const revised_book made = at.revise([&](rule_book& next) {
      if (!is(next.custody, next.copy_id)) refuse("another copy, or its undoing, is under way");
      if (rules != nullptr) next = *rules;
      if (where == custody::moved && book.custody != where) next.begin_outage(at.now());
      next.custody = where;
      next.copy_id = copy_id;
      return true;
    });
    book = made.book;
    revision = made.revision;
  }

  // A write through this is refused if the topic's row has changed.
  void change(const std::function<void(topic_ref&)>& write) const {
    topic_ref topic{at.place, revision};
    write(topic);
    if (topic.revision != revision) refuse("another copy, or its undoing, is under way");
  }

  [[nodiscard]] std::size_t count() const {
    topic_ref topic{at.place};
    return at.storage->count(topic, {selection::mark::any});
  }

  // It misses a row whose state is damaged.
  digest walk(const std::function<void(std::vector<row>&, std::size_t)>& take) {
    digest seen;
    std::vector<std::string> states = state_names(at.place.kind);
    states.emplace_back(refusal_note::state);
    if (!book.limits.empty() || book.custody == custody::arriving) states.emplace_back(rate_log::state);
    for (const std::string& state : states) {
      for_each_page(
          at, {selection::mark::state, state},
          [&](std::vector<row>& rows) {
            for (const row& each : rows) seen.add(each);
            take(rows, seen.count);
            return true;
          },
          use::copying);
    }
    return seen;
  }
};

class topic_copier {
 public:
  topic_copier(topic_context& from, std::function<void(const copy_progress&)> on_progress)
      : source_(from), on_progress_(std::move(on_progress)) {}

  // How long the source's workers have to finish. It is longer than a dead one's lease lasts by default.
  duration patience = std::chrono::minutes(2);

  // Writes nothing. Throws copy_refused if the copy would be unsafe.
  copy_result plan(store& target) {
    topic_context there(target, source_.at.place);
    const copy_side to(there);
    source_.reload();
    total_ = source_.count();
    if (is_finished(to)) return of_records({total_, 0});
    check_pair(to);
    const digest seen = read_source(stage::reading, nullptr);
    if (total_ == source_.count()) check_whole(seen);
    return of_records({total_, total_ - (is_resumed(to) ? (std::min)(to.count(), total_) : 0)});
  }

  copy_result carry_out(store& target) {
    topic_context there(target, source_.at.place);
    copy_side to(there);
    source_.reload();
    if (is_finished(to)) return of_records({source_.count(), 0});
    check_pair(to);
    // A transaction that would hold the fence up is waited for while requests are still served.
    if (source_.book.custody == custody::here)
      source_.at.storage->await_writers(source_.at.place, fence_stage::before);
    if (!is_resumed(to)) reserve(to);
    const std::int64_t id = to.book.copy_id;
    copy_result result;
    bool is_fenced = false;
    const std::exception_ptr error = attempt([&] {
      fence(id);
      is_fenced = true;
      result = of_records(copy_rows(to));
      to.set(custody::here, id, &source_.book);
    });
    // After a store's error, a second run can finish the copy. After anything else it could not.
    if (error && (!is_fenced || caught<copy_refused>(error))) attempt([&] { give_up(to, id); });
    if (error) rethrow_with_advice(error);
    return result;
  }

 private:
  using stage = copy_progress::stage;

  void report(stage now, std::size_t done) const {
    if (on_progress_) on_progress_({now, done, total_});
  }

  // Leaves the logs of rates out of the counts.
  [[nodiscard]] copy_result of_records(copy_result rows) const {
    if (source_.book.limits.empty()) return rows;
    topic_ref topic{source_.at.place};
    const std::size_t logs =
        source_.at.storage->count(topic, {selection::mark::state, std::string(rate_log::state)});
    const std::size_t records = rows.records - (std::min)(logs, rows.records);
    return {records, (std::min)(rows.copied, records)};
  }

  [[nodiscard]] bool is_finished(const copy_side& to) const {
    return source_.book.custody == custody::moved && to.is(custody::here, source_.book.copy_id);
  }

  [[nodiscard]] bool is_resumed(const copy_side& to) const {
    return source_.book.custody != custody::here && to.is(custody::arriving, source_.book.copy_id);
  }

  // A revision is random, so two stores have the same one only if they are one store, or a clone of it.
  void check_pair(const copy_side& to) const {
    if (to.revision == source_.revision)
      source_.refuse(to.revision == topic_revision::none
                         ? "the source has no such topic"
                         : "the target is the source itself, or a clone of it");
    if (source_.book.custody == custody::arriving) fail<fenced_error>(source_.at.place, custody::arriving);
    if (source_.book.custody != custody::here && !is_resumed(to))
      source_.refuse("the source has been copied to another store; finish that copy, or undo it");
    if (to.book.custody != custody::arriving && to.count() > 0) refuse_used_target();
  }

  [[noreturn]] void refuse_used_target() const {
    source_.refuse("the target has records of this topic; copy into a store that has none");
  }

  // The rows of an earlier copy that never arrived have served nobody, and are erased.
  void reserve(copy_side& to) {
    const rule_book before = to.book;
    to.set(custody::arriving, random_id());
    if (before.custody != custody::arriving) {
      const std::exception_ptr error = attempt([&] {
        to.at.storage->await_writers(to.at.place, fence_stage::after);
        if (to.count() > 0) refuse_used_target();
      });
      if (!error) return;
      to.set(before.custody, before.copy_id);
      std::rethrow_exception(error);
    }
    to.walk([&](std::vector<row>& rows, std::size_t /*done*/) {
      if (!rows.empty())
        to.change([&](topic_ref& topic) { to.at.storage->erase(topic, pointers_to(rows), if_locked::wait); });
    });
  }

  [[noreturn]] void rethrow_with_advice(const std::exception_ptr& error) {
    const std::optional<store_error> known = caught<store_error>(error);
    attempt([this] { source_.reload(); });
    if (!known || source_.book.custody == custody::here) std::rethrow_exception(error);
    fail<store_error>(
        known->fault(),
        std::string(known->what()) +
            "; the source is fenced, and serves no requests: run the copy again to finish it, or "
            "`knell copy --undo` to make the source serve again, with --force if the target cannot be "
            "reached");
  }

  void fence(std::int64_t id) {
    if (source_.book.custody == custody::here) source_.set(custody::leaving, id);
    if (source_.book.custody == custody::leaving) {
      // On SQLite, a refusal that was rolled back just before may still be on its way to the store.
      if (source_.at.storage.capabilities().has_one_writer)
        std::this_thread::sleep_for(10 * provisional_refusals::longest_pause);
      await_workers();
      source_.set(custody::moved, id);
    }
    source_.at.storage->await_writers(source_.at.place, fence_stage::after);
    total_ = source_.count();
  }

  void await_workers() {
    for (const time_limit limit(patience);; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      report(stage::fencing, 0);
      const stretch leased{lane::leased, lane::leased,
                           round_down(source_.at.now()) + std::chrono::microseconds(1)};
      topic_ref topic{source_.at.place};
      const auto held = source_.at.storage->due(topic, {{&leased, 1}, 1, no_limit}).front();
      if (held.empty()) return;
      if (limit.reached())
        fail<copy_refused>(about(source_.at.place, held.front().key) +
                           "a worker still holds it; stop that instance, or wait for its handler to end");
    }
  }

  // The target is written first, so that a run which is about to open it fails.
  void give_up(copy_side& to, std::int64_t id) {
    to.reload();
    source_.reload();
    if (!to.is(custody::arriving, id) || source_.book.copy_id != id) return;
    to.set(custody::arriving, id);
    source_.set(custody::here, 0);
  }

  copy_result copy_rows(copy_side& to) {
    copy_result result;
    const digest copied = read_source(stage::copying, [&](std::vector<row>& rows) {
      for (row& each : rows) each.version = row_version::none;
      to.change([&](topic_ref& topic) {
        for (const row_version each : to.at.storage->write(topic, pointers_to(rows), if_locked::wait))
          result.copied += each != row_version::none ? 1 : 0;
      });
    });
    check_whole(copied);
    const auto verify = [&](copy_side& side, stage now) {
      const digest found =
          side.walk([&](std::vector<row>& /*rows*/, std::size_t done) { report(now, done); });
      if (found != copied || side.count() != copied.count)
        source_.refuse("the two stores differ after the copy; something other than knell writes to one");
    };
    verify(source_, stage::verifying_source);
    verify(to, stage::verifying_target);
    const std::int64_t id = source_.book.copy_id;
    source_.reload();
    if (!source_.is(custody::moved, id)) source_.refuse("the source's fence was lifted during the copy");
    result.records = copied.count;
    return result;
  }

  digest read_source(stage now, const std::function<void(std::vector<row>&)>& take) {
    return source_.walk([&](std::vector<row>& rows, std::size_t done) {
      for (const row& each : rows) {
        if (!decode(source_.at.place.kind, each) && !refusal_note::in(each) && each.state != rate_log::state)
          fail<copy_refused>(about(source_.at.place, each.key) +
                             "its stored record is corrupt; mend it or drop it first");
      }
      if (take && !rows.empty()) take(rows);
      report(now, done);
    });
  }

  void check_whole(const digest& seen) const {
    if (seen.count < total_)
      source_.refuse(std::to_string(total_ - seen.count) +
                     " of its records are corrupt, and have no valid state; mend them or drop them first");
  }

  copy_side source_;
  std::function<void(const copy_progress&)> on_progress_;
  std::size_t total_ = 0;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
