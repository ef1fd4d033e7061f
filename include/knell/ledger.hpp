// A ledger keeps deadlines by business key in a store, and runs the effects that follow from each outcome.
//
// Threads: declare handlers first, from one thread. After that every member is thread-safe, if the store is.
// Handlers run under no lock, and may call any member of the ledger. A handler is either blocking,
// `void(const effect&)`, or asynchronous, `void(const effect&, completion)`.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/records/types/any_handler.hpp>
#include <knell/record.hpp>
#include <knell/state.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

struct ledger_options {
  // By default the ledger reads the store's clock, so that instances agree even if their own clocks do not.
  std::optional<any_clock> clock{};
  // How long after `due` a payment that was made on time can still be settled. This is a rule of the
  // topic: setting it changes it for every instance and record, but no record gets less than it was opened
  // with. A new topic has none.
  std::optional<detail::saturating_duration> grace{};
  worker_options worker{};
};

// A bad argument throws std::invalid_argument or std::length_error, and a failing store throws store_error.
// poll(), parked(), stats() and the other members that a ledger shares with offers are in worker.hpp.
class ledger : public detail::worker_base {
 public:
  // Does not touch the store.
  ledger(store& where, std::string topic, ledger_options options = {});

  // Returns a ledger that shares this ledger's options, handlers and counters, but uses a store that has
  // borrowed your connection, so its requests and reads join your transaction. This call does not touch the
  // store. It throws std::invalid_argument if the store has borrowed nothing, and a request throws
  // store_error if the connection reaches another schema than this ledger's store.
  //
  // The result cannot be polled or driven. Its destructor tells this ledger's driver about the new work. A
  // refused payment is also stored through this ledger's own store, so it is refunded even if you roll back.
  [[nodiscard]] ledger in(store& borrowed) const;

  // Starts a deadline for `key`. `due` is a timeout or a time. If the key exists, nothing changes: the
  // verdict is `duplicate` if it is pending with the same payload, `late` if it has expired, and otherwise
  // `conflict`. A new key whose time is older than the retention throws std::invalid_argument, because it may
  // be an order that has been erased.
  verdict open(std::string_view key, detail::timeout_or_time due, std::string_view payload = {});

  // Opens up to 100,000 keys in one commit, and returns the verdict that open() would give for each in turn.
  // If any opening is invalid, none is opened.
  std::vector<verdict> open_many(std::span<const opening> openings);

  // Records a payment, which wins if `min(happened_at, now) < due` and the record is still pending. With no
  // time, it wins until the grace ends. `unknown` means that you should try again: the key does not exist
  // yet, or the payment has no time and the last check has yet to answer.
  //
  // `event_id` must be the id of the payment and not of a webhook, because one payment causes several
  // webhooks. The decision on an id never changes, and each refused id owes the on_refused effects. A record
  // remembers up to 1,000 refused ids; one more throws std::length_error.
  verdict settle(std::string_view key, std::string_view event_id,
                 std::optional<detail::saturating_time> happened_at = {});

  verdict cancel(std::string_view key);

  // Moves a pending deadline, and arms its reminders again.
  verdict reschedule(std::string_view key, detail::saturating_time due);

  // As above, but the verdict is `conflict` unless the deadline is at `expected_due`, or already at `due`.
  verdict reschedule(std::string_view key, detail::saturating_time due, detail::saturating_time expected_due);

  // Replaces the payload. This wins whenever a reschedule would, but is `duplicate` if the payload is the
  // same.
  verdict amend(std::string_view key, std::string_view payload);

  // Reschedules to `until` every deadline that is earlier and has not passed, soonest first, and returns how
  // many. One that passes meanwhile is reported to on_error. A commit takes up to 1,000, so after a
  // store_error only some may have moved: call it again.
  std::size_t extend_pending(detail::saturating_time until);

  // Marks the effect done as part of your transaction, so that what you write in that transaction happens
  // exactly once. Returns false if the effect is no longer owed, in which case you should roll back. If the
  // transaction is not committed, the attempt has failed even if the handler returns. Throws
  // std::logic_error unless the store has borrowed a connection on which a transaction is open.
  [[nodiscard]] bool complete(const effect& done);

  // Returns the record, if the key exists. A record whose time has run out is expired first, which is a
  // write.
  [[nodiscard]] std::optional<record> find(std::string_view key);

  // Lists one page of the records in `state`. An overdue record appears among the expired only after a poll,
  // a request or a listing of the pending records has recorded its expiry.
  [[nodiscard]] page<record> list(knell::state state, std::string_view after = {}, std::size_t limit = 100);

  // Like find() and list(), but these never write, so an overdue record may still be shown as pending.
  [[nodiscard]] std::optional<record> peek(std::string_view key) const;
  [[nodiscard]] page<record> peek(knell::state state, std::string_view after = {},
                                  std::size_t limit = 100) const;

  // Adds an effect of `outcome` to the topic's rules. The handler runs at least once for each record that
  // owes the effect, and is tried again if it throws. Declare every handler before the first request, poll or
  // driver; a later declaration throws std::logic_error.
  void on(knell::state outcome, std::string name, detail::any_handler<effect> handler,
          const effect_options& options = {});

  // Declares an effect that is owed for each payment that settle() refuses. Use it to refund the payment.
  // While the topic has no such effect, a refusal stays owed, and its record counts as unhandled.
  void on_refused(std::string name, detail::any_handler<effect> handler, const effect_options& options = {});

  // Declares a reminder that runs `before_due` ahead of the deadline. A reminder that has not been sent is
  // dropped when the record is decided or its deadline comes. The history and stats() show the second case.
  void remind(detail::saturating_duration before_due, std::string name, detail::any_handler<effect> handler,
              late_reminder if_late = late_reminder::send, const effect_options& options = {});
  void remind(detail::saturating_duration before_due, std::string name, detail::any_handler<effect> handler,
              const effect_options& options) {
    remind(before_due, std::move(name), std::move(handler), late_reminder::send, options);
  }

  // Declares a last check, which asks the payment provider before a record expires. The topic's records then
  // stay pending past their deadline until `ask` has answered. A blocking `ask` returns its answer. An
  // asynchronous `ask` passes it to its second argument, a basic_completion<check_result>.
  void last_check(detail::any_handler<record, check_result> ask, const effect_options& options = {});

 private:
  ledger(store& borrowed, const ledger& origin);
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/impl/ledger.ipp>
#endif
