// The members that a ledger and offers have in common. They are public on both, and as stable as the rest.
//
// Threads: thread-safe, if the store is. Every member may throw store_error, and blocks as the store does.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/util/access.hpp>
#include <knell/detail/util/no_limit.hpp>
#include <knell/detail/worker/administration.hpp>
#include <knell/detail/worker/poller.hpp>
#include <knell/detail/worker/worker_context.hpp>
#include <knell/statistics.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline v1::detail {

template <machine M>
class worker {
 public:
  worker(const worker&) = delete;
  worker& operator=(const worker&) = delete;

  // Attends to up to `limit` records that are due, oldest first: records their expiry, runs what they owe, or
  // erases them. Returns how many records. A handler's exception goes to on_error.
  // Throws std::logic_error inside a transaction on a borrowed connection.
  std::size_t poll(std::size_t limit = no_limit) { return poller_.poll(limit); }

  // When poll() next has work, as the store stands; it may be early. Another instance may write at any time,
  // so with a driver it is at most `max_idle` away.
  [[nodiscard]] std::optional<time_point> next_wake() const { return poller_.next_wake(); }

  [[nodiscard]] time_point now() const { return context_.now(); }

  // Renews the leases of the polls that are running. Under a driver that happens by itself. Without one, call
  // this from a handler that may take longer than the lease, or from another thread.
  void keep_alive() { poller_.keep_alive(); }

  // The parked effects of up to `limit` records.
  [[nodiscard]] page<parked_effect> parked(std::string_view after = {}, std::size_t limit = 100) {
    return list_parked(context_, after, limit);
  }

  // Gives a parked effect a fresh set of attempts, or puts a corrupt record that has been mended back to
  // work. False if there is no such thing.
  bool retry(std::string_view key, std::string_view idempotency_key) {
    return remedy_parked(context_, key, idempotency_key, remedy::retry);
  }

  // Gives up on a parked effect, or erases a corrupt record. A last check that is dropped counts as "unpaid",
  // and a pick as "nobody". False if there is no such thing.
  bool drop(std::string_view key, std::string_view idempotency_key) {
    return remedy_parked(context_, key, idempotency_key, remedy::drop);
  }

  [[nodiscard]] statistics stats() { return read_statistics(context_); }

 protected:
  worker(store& where, std::string topic, const std::optional<any_clock>& clock, worker_options options)
      : context_(where, std::move(topic), clock, std::move(options)) {}
  ~worker() = default;

  worker_context<M>& context() noexcept { return context_; }

 private:
  friend access;

  driver_port& port() noexcept { return context_.port; }
  std::optional<time_point> next_work() { return poller_.next_work(); }

  worker_context<M> context_;
  mutable poller<M> poller_{context_};
};

}  // namespace knell::inline v1::detail
