// What ledgers and offers have in common: size limits, the options of the worker that runs their effects, the
// types that an operator sees, and members such as poll() and stats().
#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/records/types/limits.hpp>
#include <knell/statistics.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

class store;

namespace detail {

// The fields of a retry_policy, of which one effect may set some.
struct retry_changes {
  std::optional<int> max_attempts{};
  std::optional<saturating_duration> first_delay{};
  std::optional<saturating_duration> max_delay{};
  std::optional<double> jitter{};
};

}  // namespace detail

// The pause after a failure starts at `first_delay` and doubles up to `max_delay`. By default the last try
// comes about four hours after the first.
struct retry_policy {
  int max_attempts = 16;
  detail::saturating_duration first_delay = std::chrono::seconds(1);
  detail::saturating_duration max_delay = std::chrono::hours(1);
  // From 0 to 1. With 0.2 each pause is within 20% either way, and the same for a given effect and attempt.
  double jitter = 0;

  operator detail::retry_changes() const noexcept { return {max_attempts, first_delay, max_delay, jitter}; }
};

// The options of one effect, reminder or last check. What is not set is as in worker_options. A concurrency
// and a rate belong to the name, so if one name is declared for several events, they share them.
struct effect_options {
  // Gives the name this many slots of its own on each instance: 1 to 10,000. A driver then runs all the
  // blocking handlers on threads of its own, and those that have different slots run at the same time.
  std::optional<std::size_t> concurrency{};
  // No span of the length `per` has more than `starts` attempts begin, among all instances. This is a rule
  // of the topic: each instance that declares the name replaces it when it starts.
  struct {
    std::size_t starts = no_limit;
    detail::saturating_duration per = std::chrono::seconds(1);
  } rate{};
  std::optional<detail::saturating_duration> timeout{};
  detail::retry_changes retry{};  // a retry_policy, or some of its fields
};

// How one run of an effect, a last check or a pick ended.
struct attempt_report {
  enum class outcome {
    done,
    failed,
    timed_out,
    postponed,  // the handler threw retry_after or throttled
    given_up,   // the handler threw give_up
    stopped,    // the driver stopped, or the handler saw its stop_signal; it does not use up an attempt
  };

  std::string topic{};
  std::string key{};
  std::string name{};  // the effect's name, or "last_check" or "pick"
  int attempt = 1;
  duration took{};
  outcome result = outcome::done;
  std::exception_ptr error{};  // what the handler threw, if anything
};

[[nodiscard]] inline std::string to_string(attempt_report::outcome value) {
  switch (value) {
    case attempt_report::outcome::done: return "done";
    case attempt_report::outcome::failed: return "failed";
    case attempt_report::outcome::timed_out: return "timed_out";
    case attempt_report::outcome::postponed: return "postponed";
    case attempt_report::outcome::given_up: return "given_up";
    case attempt_report::outcome::stopped: return "stopped";
  }
  return "invalid";
}

struct worker_options {
  // How long a worker may go without renewing its claim on a record before another worker can take the
  // record.
  detail::saturating_duration lease = std::chrono::seconds(30);
  // The longest that a driver sleeps, since another instance may write to the store at any time.
  detail::saturating_duration max_idle = std::chrono::seconds(1);
  // How long a closed record is kept, and still answers requests, once nothing is owed or parked. This is a
  // rule of the topic: setting it changes it for every instance and record, but only an instance that polls
  // shortens it. A new topic has 30 days.
  std::optional<detail::saturating_duration> retention{};
  retry_policy retry{};
  // Receives the errors that have no caller to be thrown to. It is called under no lock. The default writes
  // one line to stderr.
  std::function<void(std::exception_ptr)> on_error{};
  // The most records that are claimed, and written, in one commit: 1 to 10,000.
  std::size_t batch_size = 500;
  // The most effects, last checks and picks in flight: 1 to 10,000. Above 1, a driver runs blocking handlers
  // on threads of its own, so the handlers, on_error and on_attempt must be thread-safe. An attempt that has
  // outlasted a lease counts only against its own name.
  std::size_t concurrency = 1;
  // The time limit of one attempt. When it passes, the attempt has failed and its stop_signal is raised.
  detail::saturating_duration timeout = never;
  // Called under no lock whenever an attempt ends, for logs and tracing. The attempt's result may not be in
  // the store yet.
  std::function<void(const attempt_report&)> on_attempt{};
};

// One page of a list. To get the following page, pass `next` as `after`. `next` is empty on the last page.
// Any page may have fewer items than the limit, which is at most 10,000, but only the last has none.
template <class Item>
struct page {
  std::vector<Item> items{};
  std::string next{};
};

// An effect that has used its last attempt or given up, and waits for an operator. A corrupt record is also
// listed as a parked_effect, with the `event` "corrupt" and no idempotency key.
struct parked_effect {
  std::string key{};
  std::string idempotency_key{};
  std::string event{};  // why it was owed: "expired", "refused", "reminder", "last_check", "offered", ...
  std::string name{};
  int attempts = 0;
  std::string error{};  // the start of the last attempt's error message
};

// An effect, a last check or a pick that a record still owes.
struct owed_effect {
  std::string name{};   // empty for a last check or a pick
  std::string event{};  // as in parked_effect
  std::string idempotency_key{};
  std::string error{};  // the start of the last failed attempt's error message
  int attempts = 0;     // includes an attempt that is running
  bool parked = false;
  // This is `never` if the effect is parked. A time in the past means that the effect is running or is
  // waiting for a worker.
  time_point next_attempt = never;
};

// One thing that happened to a record. `what` is "opened", "rescheduled", "amended", "settled", "refused",
// "cancelled", "expired", "unannounced" or an offer's event, and `name` is then the payment's id or the
// contractor. For an effect it is "done", "failed", "parked", "retried" or "dropped", and `name` is the
// effect's.
//
// An entry is stored by the write that it describes. Of what can repeat without end, such as reschedules or
// one name's failures, the first two and the last six are kept, and an entry says how many are left out. A
// failure keeps 120 bytes of its error. So an ordinary order's history takes under 30 bytes, and one with
// 1,000 refunds that each failed 16 times under 30,000. A record from format 1 shows what its fields tell.
struct history_entry {
  time_point at{};
  std::string what{};
  std::string name{};
  std::string detail{};  // for a reader; its wording may change
};

// The progress of copy_to(). The stages run in the order listed. Each goes through the whole topic, except
// `fencing`, which waits for the source's workers to finish what they have begun.
struct copy_progress {
  enum class stage { reading, fencing, copying, verifying_source, verifying_target };

  stage at = stage::reading;
  std::size_t done = 0;
  std::size_t total = 0;  // known from the first call on
};

struct copy_result {
  std::size_t records = 0;  // the number of records in the topic
  std::size_t copied = 0;   // how many of them were copied; the rest were in the target already
};

// Thrown by copy_to() if the copy would be unsafe or fails its verification. The message says why.
class copy_refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

class key_waits;
class poll_source;
class request_ticket;
class topic_context;
class worker;
struct topic_id;

// The members that a ledger and offers have in common. Although this class is in `detail`, its public members
// are part of the stable interface of both.
//
// Threads: thread-safe, if the store is. Every member may throw store_error, and blocks while the store
// works.
class worker_base {
 public:
  worker_base(const worker_base&) = delete;
  worker_base& operator=(const worker_base&) = delete;

  // Processes up to `limit` records that are due, and returns how many. It takes turns between what
  // requests have caused and what the clock has, oldest first in each. It records the records' expiry, runs
  // the effects that they owe, or erases them once their retention has ended. Blocking handlers run one after
  // another. Asynchronous handlers are only started, and a later poll stores their results. A handler's
  // exception goes to on_error.
  //
  // A result is stored within 250 ms, or a twentieth of the lease if that is less, and the worker claims
  // beyond its free slots only what it expects to start in that time. What it has not started within a tenth
  // of the lease, it gives back. It renews a lease every quarter of its length, and tries a locked record
  // again every 100 ms. It reads 16 MiB at a time, and while it holds 32 MiB, claims only for its free slots.
  // Without a driver, it can keep to these times only between handlers.
  //
  // An attempt is counted before it begins, so a crash costs one to every effect that was claimed. So that
  // those are not parked for another's fault, a last attempt, or one that follows a crash, is claimed only
  // when it can start at once, and never beside another such. With one slot, each then takes a commit of its
  // own.
  //
  // Throws std::logic_error inside a transaction on a borrowed connection, and on an object returned by in().
  std::size_t poll(std::size_t limit = no_limit);

  // Returns when poll() next has work, judging by what the store holds now. The time may be early. Another
  // instance may write at any time, so while there is a driver the result is at most `max_idle` away.
  [[nodiscard]] std::optional<time_point> next_wake() const;

  [[nodiscard]] time_point now() const;

  // Renews the leases of the records that this worker holds. A driver does this automatically. Without a
  // driver, call this from a handler that may take longer than the lease, or from another thread.
  void keep_alive();

  // The parked effects of up to `limit` records.
  [[nodiscard]] page<parked_effect> parked(std::string_view after = {}, std::size_t limit = 100);

  // As parked(), for the effects that have failed and will be tried again.
  [[nodiscard]] page<parked_effect> retrying(std::string_view after = {}, std::size_t limit = 100);

  // Gives a parked effect a fresh set of attempts. With an empty `idempotency_key`, it returns a corrupt
  // record to work after you have repaired it. Returns false if there is no such effect or record.
  bool retry(std::string_view key, std::string_view idempotency_key);

  // Retries every parked effect, or only those called `name`, and returns how many. The names "last_check"
  // and "pick" select parked last checks and picks. This takes many commits, so after a store_error only some
  // may have been retried.
  std::size_t retry_all(std::string_view name = {});

  // Makes the key's waiting effects due at once, whether they wait for a retry or for a time set by a clock
  // that has since been put back. Parked effects, and reminders whose time has not come, are left alone.
  // Returns false if nothing was waiting.
  bool run_now(std::string_view key);

  // Gives up an effect that is not running, such as a refund that has been made by hand. With an empty
  // `idempotency_key`, it erases a corrupt record. A dropped last check counts as "unpaid", and a dropped
  // pick as "nobody". Returns false if there is no such effect or record, or the effect is running.
  bool drop(std::string_view key, std::string_view idempotency_key);

  // Takes every effect and reminder called `name` out of the topic's rules, or with "last_check", the last
  // check. What is owed already stays owed. The name stays retired even if an instance declares it again.
  // Call this where you declare handlers. Throws std::invalid_argument if this instance declares the name.
  void retire(std::string name);

  // Retires `from`, and hands all that is owed under that name, and its pause, to the effects and reminders
  // called `to`. They keep the idempotency keys that they would have had. Call this where you declare
  // handlers.
  void rename(std::string from, std::string to);

  // Holds back every effect and reminder called `name`, or the "last_check" or "pick", in the whole topic and
  // on every instance. What is paused stays owed, and uses up no attempt. Each returns false if it was so
  // already, and throws std::invalid_argument if the topic does not declare the name. resume() also ends the
  // hold of a `throttled`.
  bool pause(std::string_view name);
  bool resume(std::string_view name);

  [[nodiscard]] statistics stats();

  // Moves the whole topic to another store. From then on this store refuses all but reads of it, and the
  // target serves nothing until the copy is verified. After a store_error, call this again to finish. Throws
  // copy_refused, and leaves this store in use, if a record is corrupt, the target has records of the topic,
  // or a worker has not finished within two minutes.
  copy_result copy_to(store& target, std::function<void(const copy_progress&)> on_progress = {}) const;

 protected:
  // The two spans are the rules that only a ledger has and that only offers have.
  worker_base(store& where, topic_id topic, const std::optional<any_clock>& clock, worker_options options,
              std::optional<saturating_duration> grace, std::optional<saturating_duration> max_search);
  worker_base(store& borrowed, const worker_base& origin);  // for in()
  // Leaves its driver, as if that were destroyed, and aborts the waits. Cancels the awaited requests that
  // have not begun. Waits for the others, and for the handlers that other threads are running, and stores any
  // unsaved results.
  ~worker_base();

  [[nodiscard]] worker& engine() const noexcept { return *worker_; }
  [[nodiscard]] topic_context& context() const noexcept;

 private:
  friend access;

  std::shared_ptr<poll_source> source();
  // As poll() and next_wake(), but a store's failure goes to on_error, and is followed by a pause.
  std::size_t poll_in_test();
  [[nodiscard]] std::optional<time_point> next_wake_in_test() const;
  void start(const std::shared_ptr<request_ticket>& awaited);
  [[nodiscard]] std::shared_ptr<key_waits> waits() const;
  [[nodiscard]] const topic_id& topic() const noexcept;

  std::shared_ptr<worker> worker_;         // what in() returns shares its origin's
  std::unique_ptr<topic_context> joined_;  // set only in what in() returns
};

}  // namespace detail
}  // namespace knell::inline KNELL_DETAIL_ABI
