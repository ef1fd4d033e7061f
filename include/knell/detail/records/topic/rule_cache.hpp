// One instance's copy of its topic's rules, and the registration of what the instance declares.
//
// Every call to a store returns the revision of the topic's row, so the row is read only when that changes.
// Each such read merges the declaration again (see rule_book.hpp), and writes only if something is new.
//
// Threads: one thread declares, before seal(). The rest is thread-safe. `mutex_` is never held across a call
// to a store, because the caller may hold a database lock for which another thread's call is waiting.
#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <knell/detail/base/entropy.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/model/rule_book.hpp>
#include <knell/detail/records/model/topic_rules.hpp>
#include <knell/detail/records/topic/messages.hpp>
#include <knell/detail/records/types/limits.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// What a caller is about to do. Each needs more than the one before.
enum class use {
  copying,   // it may see a topic that is arriving
  looking,   // it changes no rule and no schema, and at most records an expiry
  changing,  // the instance's declaration must be among the rules
  opening,   // the topic's row must exist too
};

struct known_rules : topic_rules {
  topic_revision revision = topic_revision::none;
  use serves = use::looking;
  std::int64_t stored_format = format;  // 0 if there is no schema; only a look can meet an older one

  [[nodiscard]] bool is_writable() const noexcept { return !is_fenced() && stored_format == format; }
};

// A topic's row as a context has read it.
struct topic_reading : topic_row {
  std::int64_t stored_format = format;
};
using shared_rules = std::shared_ptr<const known_rules>;

struct revised_book {
  enum class outcome_kind {
    unchanged,
    written,
    outrun,  // a transaction that reads from a snapshot cannot see the write that beat its own
  };

  rule_book book;
  topic_revision revision;
  std::int64_t stored_format;
  outcome_kind outcome = outcome_kind::unchanged;
};

inline void check_renaming(const renaming& wanted) {
  for (const std::string& name : {wanted.from, wanted.to}) {
    check_text("an effect's name", name, max_name_size);
    require(name != name_of(trigger::last_check) && name != name_of(trigger::pick),
            "only an effect or a reminder can be renamed, and not " + in_quotes(name));
  }
  require(wanted.from != wanted.to, in_quotes(wanted.from) + " is renamed to itself");
}

class rule_cache {
 public:
  rule_cache(const topic_id& place, declaration settings) : place_(place), ours_(std::move(settings)) {}

  [[nodiscard]] const declaration& declared() const noexcept { return ours_; }

  void declare(effect_spec what, effect_limit limit = {}) {
    if (!is_question(what.on)) check_text("an effect's name", what.name, max_name_size);
    const std::string name(name_of(what.on, what.name));
    reopen(describe(what.on, what.name));
    require(!ours_.handles(what.on, what.name), describe(what.on, what.name) + " is declared twice");
    if (std::ranges::count(ours_.retired, name) > 0) refuse_both(name);
    limit.name = name;
    add_limit(std::move(limit));
    ours_.handled.push_back(std::move(what));
  }

  void retire(std::string name) {
    check_text("an effect's name", name, max_name_size);
    reopen("retiring " + in_quotes(name));
    for (const effect_spec& each : ours_.handled) {
      if (name_of(each.on, each.name) == name) refuse_both(name);
    }
    ours_.retired.push_back(std::move(name));
  }

  void rename(renaming wanted) {
    check_renaming(wanted);
    retire(wanted.from);
    for (const renaming& each : ours_.renamed) {
      require(each.from != wanted.from, in_quotes(wanted.from) + " is renamed twice");
      require(
          each.from != wanted.to,
          in_quotes(wanted.to) + " is renamed already; give renames in the order in which they were made");
    }
    ours_.renamed.push_back(std::move(wanted));
  }

  void seal() noexcept { is_sealed_.store(true, std::memory_order_relaxed); }

  // From now on the instance may shorten the topic's retention.
  void begin_polling() {
    seal();
    if (polls_.exchange(true) || !ours_.retention) return;
    const std::scoped_lock lock(mutex_);
    if (known_ && known_->retention > *ours_.retention) known_ = nullptr;
  }

  // Returns the rules by which a read may expire a record. They allow whatever this instance is about to
  // register that would keep the record open.
  [[nodiscard]] topic_rules most_patient(const known_rules& stored) const {
    topic_rules patient = stored;
    if (stored.serves > use::looking) return patient;
    patient.grace = (std::max)(patient.grace, ours_.grace.value_or(duration()));
    if (patient.max_search) patient.max_search = (std::max)(patient.max_search, ours_.max_search);
    if (ours_.has(trigger::last_check) && !patient.is_retired(name_of(trigger::last_check)))
      patient.effects.push_back({trigger::last_check});
    return patient;
  }

  // Returns null if the rules have to be read first.
  [[nodiscard]] shared_rules cached(use purpose) const {
    const std::scoped_lock lock(mutex_);
    return known_ && known_->serves >= purpose && known_->is_writable() ? known_ : nullptr;
  }

  // The one compare-and-set loop on the topic's row. `load` reads the row through `storage`, and `edit`
  // changes its book and returns whether to write it. It is written through `aside` where that can do, so
  // that it is not locked for as long as a transaction of the user's lasts.
  revised_book revise(store& storage, store& aside, const std::invocable auto& load,
                      const std::predicate<rule_book&, const topic_reading&> auto& edit) {
    for (std::optional<topic_revision> refused;;) {
      const std::optional<std::int64_t> expected = origin();
      const topic_reading stored = load();
      const bool exists = stored.revision != topic_revision::none;
      revised_book made{book_in(stored), stored.revision, stored.stored_format};
      // A transaction's snapshot may be older than the row. There, only creating the row shows that it was
      // gone.
      const bool is_joined = storage.in_transaction();
      if (exists || !is_joined) note_origin(expected, exists ? &made.book : nullptr, !is_joined);
      if (!edit(made.book, stored)) return made;
      made.outcome = revised_book::outcome_kind::outrun;
      if (refused == stored.revision) return made;

      if (made.book.origin == 0 && !exists) made.book.origin = random_id();
      store& through = stored.needs_own_write ? storage : aside;
      made.revision = through->write_topic(place_, stored.revision, encode(made.book));
      refused = stored.revision;
      if (made.revision == topic_revision::none) continue;
      note_origin(is_joined ? expected : std::nullopt, &made.book, !through.in_transaction());
      made.outcome = revised_book::outcome_kind::written;
      return made;
    }
  }

  shared_rules refresh(store& storage, store& aside, use purpose, const std::invocable auto& load,
                       const std::invocable auto& now) {
    std::vector<std::string> changes;
    const auto only_looks = [purpose](const rule_book& book) {
      return purpose <= use::looking || book.custody > custody::leaving;
    };
    const revised_book made = revise(storage, aside, load, [&](rule_book& book, const topic_reading& stored) {
      if (only_looks(book)) return false;
      const bool exists = stored.revision != topic_revision::none;
      const std::uint32_t serial = book.serial;
      changes = book.merge(ours_, first_seen(book, exists), polls_);
      if (book.is_first_use()) book.end_outage(now());
      return book.serial != serial || (!exists && purpose == use::opening);
    });
    // A transaction that was outrun goes on with the rules that it would have written, and the next call
    // outside its snapshot registers again.
    const bool has_row =
        made.revision != topic_revision::none || made.outcome != revised_book::outcome_kind::unchanged;
    if (made.outcome != revised_book::outcome_kind::written) changes.clear();
    const use serves = has_row ? use::opening : purpose;
    shared_rules known = keep(
        {made.book.rules(), made.revision, only_looks(made.book) ? use::looking : serves, made.stored_format},
        changes);
    if (made.book.custody > custody::leaving &&
        purpose > (made.book.custody == custody::arriving ? use::copying : use::looking))
      fail<fenced_error>(place_, made.book.custody);
    return known;
  }

  [[nodiscard]] rule_book book_in(const topic_row& stored) const {
    std::optional<rule_book> book = decode(stored);
    if (!book)
      fail<store_error>(store_fault::corrupt, about(place_) +
                                                  "its stored rules are corrupt; no record is lost, but none "
                                                  "can be used until the topic's row is restored");
    return std::move(*book);
  }

  // What on_error has yet to hear. A refresh may happen under a lock, so it cannot tell on_error itself.
  [[nodiscard]] std::vector<std::exception_ptr> take_news() {
    if (!has_news_.exchange(false)) return {};
    const std::scoped_lock lock(mutex_);
    return std::exchange(news_, {});
  }

  void add_news(std::exception_ptr error) {
    const std::scoped_lock lock(mutex_);
    news_.push_back(std::move(error));
    has_news_ = true;
  }

 private:
  [[noreturn]] static void refuse_both(const std::string& name) {
    fail<std::invalid_argument>("knell: the name " + in_quotes(name) + " is both declared and retired");
  }

  void add_limit(effect_limit added) {
    const effect_limit known = ours_.limit_of(added.name);
    if (added.concurrency == 0) added.concurrency = known.concurrency;
    if (added.starts == 0) added = {added.name, added.concurrency, known.starts, known.per};
    require(known.concurrency == 0 || known.concurrency == added.concurrency,
            in_quotes(added.name) + " is declared with two different concurrencies");
    require(known.starts == 0 || (known.starts == added.starts && known.per == added.per),
            in_quotes(added.name) + " is declared with two different rates");
    if (added == known) return;
    std::erase(ours_.limits, known);
    ours_.limits.push_back(std::move(added));
  }

  // next_wake() registers without sealing, so a declaration may come after a registration.
  void reopen(const std::string& what) {
    if (is_sealed_)
      fail<std::logic_error>("knell: " + what +
                             " comes too late: declare it before the first request, poll or driver");
    const std::scoped_lock lock(mutex_);
    known_ = nullptr;
  }

  std::uint32_t first_seen(const rule_book& book, bool exists) {
    const std::scoped_lock lock(mutex_);
    if (first_seen_) return *first_seen_;
    if (exists) first_retention_ = book.retention.value.value_or(topic_rules().retention);
    return first_seen_.emplace(book.serial);
  }

  std::optional<std::int64_t> origin() const {
    const std::scoped_lock lock(mutex_);
    return origin_;
  }

  // Reports a topic whose row is gone, or has been made anew by another instance. `book` is null if there is
  // no row. A copy brings a row of its own, and a row that is not committed may yet be rolled back.
  // `expected` is the origin from before the row was read, since another thread may have read a later row
  // meanwhile.
  void note_origin(std::optional<std::int64_t> expected, const rule_book* book, bool is_committed) {
    std::unique_lock lock(mutex_);
    if (origin_ != expected) return;
    const std::optional<std::int64_t> found = book != nullptr ? std::optional(book->origin) : std::nullopt;
    const bool is_lost = origin_ && origin_ != found && (book == nullptr || book->copy_id == 0);
    if (is_lost || is_committed) origin_ = found;
    if (!is_lost) return;
    first_seen_.reset();
    lock.unlock();
    add_news(failure(about(place_) + "it has vanished from its store, which was emptied or replaced; its "
                                     "records and what they owed are lost until a backup is restored"));
  }

  shared_rules keep(known_rules rules, std::vector<std::string> news) {
    auto made = std::make_shared<const known_rules>(std::move(rules));
    const std::scoped_lock lock(mutex_);
    known_ = made;
    if (made->serves == use::looking) return made;
    if (polls_ && made->retention == ours_.retention && first_retention_ > ours_.retention) {
      news.push_back("retention was " + in_words(first_retention_.value_or(duration())) + ", and is now " +
                     in_words(made->retention));
      first_retention_.reset();
    }
    std::set<std::string> retired;
    for (const effect_spec& each : ours_.handled) {
      const std::string name(name_of(each.on, each.name));
      if (!made->is_retired(name) || !retired.insert(name).second || reported_retired_.contains(name))
        continue;
      news.push_back("this instance declares " + in_quotes(name) +
                     ", which is retired, so nothing new owes it; `knell retire --undo` brings it back");
    }
    reported_retired_ = std::move(retired);
    for (const std::string& each : news) news_.push_back(failure(about(place_) + each));
    has_news_ = !news_.empty();
    return made;
  }

  const topic_id& place_;
  declaration ours_;
  std::atomic<bool> is_sealed_{false};
  std::atomic<bool> polls_{false};

  mutable std::mutex mutex_;
  shared_rules known_;
  std::optional<std::uint32_t> first_seen_;
  std::optional<duration> first_retention_;  // until its shortening has been reported
  std::optional<std::int64_t> origin_;
  std::set<std::string> reported_retired_;
  std::vector<std::exception_ptr> news_;
  std::atomic<bool> has_news_{false};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
