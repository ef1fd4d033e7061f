// Deadlines by business key, kept in a store, with the effects that follow from each outcome.
//
// Threads: declare handlers first, from one thread. After that every member is thread-safe, if the store is.
// Handlers run under no lock, and may call anything on the ledger. Each is either blocking,
// `void(const effect&)`, or asynchronous, `void(const effect&, completion)`.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/worker/any_handler.hpp>
#include <knell/record.hpp>
#include <knell/state.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

struct ledger_options {
  // Default: the store's own clock, so that instances with skewed clocks agree.
  std::optional<any_clock> clock{};
  // How long after `due` news of an on-time payment is still taken. Stored at open.
  detail::saturating_duration grace{};
  worker_options worker{};
};

// A bad argument throws std::invalid_argument or std::length_error, and a failing store throws store_error.
// poll(), parked(), stats() and the other members that it shares with offers are in worker.hpp.
class ledger : public detail::worker_base {
 public:
  // Does not touch the store.
  ledger(store& where, std::string topic, ledger_options options = {});

  // This ledger, with its options, handlers and counters, on a store that has borrowed your connection. Its
  // requests and reads join your transaction. It is not polled or driven, and must not outlive this one or
  // the store. Destroy it after the commit, which tells this one's driver at once. Does not touch the store.
  [[nodiscard]] ledger in(store& borrowed) const;

  // `due` is a timeout or a time. On an existing key it changes nothing, and is `duplicate` with the same
  // payload, else `conflict`, even if that key has been closed.
  verdict open(std::string_view key, detail::timeout_or_time due, std::string_view payload = {});

  // Opens up to 100,000 keys in one commit, and answers as open() would for each in turn. If any is invalid,
  // none is opened.
  std::vector<verdict> open_many(std::span<const opening> openings);

  // Wins if `min(happened_at, now) < due` and the record has not expired. `event_id` is the payment's id,
  // and not that of a webhook, of which one payment makes several. It gets one answer for
  // good, and one that is refused owes on_refused. `unknown` means "not here yet: try again". A record
  // remembers 1,000 refused ids; one more throws std::length_error.
  verdict settle(std::string_view key, std::string_view event_id,
                 std::optional<detail::saturating_time> happened_at = {});

  verdict cancel(std::string_view key);

  // Arms the reminders again.
  verdict reschedule(std::string_view key, detail::saturating_time due);

  // As above, but `conflict` unless the deadline is at `expected_due`, or at `due` already.
  verdict reschedule(std::string_view key, detail::saturating_time due, detail::saturating_time expected_due);

  // Replaces the payload. It is judged as a reschedule is, and is `duplicate` if the payload is the same.
  verdict amend(std::string_view key, std::string_view payload);

  // Reschedules to `until` every deadline that is earlier and has not passed, and returns how many. It takes
  // many commits, so after a store_error some have moved: call it again.
  std::size_t extend_pending(detail::saturating_time until);

  // Marks the effect done, with your commit, so that what you write in that transaction happens exactly once.
  // False: it is no longer owed, so roll back. Throws std::logic_error unless the store is a borrowed
  // connection with a transaction open.
  [[nodiscard]] bool complete(const effect& done);

  [[nodiscard]] std::optional<record> find(std::string_view key);

  // A record that has run out is listed as expired once a poll, a request or the pending list has seen it.
  [[nodiscard]] page<record> list(knell::state state, std::string_view after = {}, std::size_t limit = 100);

  // As find() and list(), but they never write. So a record that has run out may still be shown as pending.
  [[nodiscard]] std::optional<record> peek(std::string_view key) const;
  [[nodiscard]] page<record> peek(knell::state state, std::string_view after = {},
                                  std::size_t limit = 100) const;

  // Each handler runs at least once for each record that owes it, and is tried again if it throws. Declare
  // all before the first request, poll or driver; later is a std::logic_error.
  void on(knell::state outcome, std::string name, detail::any_handler<effect> handler);

  // For a payment that lost: refund it.
  void on_refused(std::string name, detail::any_handler<effect> handler);

  // Dropped if the record is decided, or its deadline comes, before it is sent.
  void remind(detail::saturating_duration before_due, std::string name, detail::any_handler<effect> handler,
              late_reminder if_late = late_reminder::send);

  // Records that this ledger opens stay pending past their time, until `ask` has said that they are unpaid.
  // It returns its answer, or passes it to a second argument, a basic_completion<check_result>.
  void last_check(detail::any_handler<record, check_result> ask);

 private:
  ledger(store& borrowed, const ledger& origin);

  duration grace_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/worker/ledger.ipp>
#endif
