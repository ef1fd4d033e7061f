// The options of the RabbitMQ publisher and driver, and the exception that they throw. knell/rabbitmq.hpp
// includes this.
#pragma once

#include <chrono>
#include <stdexcept>
#include <string>

#include <knell/clock.hpp>
#include <knell/tls_files.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// The broker cannot be reached, has refused something, or did not answer in time. The message never contains
// the password.
class rabbitmq_error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct rabbitmq_options {
  // The time limit for each of these steps: connecting, logging in, a declaration, and a message's confirm.
  detail::saturating_duration timeout = std::chrono::seconds(10);
  // The heartbeat interval, from 1 s to 18 h, rounded up to whole seconds. The broker may lower it. A
  // connection that is silent for two intervals is closed.
  detail::saturating_duration heartbeat = std::chrono::seconds(30);
  // The prefix of the names of a driver's exchanges and queues. Drivers share wake-ups if they have the same
  // virtual host, prefix and topic, so drivers on different stores need different prefixes.
  std::string prefix = "knell";
  tls_files tls{};
};

// Where a publisher's messages go. Each field has at most 255 bytes.
struct rabbitmq_route {
  std::string exchange{};  // empty for the default exchange, whose routing keys are the queues' names
  std::string routing_key{};
  std::string content_type{};            // the payloads' content type; if empty, none is sent
  std::string exchange_type = "direct";  // used to declare the exchange if it does not exist
};

}  // namespace knell::inline KNELL_DETAIL_ABI
