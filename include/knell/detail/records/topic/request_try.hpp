// One try of a request: a load, the caller's pure transitions, and a write by compare-and-set.
//
// A request never changes the lease or the wake-up time of a leased row. The worker that holds the lease
// finds that the version has changed, and merges.
//
// Threads: one owner.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/model/task_planner.hpp>
#include <knell/detail/records/topic/messages.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/types/limits.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// The row and the record that a request finds under a key. `record` is empty if the key does not exist. To
// open the key, the request sets the record and the row's payload.
struct entry {
  row stored;
  std::optional<any_record> record;
  std::optional<any_record> before{};  // the record as it was loaded; clear it to have the record written
  bool adds_work = true;               // a request clears this if its change need not wake a driver

  // These two need the record to exist.
  any_record& loaded() { return record.value(); }  // NOLINT(bugprone-unchecked-optional-access)

  template <class Record>
  Record& as() {
    return loaded().as<Record>();
  }

  [[nodiscard]] bool is_changed() const { return record && (record != before || stored.has_new_payload); }
  [[nodiscard]] bool is_corrupt() const noexcept { return !record && stored.version != row_version::none; }
};

struct load_terms {
  intent purpose = intent::write;
  bool opens = false;
  bool assumes_new = false;    // skips the load; if a key does exist, the store refuses its write
  bool bears_corrupt = false;  // a corrupt row has a version and no record, and is no error
  bool is_quiet = false;       // what on_error should hear is left for the next request or poll to tell
};

class request_try {
 public:
  request_try(topic_context& at, std::span<const std::string_view> keys, load_terms terms = {})
      : at_(at), is_quiet_(terms.is_quiet) {
    for (const std::string_view key : keys) check_text("the key", key);
    use purpose = terms.purpose == intent::read ? use::looking : use::changing;
    if (terms.opens) purpose = use::opening;
    at.cache.seal();
    snapshot loaded;
    if (terms.assumes_new) {
      rules_ = at.rules(purpose);
      loaded = {std::vector<std::optional<row>>(keys.size()), at.now_for_insert()};
    } else {
      auto found = at.ask(
          purpose, [&](topic_ref& topic) { return at.storage.load(topic, keys, terms.purpose); },
          terms.purpose);
      loaded = std::move(found.result);
      loaded.rows.resize(keys.size());
      rules_ = std::move(found.rules);
    }
    now_ = at.now(loaded);
    purpose_ = purpose;
    is_fresh_ = !terms.assumes_new && terms.purpose == intent::write;
    rewrites_ = loaded.is_provisional && (terms.purpose == intent::write || terms.purpose == intent::probe);
    if (!is_quiet_) at.tell_news();

    entries.reserve(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      std::optional<row>& found = loaded.rows[i];
      std::optional<any_record> record = found ? decode(at.place.kind, *found) : std::nullopt;
      if (found && !record && !terms.bears_corrupt) fail<store_error>(corruption(at.place, keys[i]));
      entry& added = entries.emplace_back();
      added.stored = found ? std::move(*found) : row{std::string(keys[i])};
      added.before = record;
      added.record = std::move(record);
    }
  }

  std::vector<entry> entries;
  bool met_new_rules = false;  // write() stored nothing, because the rules had changed

  [[nodiscard]] transition_context here() const noexcept { return {now_, *rules_}; }
  [[nodiscard]] topic_context& context() const noexcept { return at_; }
  [[nodiscard]] const known_rules& rules() const noexcept { return *rules_; }
  [[nodiscard]] topic_ref topic() const noexcept { return {at_.place, rules_->revision, is_fresh_}; }

  [[nodiscard]] bool will_write(const entry& one) const {
    return one.is_changed() || (rewrites_ && one.record);
  }

  // Stores the entries that have changed, in one commit. Returns the indexes of those that lost a race, with
  // another write of the record or with a change of the topic's rules.
  std::vector<std::size_t> write(if_locked locked = if_locked::wait) {
    std::vector<std::size_t> changed;
    std::vector<const row*> rows;
    std::vector<time_point> wakes;
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (!will_write(entries[i])) continue;
      changed.push_back(i);
      rows.push_back(&entries[i].stored);
      wakes.push_back(refile(entries[i].loaded(), entries[i].stored));
    }
    if (rows.empty()) return {};

    topic_ref ours = topic();
    const std::vector<row_version> versions = at_.storage->write(ours, rows, locked);
    met_new_rules = ours.revision != rules_->revision;
    if (met_new_rules) at_.refresh(purpose_);
    if (met_new_rules && !is_quiet_) at_.tell_news();
    std::vector<std::size_t> lost;
    for (std::size_t i = 0; i < changed.size(); ++i)
      versions[i] == row_version::none ? lost.push_back(changed[i]) : tell_of(entries[changed[i]], wakes[i]);
    return lost;
  }

 private:
  // Updates `stored` from a changed record. Returns when the record next needs a worker.
  time_point refile(any_record& record, row& stored) const {
    record.follow_rules(here());
    note_finish(record, now_);
    encode(record, stored.payload, stored);
    const wake_up next = next_wake_up(record, here());
    stored.wants = next.wants.text();
    if (stored.lease == lease_id::none) next.file(stored);
    if (next.wants.queued_since != never) return now_;
    if (next.in == lane::finished) return erasable_at(record.owed(), *rules_);
    return next.in == lane::prompt ? (std::min)(next.at, now_) : next.at;
  }

  void tell_of(entry& written, time_point wake) {
    const row& stored = written.stored;
    if (written.adds_work) at_.announce(wake, now_);
    if (!at_.storage.in_transaction()) at_.waits.tell(stored.key, stored.state);
    if (!written.before) return;
    const any_record& before = *written.before;
    at_.counters.count_expiry(before, written.loaded(), here());
    for (const std::exception_ptr& each : mishaps(at_.place, stored.key, before, written.loaded(), *rules_))
      is_quiet_ ? at_.cache.add_news(each) : at_.port.errors.report(each);
  }

  topic_context& at_;
  bool is_quiet_;
  shared_rules rules_;
  time_point now_;
  use purpose_;
  bool is_fresh_;
  bool rewrites_;  // even a verdict that changes nothing must rest on a write that has been confirmed
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
