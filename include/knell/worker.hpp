// What ledgers and offers have in common: limits, the options of the worker that runs their effects, what an
// operator is shown, and members such as poll() and stats().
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
#include <knell/detail/util/access.hpp>
#include <knell/detail/util/no_limit.hpp>
#include <knell/statistics.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

class store;

// In bytes. Only a payload may be empty. What is over its limit is refused with std::length_error.
inline constexpr std::size_t max_key_size = 1024;  // also of an event id and of a contractor
inline constexpr std::size_t max_payload_size = std::size_t{256} * 1024;
inline constexpr std::size_t max_name_size = 128;  // of a topic and of an effect

// The pause after a failure starts at `first_delay` and doubles up to `max_delay`. By default the last try
// comes about four hours after the first.
struct retry_policy {
  int max_attempts = 16;
  detail::saturating_duration first_delay = std::chrono::seconds(1);
  detail::saturating_duration max_delay = std::chrono::hours(1);
  // From 0 to 1. With 0.2 each pause is within 20% either way, and the same for a given effect and attempt.
  double jitter = 0;
};

// How one run of an effect, a last check or a pick ended.
struct attempt_report {
  enum class outcome {
    done,
    failed,
    timed_out,
    postponed,  // it threw retry_after
    given_up,   // it threw give_up
    stopped,    // its driver stopped, and it costs no attempt
  };

  std::string topic{};
  std::string key{};
  std::string name{};  // the effect's, or "last_check" or "pick"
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
  // How long a worker may be silent before another takes its work.
  detail::saturating_duration lease = std::chrono::seconds(30);
  // The longest that a driver sleeps, since another instance may write to the store at any time.
  detail::saturating_duration max_idle = std::chrono::seconds(1);
  // How long a record still answers, once nothing is owed or parked.
  detail::saturating_duration retention = std::chrono::days(30);
  retry_policy retry{};
  // Hears of what has no caller to be thrown to, under no lock. Default: one line on stderr.
  std::function<void(std::exception_ptr)> on_error{};
  // The most records that are claimed, and written, in one commit: 1 to 10,000.
  std::size_t batch_size = 500;
  // The most effects, last checks and picks in flight: 1 to 10,000. Above 1, a driver runs blocking handlers
  // on threads of its own, so they and the two hooks must be thread-safe.
  std::size_t concurrency = 1;
  // Of one attempt. When it has passed, the attempt has failed and its stop_signal is raised.
  detail::saturating_duration timeout = never;
  // Hears of each attempt that ends, under no lock, for logs and tracing. Its result may not be stored yet.
  std::function<void(const attempt_report&)> on_attempt{};
};

// Part of a list. Pass `next` as `after` for the following part; it is empty at the end. A page before the
// end may be short.
template <class Item>
struct page {
  std::vector<Item> items{};
  std::string next{};
};

// An effect that has used its last attempt. A corrupt record is listed as one too, with the `event` "corrupt"
// and no idempotency key.
struct parked_effect {
  std::string key{};
  std::string idempotency_key{};
  std::string
      event{};  // what it was owed for: "expired", "refused", "reminder", "last_check", "offered", ...
  std::string name{};
  int attempts = 0;
  std::string error{};  // the start of the last attempt's message
};

// An effect, a last check or a pick that a record still owes.
struct owed_effect {
  std::string name{};   // empty for a last check or a pick
  std::string event{};  // as in parked_effect
  std::string idempotency_key{};
  std::string error{};  // the start of the last failed attempt's message
  int attempts = 0;     // one that is running counts
  bool parked = false;
  // `never` if it is parked. If that time has passed, it is running or waits for a worker.
  time_point next_attempt = never;
};

// How far a copy has got. Each stage goes through the whole topic, in this order.
struct copy_progress {
  enum class stage { reading, comparing, copying, verifying_source, verifying_target };

  stage at = stage::reading;
  std::size_t done = 0;
  std::size_t total = 0;  // it is 0 until the source has been read
};

struct copy_result {
  std::size_t records = 0;  // in the topic
  std::size_t copied = 0;   // the rest were in the target already
};

// A copy would be unsafe, or has failed its verification. The message says why.
class copy_refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

class key_waits;
class poll_source;
class worker;
struct topic_id;

// The members that a ledger and offers have in common. They are public on both, and as stable as the rest.
//
// Threads: thread-safe, if the store is. Every member may throw store_error, and blocks as the store does.
class worker_base {
 public:
  worker_base(const worker_base&) = delete;
  worker_base& operator=(const worker_base&) = delete;

  // Attends to up to `limit` records that are due, oldest first: records their expiry, runs what they owe, or
  // erases them. Returns how many records. It runs blocking handlers in turn and starts asynchronous ones,
  // whose results a later poll stores. A handler's exception goes to on_error. Throws std::logic_error inside
  // a transaction on a borrowed connection, and on what in() has returned.
  std::size_t poll(std::size_t limit = no_limit);

  // When poll() next has work, as the store stands; it may be early. Another instance may write at any time,
  // so with a driver it is at most `max_idle` away.
  [[nodiscard]] std::optional<time_point> next_wake() const;

  [[nodiscard]] time_point now() const;

  // Renews the leases of the records in hand. Under a driver that happens by itself. Without one, call
  // this from a handler that may take longer than the lease, or from another thread.
  void keep_alive();

  // The parked effects of up to `limit` records.
  [[nodiscard]] page<parked_effect> parked(std::string_view after = {}, std::size_t limit = 100);

  // Gives a parked effect a fresh set of attempts, or puts a corrupt record that has been mended back to
  // work. False if there is no such thing.
  bool retry(std::string_view key, std::string_view idempotency_key);

  // As retry(), for every parked effect, or for those of one name; "last_check" and "pick" name those two.
  // Returns how many. It takes many commits, so after a store_error some have been retried.
  std::size_t retry_all(std::string_view name = {});

  // Makes the key's effects that wait for a retry, or for a clock that has since been put back, due at once.
  // It leaves what is parked, and reminders whose time has not come. False if nothing was waiting.
  bool run_now(std::string_view key);

  // Gives up on a parked effect, or erases a corrupt record. A last check that is dropped counts as "unpaid",
  // and a pick as "nobody". False if there is no such thing.
  bool drop(std::string_view key, std::string_view idempotency_key);

  [[nodiscard]] statistics stats();

  // Copies the whole topic to another store, and verifies it. Stop every instance first. To resume a copy,
  // call it again. Throws copy_refused if a worker holds a record, the source changes, or the target has a
  // record that the source does not.
  copy_result copy_to(store& target, std::function<void(const copy_progress&)> on_progress = {}) const;

 protected:
  explicit worker_base(std::shared_ptr<worker> engine) noexcept;
  worker_base(store& borrowed, const worker_base& origin);  // for in()
  // Waits for handlers that other threads are running, and tries once to store the results that it holds.
  ~worker_base();

  [[nodiscard]] worker& engine() const noexcept { return *worker_; }

 private:
  friend access;

  std::shared_ptr<poll_source> source();
  [[nodiscard]] std::shared_ptr<key_waits> waits() const;
  [[nodiscard]] const topic_id& topic() const noexcept;

  std::shared_ptr<worker> worker_;
};

}  // namespace detail
}  // namespace knell::inline KNELL_DETAIL_ABI
