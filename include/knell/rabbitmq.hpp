// RabbitMQ at both ends of a ledger or offers: a driver that the broker wakes, and a publisher for effects.
// Link knell::rabbitmq.
//
// Both take amqp://user:password@host:port/vhost, or amqps:// for TLS. Their constructors connect, and throw
// rabbitmq_error if the broker cannot be used, and std::invalid_argument or std::length_error for a bad
// argument. After that they reconnect by themselves.
// Threads: a publisher is thread-safe. It and a driver each have two threads for the connection.
#pragma once

#include <memory>
#include <string_view>

#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/rabbitmq/library.hpp>
#include <knell/detail/util/access.hpp>
#include <knell/detail/util/fork.hpp>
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

// An effect's handler, which publishes the record's payload unchanged. The message id is the idempotency key,
// and the headers are `topic`, `key`, `outcome` and `effect`. Copies share one connection.
//
// A call returns once the broker has confirmed the message, and throws rabbitmq_error if it did not, or had
// no queue for it. So the effect is tried again. Calls from several threads wait at the same time, so a
// worker keeps as many messages unconfirmed as its concurrency.
class rabbitmq_publisher {
 public:
  // Declares the exchange if it does not exist. The queues are their consumers' to declare.
  rabbitmq_publisher(std::string_view url, rabbitmq_route route, const rabbitmq_options& options = {});

  // There is no move, so that none is ever left empty.
  rabbitmq_publisher(const rabbitmq_publisher&) = default;
  rabbitmq_publisher& operator=(const rabbitmq_publisher&) = default;
  ~rabbitmq_publisher() = default;

  // The outcome is the record's state. An `event_id` header follows, if the effect has one.
  void operator()(const effect& owed) const;

  // The outcome is the event. A `contractor` header follows, if the effect has one.
  void operator()(const offer_effect& owed) const;

 private:
  std::shared_ptr<detail::per_process<detail::rabbitmq::publisher>> publisher_;
};

// Polls a ledger or offers, on a thread of its own, when a delayed message comes from the broker. A message
// only prompts. It also sweeps every `max_idle`, which may be long: that is what a lost message costs.
//
// The broker's errors go to the source's on_error.
class rabbitmq_driver {
 public:
  // Declares the cascade of delay queues. Throws std::logic_error if `source` has a driver already.
  // A scheduler is not taken: its deadlines are one process's, and another might get their wake-ups.
  rabbitmq_driver(std::string_view url, detail::stored_pollable auto& source,
                  const rabbitmq_options& options = {})
      : rabbitmq_driver(url, detail::access::topic(source), detail::source_of(source), options) {}
  rabbitmq_driver(const rabbitmq_driver&) = delete;
  rabbitmq_driver& operator=(const rabbitmq_driver&) = delete;

  // As thread_driver's. The destructor also waits for a call to the broker that is under way.
  ~rabbitmq_driver();
  bool stop(detail::saturating_duration patience);

 private:
  class thread;

  rabbitmq_driver(std::string_view url, const detail::topic_id& topic,
                  const std::shared_ptr<detail::poll_source>& source, const rabbitmq_options& options);

  std::unique_ptr<thread> thread_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/rabbitmq/rabbitmq.ipp>
#endif
