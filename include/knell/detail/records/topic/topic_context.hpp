// One topic as one instance sees it, through one store: its rules, its clock and its counters. A context made
// by in() shares all but the store with the context that it came from, which is called its home.
//
// Threads: thread-safe, because each part is. `wake_mutex` is the lock that the protocol in driver_port.hpp
// requires.
#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/checks.hpp>
#include <knell/detail/base/fork.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/records/model/any_record.hpp>
#include <knell/detail/records/model/topic_rules.hpp>
#include <knell/detail/records/topic/combiner.hpp>
#include <knell/detail/records/topic/key_waits.hpp>
#include <knell/detail/records/topic/messages.hpp>
#include <knell/detail/records/topic/metrics.hpp>
#include <knell/detail/records/topic/provisional_refusals.hpp>
#include <knell/detail/records/topic/rule_cache.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// The two clocks of a ledger or offers. The wall clock decides verdicts and is stored. The steady clock never
// goes back, times attempts and renewals, and is never stored.
//
// Threads: thread-safe.
//
// One instant on both clocks.
struct moment {
  time_point wall;
  time_point steady;

  [[nodiscard]] time_point to_steady(time_point time) const noexcept { return shift(time, wall, steady); }
  [[nodiscard]] time_point to_wall(time_point time) const noexcept { return shift(time, steady, wall); }

 private:
  static time_point shift(time_point time, time_point from, time_point to) noexcept {
    if (time == never) return never;
    return saturating_add(to, time < from ? -time_until(from, time) : time_until(time, from));
  }
};

// Makes both clocks from the one that a user has injected. A manual_clock knows how far it has moved forward.
// Of any other clock, this adds up the moves forward that it sees.
class injected_clock {
 public:
  explicit injected_clock(const any_clock& clock) : clock_(clock) {}

  [[nodiscard]] time_point now() const { return clock_.now(); }

  [[nodiscard]] time_point steady_now() {
    if (const std::optional<duration> exact = access::elapsed(clock_)) return time_point(*exact);
    const std::scoped_lock lock(mutex_);
    const time_point time = now();
    steady_ = saturating_add(steady_, time_until(time, last_));
    last_ = time;
    return steady_;
  }

 private:
  const any_clock clock_;
  std::mutex mutex_;
  time_point last_ = never;
  time_point steady_{};
};

inline constexpr std::size_t most_rows_at_once = 10'000;

// What a store has answered, and the rules that held when it did.
template <class Result>
struct ruled {
  Result result;
  shared_rules rules;
};

class topic_context {
  struct common {
    common(store& own, topic_id topic, const std::optional<any_clock>& own_clock, declaration settings)
        : home(own.share()), place(std::move(topic)), cache(place, std::move(settings)) {
      if (own_clock) clock.emplace(*own_clock);
    }

    store home;
    const topic_id place;
    std::optional<injected_clock> clock;
    rule_cache cache;
    std::atomic<std::int64_t> schema_identity{0};  // of `home`, once it is known
    std::atomic<bool> is_prepared{false};          // `home` is known to be in this format
    per_process<combiner> requests{[this] { return std::make_shared<combiner>(home); }};
    provisional_refusals refusals;
    metrics counters;
    driver_port port;
    key_waits waits{port};
    std::mutex wake_mutex;
    std::atomic<std::size_t> made_due{0};
  };

  const std::shared_ptr<common> common_;
  store handle_;

 public:
  topic_context(store& where, topic_id topic, const std::optional<any_clock>& clock = {},
                declaration settings = {})
      : common_(std::make_shared<common>(where, std::move(topic), clock, std::move(settings))),
        handle_(where.share()) {
    check_text("the topic", place.topic, max_name_size);
    check_clock();
    port.while_driven = [this] {
      return storage->subscribe(place, [this](time_point wake) {
        if (wake == time_point()) is_wanted_ = true;
        prompt(wake);
      });
    };
  }

  topic_context(store& borrowed, const topic_context& origin)
      : common_(origin.common_), handle_(borrowed.share()), is_joined(true) {
    joinable* const theirs = borrowed.borrowed();
    require(theirs != nullptr,
            "in() needs a store that has borrowed your connection; this one cannot join your transaction");
    theirs->join(home().capabilities());
  }

  // A context whose store has connections of its own, and so can write while a transaction of the user's is
  // open or has been rolled back.
  topic_context(const topic_context& origin, store& own) : common_(origin.common_), handle_(own.share()) {}

  topic_context(const topic_context&) = delete;
  topic_context& operator=(const topic_context&) = delete;

  // Tells the driver of the work that was written inside the user's transaction, which has most likely ended
  // by now.
  ~topic_context() {
    if (uncommitted_wake_ != never) attempt([this] { prompt(uncommitted_wake_); });
  }

  store& storage = handle_;
  const bool is_joined = false;  // true for a context made by in()
  const topic_id& place = common_->place;
  rule_cache& cache = common_->cache;
  const declaration& declared = cache.declared();
  per_process<combiner>& requests = common_->requests;
  provisional_refusals& refusals = common_->refusals;
  metrics& counters = common_->counters;
  driver_port& port = common_->port;
  key_waits& waits = common_->waits;

  [[nodiscard]] store& home() const noexcept { return common_->home; }

  // Whether the home store can write while the user's transaction is open.
  [[nodiscard]] bool has_home_aside() const { return is_joined && home().capabilities().writes_beside_user; }

  void check_not_joined() const {
    if (is_joined)
      fail<std::logic_error>("knell: what in() returns cannot be polled or driven; use its origin");
  }

  // The result shares ownership, because a wait may outlive the ledger.
  [[nodiscard]] std::shared_ptr<key_waits> share_waits() const noexcept { return {common_, &waits}; }

  // Returns the rules as they were last read. The first call reads them, and registers.
  shared_rules rules(use purpose = use::changing, intent next = intent::read) {
    // A topic that has no row has no revision, by which another schema would be noticed.
    const shared_rules known = cache.cached(purpose);
    return known && (!is_joined || known->revision != topic_revision::none) ? known : refresh(purpose, next);
  }

  shared_rules refresh(use purpose = use::changing, intent next = intent::read) {
    return cache.refresh(
        storage, has_home_aside() ? common_->home : storage, purpose,
        [&] { return load_topic(purpose, next); }, [this] { return now(); });
  }

  // Changes the topic's row without registering anything. `edit` returns whether it has changed the book.
  revised_book revise(const std::predicate<rule_book&> auto& edit) {
    revised_book made = cache.revise(
        storage, storage, [this] { return load_topic(); },
        [&](rule_book& book, const topic_reading& /*stored*/) { return edit(book); });
    if (made.outcome == revised_book::outcome_kind::outrun)
      fail<store_error>(store_fault::busy,
                        about(place) + "its rules have changed since this transaction began");
    return made;
  }

  // Calls `read` with a topic_ref for the store. If a look finds no schema, the result is empty.
  template <std::invocable<topic_ref&> Read>
  ruled<std::invoke_result_t<Read, topic_ref&>> ask(use purpose, const Read& read,
                                                    intent next = intent::read) {
    const shared_rules known = rules(purpose, next);
    if (known->stored_format == 0) return {{}, known};
    topic_ref topic{place, known->revision};
    auto result = read(topic);
    return {std::move(result), topic.revision == known->revision ? known : refresh(purpose)};
  }

  // A look neither makes a schema nor migrates one.
  topic_reading load_topic(use purpose = use::changing, intent next = intent::read) {
    std::atomic<std::int64_t>& expected = common_->schema_identity;
    // A home that is itself borrowed may be in use on another thread, so it cannot be asked.
    if (!is_joined || (home().borrowed() != nullptr && expected == 0)) {
      if (purpose > use::looking) storage->prepare(place);
      const bool is_known = purpose > use::looking || (!is_joined && common_->is_prepared);
      const std::int64_t stored_format = is_known ? format : storage->unprepared_format(place);
      if (stored_format == 0) return {{}, 0};
      topic_row stored = storage->load_topic(place, next);
      if (storage.is(home()) && !is_joined) {
        expected = stored.schema_identity;
        common_->is_prepared = stored_format == format && !storage.in_transaction();
      }
      return {std::move(stored), stored_format};
    }
    topic_row stored = storage->load_topic(place, next);
    // This only reads, so it does not wait for the locks of the user's transaction.
    if (stored.schema_identity != expected && home().borrowed() == nullptr)
      expected = common_->home->load_topic(place, intent::peek).schema_identity;
    if (stored.schema_identity == expected) return {std::move(stored)};
    fail<store_error>(
        store_fault::unavailable,
        about(place) +
            "the connection given to in() reaches another database or schema than the ledger's own store");
  }

  // Call this under no lock, and only where on_error may be called.
  void tell_news() {
    for (const std::exception_ptr& each : cache.take_news()) port.errors.report(each);
  }

  void check_clock() const {
    if (!is_time_virtual.load(std::memory_order_relaxed) || clock_ ||
        !storage.capabilities().has_server_clock)
      return;
    fail<std::logic_error>(
        "knell: virtual_time cannot move a server's clock; pass a clock, as {.clock = "
        "std::chrono::system_clock{}}");
  }

  // The home store knows the server's time without a round trip.
  [[nodiscard]] time_point now() const {
    check_clock();
    return clock_ ? clock_->now() : (has_home_aside() ? home() : storage)->now_at(place);
  }

  [[nodiscard]] time_point now(const snapshot& loaded) const {
    check_clock();
    return clock_ ? clock_->now() : loaded.now;
  }

  [[nodiscard]] time_point now_for_insert() const {
    check_clock();
    return !clock_ && storage.capabilities().may_be_pooled ? storage->now_at(place) : now();
  }

  // This never waits for a server, so it can time handlers during an outage.
  [[nodiscard]] time_point steady_now() const { return clock_ ? clock_->steady_now() : storage.steady_now(); }

  [[nodiscard]] moment both_now() const {
    const time_point wall = now();
    return {wall, steady_now()};
  }

  // A borrowed connection is used only by its owner's thread, and for no other caller.
  [[nodiscard]] bool combines() const { return storage.borrowed() == nullptr; }

  // Whether the record's time has run out, but must not be recorded, because a request that was made in time
  // has yet to be answered. The user's transaction cannot wait for that request, which may need its lock.
  [[nodiscard]] bool must_spare(std::string_view key, const any_record& record,
                                const transition_context& here) const {
    if (record.is_final()) return false;
    const time_point limit = (std::min)(record.next_lapse(here.rules), record.expiry(here.rules));
    if (!is_due(limit, here.now) || !combines()) return false;
    const time_point called_at = requests->first_call(key);
    return moment{here.now, steady_now()}.to_wall(called_at) < limit;
  }

  [[nodiscard]] bool driven() {
    bool attached = false;
    port.with_driver([&](driver_base& /*driver*/) { attached = true; });
    return attached;
  }

  // Tells the driver that a request has written a record that needs a worker at `wake`. Inside the user's
  // transaction, that is put off until this context is destroyed.
  void announce(time_point wake, time_point now) {
    if (wake == never) return;
    if (is_due(wake, now)) common_->made_due.fetch_add(1, std::memory_order_relaxed);
    if (is_joined && storage.in_transaction()) {
      uncommitted_wake_ = (std::min)(uncommitted_wake_, wake);
    } else {
      prompt(wake);
    }
  }

  // A running total of the writes by requests that left a record due immediately.
  [[nodiscard]] std::size_t made_due() const noexcept {
    return common_->made_due.load(std::memory_order_relaxed);
  }

  // Whether, since the last call, a hint has said that another instance left a record for lack of a handler.
  bool take_want() noexcept { return is_wanted_.exchange(false); }

  // Call this before reading the store's next wake-up, so that none is lost: a write announced before the
  // lock is already in the store, and a write announced after it finds the port listening.
  void await_announcements() { const std::scoped_lock lock(common_->wake_mutex); }

 private:
  void prompt(time_point wake) {
    const std::scoped_lock lock(common_->wake_mutex);
    port.due_at(wake);
  }

  std::optional<injected_clock>& clock_ = common_->clock;
  time_point uncommitted_wake_ = never;  // not atomic, because only one thread uses a borrowed connection
  std::atomic<bool> is_wanted_{false};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
