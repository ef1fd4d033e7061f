// RabbitMQ at both ends of a ledger or offers: a driver that the broker wakes, and a publisher for effects.
// Link knell::rabbitmq.
//
// Both take amqp://user:password@host:port/vhost, or amqps:// for TLS. Their constructors connect, and throw
// rabbitmq_error if the broker cannot be used, and std::invalid_argument or std::length_error for a bad
// argument. After that they reconnect by themselves.
// Threads: a publisher is thread-safe, and has one thread for its heartbeats. A driver has two.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <knell/detail/driver/loop_thread.hpp>
#include <knell/detail/rabbitmq/library.hpp>
#include <knell/detail/rabbitmq/loop.hpp>
#include <knell/detail/rabbitmq/publisher.hpp>
#include <knell/detail/rabbitmq/settings.hpp>
#include <knell/job.hpp>
#include <knell/rabbitmq/options.hpp>
#include <knell/record.hpp>
#include <knell/state.hpp>

namespace knell::inline v1 {

// An effect's handler, which publishes the record's payload unchanged. The message id is the idempotency key,
// and the headers are `topic`, `key`, `outcome` and `effect`. Copies share one connection.
//
// A call returns once the broker has confirmed the message, and throws rabbitmq_error if it did not, or had
// no queue for it. So the effect is tried again.
class rabbitmq_publisher {
 public:
  // Declares the exchange if it does not exist. The queues are their consumers' to declare.
  rabbitmq_publisher(std::string_view url, rabbitmq_route route, const rabbitmq_options& options = {})
      : publisher_(std::make_shared<detail::rabbitmq::publisher>(
            detail::rabbitmq::settings_from(url, options), std::move(route))) {}

  // There is no move, so that none is ever left empty.
  rabbitmq_publisher(const rabbitmq_publisher&) = default;
  rabbitmq_publisher& operator=(const rabbitmq_publisher&) = default;
  ~rabbitmq_publisher() = default;

  // The outcome is the record's state. An `event_id` header follows, if the effect has one.
  void operator()(const effect& owed) const { send(owed, to_string(owed.state), "event_id", owed.event_id); }

  // The outcome is the event. A `contractor` header follows, if the effect has one.
  void operator()(const offer_effect& owed) const {
    send(owed, to_string(owed.event), "contractor", owed.contractor);
  }

 private:
  void send(const auto& owed, std::string_view outcome, std::string_view name, std::string_view value) const {
    detail::rabbitmq::table headers;
    headers.text("topic", owed.topic)
        .text("key", owed.key)
        .text("outcome", outcome)
        .text("effect", owed.name);
    if (!value.empty()) headers.text(name, value);
    publisher_->send(owed.idempotency_key, headers, owed.payload);
  }

  std::shared_ptr<detail::rabbitmq::publisher> publisher_;
};

// Polls a ledger or offers, on a thread of its own, when a delayed message comes from the broker. A message
// only prompts. It also sweeps every `max_idle`, which may be long: that is what a lost message costs.
//
// Errors go to the source's on_error, which must not destroy this driver. An effect's handler may. The
// destructor waits for the handlers that are running, and for a call to the broker that is under way.
class rabbitmq_driver {
 public:
  // Declares the cascade of delay queues. Throws std::logic_error if `source` has a driver already.
  rabbitmq_driver(std::string_view url, detail::rabbitmq::stored_pollable auto& source,
                  const rabbitmq_options& options = {})
      : thread_(std::make_shared<detail::rabbitmq::loop>(detail::rabbitmq::settings_from(url, options),
                                                         options.prefix, source)) {}

 private:
  detail::loop_thread<detail::rabbitmq::loop> thread_;
};

}  // namespace knell::inline v1
