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

#include <knell/detail/format/encoding.hpp>
#include <knell/detail/model/rule_book.hpp>
#include <knell/detail/model/topic_rules.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/topic/messages.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/util/failure.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// What a caller is about to do. Each needs more than the one before.
enum class use {
  copying,   // it may see a topic that is arriving
  looking,   // it writes nothing, and so must not register
  changing,  // the instance's declaration must be among the rules
  opening,   // the topic's row must exist too
};

struct known_rules : topic_rules {
  topic_revision revision = topic_revision::none;
  use serves = use::looking;
};
using shared_rules = std::shared_ptr<const known_rules>;

class rule_cache {
 public:
  rule_cache(const topic_id& place, declaration settings) : place_(place), ours_(std::move(settings)) {}

  [[nodiscard]] const declaration& declared() const noexcept { return ours_; }

  void declare(effect_spec what) {
    if (!is_question(what.on)) check_text("an effect's name", what.name, max_name_size);
    const std::string name(name_of(what.on, what.name));
    reopen(describe(what.on, what.name));
    require(!ours_.handles(what.on, what.name), describe(what.on, what.name) + " is declared twice");
    if (std::ranges::count(ours_.retired, name) > 0) refuse_both(name);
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

  void seal() noexcept { is_sealed_.store(true, std::memory_order_relaxed); }

  // Returns null if the rules have to be read first.
  [[nodiscard]] shared_rules cached(use purpose) const {
    const std::scoped_lock lock(mutex_);
    return known_ && known_->serves >= purpose && !known_->is_fenced() ? known_ : nullptr;
  }

  // `load` reads the topic's row through `storage`. The row is written through `aside` where that can do, so
  // that it is not locked for as long as a transaction of the user's lasts.
  shared_rules refresh(store& storage, store& aside, use purpose, const std::invocable auto& load) {
    for (std::optional<topic_revision> refused;;) {
      const topic_row stored = load();
      rule_book book = book_in(stored);
      if (purpose <= use::looking || book.custody > custody::leaving) {
        shared_rules known = keep(book, stored.revision, use::looking, {});
        if (purpose > (book.custody == custody::arriving ? use::copying : use::looking))
          fail<fenced_error>(place_, book.custody);
        return known;
      }

      const std::uint32_t serial = book.serial;
      const std::vector<std::string> changes = book.merge(ours_, first_seen(serial));
      const bool exists = stored.revision != topic_revision::none;
      if (book.serial == serial && (exists || purpose != use::opening))
        return keep(book, stored.revision, exists ? use::opening : purpose, {});
      // A transaction that reads from a snapshot cannot see the write that beat its own. It goes on with the
      // rules that it would have written, and the next call outside that snapshot registers again.
      if (refused == stored.revision) return keep(book, stored.revision, use::opening, {});

      const topic_revision written =
          (stored.needs_own_write ? storage : aside).write_topic(place_, stored.revision, encode(book));
      if (written != topic_revision::none) return keep(book, written, use::opening, changes);
      refused = stored.revision;
    }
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

 private:
  [[noreturn]] static void refuse_both(const std::string& name) {
    fail<std::invalid_argument>("knell: the name " + in_quotes(name) + " is both declared and retired");
  }

  // next_wake() registers without sealing, so a declaration may come after a registration.
  void reopen(const std::string& what) {
    if (is_sealed_)
      fail<std::logic_error>("knell: " + what +
                             " comes too late: declare it before the first request, poll or driver");
    const std::scoped_lock lock(mutex_);
    known_ = nullptr;
  }

  std::uint32_t first_seen(std::uint32_t serial) {
    const std::scoped_lock lock(mutex_);
    if (!first_seen_) first_seen_ = serial;
    return *first_seen_;
  }

  shared_rules keep(const rule_book& book, topic_revision revision, use serves,
                    std::vector<std::string> news) {
    auto made = std::make_shared<const known_rules>(known_rules{book.rules(), revision, serves});
    const std::scoped_lock lock(mutex_);
    known_ = made;
    if (serves == use::looking) return made;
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

  mutable std::mutex mutex_;
  shared_rules known_;
  std::optional<std::uint32_t> first_seen_;
  std::set<std::string> reported_retired_;
  std::vector<std::exception_ptr> news_;
  std::atomic<bool> has_news_{false};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
