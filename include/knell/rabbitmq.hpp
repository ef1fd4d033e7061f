// RabbitMQ integration for a ledger or offers: a driver that the broker wakes, and a handler that publishes
// effects. Link knell::rabbitmq.
//
// Both classes take amqp://user:password@host:port/vhost, or amqps:// for TLS. Their constructors connect.
// They throw rabbitmq_error if the broker cannot be used, and std::invalid_argument or std::length_error for
// a bad argument. After construction, both reconnect automatically.
//
// Threads: a publisher is thread-safe. A publisher and a driver each run two threads for their connection.
#pragma once

#include <memory>
#include <string_view>

#include <knell/detail/base/access.hpp>
#include <knell/detail/base/fork.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/rabbitmq/library.hpp>
#include <knell/job.hpp>
#include <knell/pollable.hpp>
#include <knell/rabbitmq/options.hpp>
#include <knell/record.hpp>
#include <knell/worker.hpp>

#define KNELL_DETAIL_HAS_RABBITMQ

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail::rabbitmq {
class publisher;
}  // namespace detail::rabbitmq

// An effect handler that publishes the record's payload unchanged. The message id is the idempotency key, and
// the headers are `topic`, `key`, `outcome` and `effect`. Copies share one connection.
//
// A call returns once the broker has confirmed the message. If the broker does not confirm it, or has no
// queue for it, the call throws rabbitmq_error, so the effect is tried again. Calls from several threads wait
// for their confirms concurrently, so a worker can have as many unconfirmed messages as its concurrency.
// For up to a second after the broker has failed, calls fail at once, so that a backlog does not wait out the
// timeout one by one.
class rabbitmq_publisher {
 public:
  // Declares the exchange if it does not exist. Consumers must declare their own queues.
  rabbitmq_publisher(std::string_view url, rabbitmq_route route, const rabbitmq_options& options = {});

  // A move makes a copy, so a publisher is never left empty.
  rabbitmq_publisher(const rabbitmq_publisher&) = default;
  rabbitmq_publisher& operator=(const rabbitmq_publisher&) = default;
  ~rabbitmq_publisher() = default;

  // The `outcome` header is the record's state. An `event_id` header is added if the effect has an event id.
  void operator()(const effect& owed) const;

  // The `outcome` header is the event. A `contractor` header is added if the effect has a contractor.
  void operator()(const offer_effect& owed) const;

 private:
  std::shared_ptr<detail::per_process<detail::rabbitmq::publisher>> publisher_;
};

// Polls a ledger or offers, on a thread of its own, whenever a delayed message arrives from the broker. A
// message only triggers a poll; the store decides what is due. The driver also polls every `max_idle`, so a
// lost message delays work by at most that long. `max_idle` may therefore be long, if that delay is
// acceptable.
//
// A wake-up is acknowledged once the poll has committed and the broker has confirmed the next, so if the
// instance dies before that, another receives it. None is held while the driver waits. Each goes to one
// instance. While that one is busy, the others poll only for their own requests, hints and `max_idle`. An
// instance with no driver sends none. After a crash, the broker may take three minutes to resume
// dead-lettering.
//
// The broker's errors go to the source's on_error, and the driver then wakes by its own timer. It declares
// its queues on each connection, and when a poll that no message prompted finds work. One that exists with
// other arguments is a rabbitmq_error.
class rabbitmq_driver {
 public:
  // Declares the cascade of delay queues. Throws std::logic_error if `source` has a driver already.
  //
  // `source` cannot be a scheduler, because a scheduler's deadlines belong to one process, and the broker
  // might deliver their wake-ups to another.
  rabbitmq_driver(std::string_view url, detail::stored_pollable auto& source,
                  const rabbitmq_options& options = {})
      : rabbitmq_driver(url, detail::access::topic(source), detail::source_of(source), options) {}
  rabbitmq_driver(const rabbitmq_driver&) = delete;
  rabbitmq_driver& operator=(const rabbitmq_driver&) = delete;

  // The destructor and stop() behave as those of thread_driver do. The destructor also waits for any call to
  // the broker that is under way.
  ~rabbitmq_driver();
  bool stop(detail::saturating_duration patience);

 private:
  rabbitmq_driver(std::string_view url, const detail::topic_id& topic,
                  const std::shared_ptr<detail::poll_source>& source, const rabbitmq_options& options);

  std::shared_ptr<detail::source_set> sources_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/impl/rabbitmq.ipp>
#endif
