// Declares a cascade's exchanges and queues on the broker.
#pragma once

#include <string>

#include <knell/detail/rabbitmq/cascade.hpp>
#include <knell/detail/rabbitmq/channel.hpp>
#include <knell/detail/rabbitmq/library.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq {

// Without reject-publish, the broker falls back to at-most-once and says so only in its log.
inline table dead_lettering_to(const std::string& exchange) {
  table arguments;
  arguments.text("x-queue-type", "quorum").text("x-dead-letter-exchange", exchange);
  return arguments.text("x-dead-letter-strategy", "at-least-once").text("x-overflow", "reject-publish");
}

// From the bottom up, so that nothing leads to what is not yet there.
inline void declare(const cascade& names, channel& on) {
  const std::string set_aside = names.set_aside();
  on.declare_exchange(set_aside, "fanout");
  on.declare_queue(set_aside, table().text("x-queue-type", "quorum"));
  on.bind_queue(set_aside, set_aside, "");

  // A dead letter with no route stays in its queue, and 32 of those block it for every topic.
  table strays;
  strays.text("alternate-exchange", set_aside);

  // The limit is for a message that ends the connection of whoever gets it, as undecodable headers do.
  on.declare_exchange(names.exit(), "topic", strays);
  on.declare_queue(names.wake_queue(), dead_lettering_to(set_aside).number("x-delivery-limit", 10));
  on.bind_queue(names.wake_queue(), names.exit(), names.wake_pattern());

  for (int level = 0; level < cascade::levels; ++level) {
    const std::string name = names.level_name(level);
    const std::string below = names.below(level);
    on.declare_exchange(name, "topic", strays);
    on.declare_queue(name,
                     dead_lettering_to(below).number("x-message-ttl", cascade::lifetime(level).count()));
    on.bind_queue(name, name, cascade::pattern(level, true));
    on.bind_exchange(below, name, cascade::pattern(level, false));
  }
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq
