// What the RabbitMQ publisher and driver are given, and what they throw. Include knell/rabbitmq.hpp.
#pragma once

#include <chrono>
#include <stdexcept>
#include <string>

#include <knell/clock.hpp>
#include <knell/tls_files.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// The broker cannot be reached, has refused something, or did not answer in time. It shows no password.
class rabbitmq_error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct rabbitmq_options {
  // For connecting, for logging in, for each declaration, and for each message's confirm.
  detail::saturating_duration timeout = std::chrono::seconds(10);
  // From 1 s to 18 h, rounded up to seconds. The broker may lower it. Twice this of silence ends a
  // connection.
  detail::saturating_duration heartbeat = std::chrono::seconds(30);
  // What the names of a driver's exchanges and queues start with. Drivers share wake-ups if they have the
  // same virtual host, prefix and topic, so those on different stores need different prefixes.
  std::string prefix = "knell";
  tls_files tls{};
};

// Where a publisher's messages go. Each field has at most 255 bytes.
struct rabbitmq_route {
  std::string exchange{};  // empty: the default exchange, whose routing keys are the queues' names
  std::string routing_key{};
  std::string content_type{};            // of the payloads; empty: none is sent
  std::string exchange_type = "direct";  // to declare it with, if it does not exist
};

}  // namespace knell::inline KNELL_DETAIL_ABI
