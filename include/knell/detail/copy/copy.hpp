// Copies a topic's rules and rows to another store, byte for byte, so that every owed effect keeps its
// idempotency key.
//
// Invariant: the copier writes only a decoy to the source, and only the rules and new keys to the target. An
// interrupted copy can therefore be finished by running it again. Threads: not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/detail/copy/decoy.hpp>
#include <knell/detail/format/bytes.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/topic/messages.hpp>
#include <knell/detail/topic/reads.hpp>
#include <knell/detail/topic/topic_context.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class topic_copier {
 public:
  topic_copier(topic_context& from, std::function<void(const copy_progress&)> on_progress)
      : from_(from), on_progress_(std::move(on_progress)) {}

  // Writes nothing. Throws copy_refused if the copy would be unsafe.
  copy_result plan(store& target) {
    planned_ = walk(from_, stage::reading, [this](std::vector<row>& rows) { check_source(rows); });
    for_each_page(from_, {selection::mark::parked}, [this](std::vector<row>& rows) {
      check_source(rows);  // a corrupt row may have no valid state, so walk() may have missed it
      return true;
    });
    topic_context to(target, from_.place);
    const digest there = walk(to, stage::comparing, [this](std::vector<row>& rows) { check_target(rows); });
    if (there.count > planned_.count) refuse_moving_source();
    return {planned_.count, planned_.count - there.count};
  }

  // Throws copy_refused if a worker polls the source within that time.
  void watch(duration longest) {
    if (longest > duration::zero() && takes_decoy(from_, longest, [this] { report(stage::watching, 0); })) {
      fail<copy_refused>("knell: a worker is active on the topic " + in_quotes(from_.place.topic) +
                         ", and would run the same effects as one on the target; stop every instance");
    }
  }

  void carry_out(store& target) {
    topic_context to(target, from_.place);
    const std::string rules = encode(from_.cache.book_in(from_.load_topic()));
    if (const topic_row there = to.load_topic(); there.body != rules)
      target.write_topic(to.place, there.revision, rules);
    walk(from_, stage::copying, [&](std::vector<row>& rows) {
      check_source(rows);
      std::vector<const row*> fresh;
      for (row& each : rows) {
        each.version = row_version::none;
        fresh.push_back(&each);
      }
      to.ask(use::looking, [&](topic_ref& topic) { return target.write(topic, fresh, if_locked::wait); });
    });
    if (walk(from_, stage::verifying_source, nullptr) != planned_ ||
        encode(from_.cache.book_in(from_.load_topic())) != rules)
      refuse_moving_source();
    const digest there = walk(to, stage::verifying_target, nullptr);
    if (there.count != planned_.count || there.contents != planned_.contents || to.load_topic().body != rules)
      fail<copy_refused>(
          "knell: the target differs from the source after the copy; is an instance using the target?");
  }

 private:
  using stage = copy_progress::stage;

  // The rows' hashes are added together, so that the digest does not depend on the order in which a store
  // lists its keys.
  struct digest {
    std::size_t count = 0;
    std::uint64_t contents = 0;
    std::uint64_t versions = 0;

    friend bool operator==(const digest&, const digest&) = default;
  };

  static std::uint64_t hash(const row& stored) {
    return hash_of(stored.key, stored.lease, stored.in, stored.wake_at, stored.state, stored.due,
                   stored.parked, stored.wants, stored.payload, stored.body);
  }

  void report(stage now, std::size_t done) const {
    if (on_progress_) on_progress_({now, done, planned_.count});
  }

  digest walk(topic_context& at, stage now, const std::function<void(std::vector<row>&)>& use) {
    digest seen;
    for (const std::string& state : state_names(at.place.kind)) {
      for_each_page(at, {selection::mark::state, state}, [&](std::vector<row>& rows) {
        std::erase_if(rows, [&](const row& each) { return is_decoy(at.place.kind, each); });
        for (const row& each : rows) {
          seen.contents += hash(each);
          seen.versions += hash_of(each.version, each.key);
        }
        seen.count += rows.size();
        if (use && !rows.empty()) use(rows);
        report(now, seen.count);
        return true;
      });
    }
    return seen;
  }

  void check_source(const std::vector<row>& rows) const {
    const time_point now = from_.now();
    for (const row& each : rows) {
      if (each.lease != lease_id::none && each.wake_at > now) {
        fail<copy_refused>(
            about(from_.place, each.key) +
            "a worker is active, and holds it; stop every instance, or wait for a dead one's lease to end");
      }
      if (!decode(from_.place.kind, each))
        fail<copy_refused>(about(from_.place, each.key) +
                           "its stored record is corrupt; mend it or drop it first");
    }
  }

  void check_target(const std::vector<row>& rows) const {
    std::vector<std::string_view> keys;
    keys.reserve(rows.size());
    for (const row& each : rows) keys.emplace_back(each.key);
    snapshot ours = peek_rows(from_, keys).result;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      std::optional<row>& original = ours.rows[i];
      if (original) original->version = rows[i].version;
      if (original == rows[i]) continue;
      fail<copy_refused>(about(from_.place, rows[i].key) + "the target differs: it has " +
                         (original ? "another record under this key" : "this key, which the source lacks") +
                         ". Copy into a topic that is empty, or holds only part of this copy");
    }
  }

  [[noreturn]] static void refuse_moving_source() {
    fail<copy_refused>(
        "knell: the source changed during the copy, so a worker or a request is active; stop every instance, "
        "remove the topic from the target, and copy again");
  }

  topic_context& from_;
  std::function<void(const copy_progress&)> on_progress_;
  digest planned_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
