// Declares a cascade's exchanges and queues on the broker.
#pragma once

#include <string>

#include <knell/detail/rabbitmq/cascade.hpp>
#include <knell/detail/rabbitmq/channel.hpp>
#include <knell/detail/rabbitmq/library.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq {

// Without reject-publish, the broker falls back to at-most-once dead-lettering and says so only in its log.
inline table dead_lettering_to(const std::string& exchange) {
  table arguments;
  arguments.text("x-queue-type", "quorum").text("x-dead-letter-exchange", exchange);
  return arguments.text("x-dead-letter-strategy", "at-least-once").text("x-overflow", "reject-publish");
}

// The levels are declared from the bottom up, so that nothing routes to an exchange or queue that does not
// exist yet.
inline void declare(const cascade& names, channel& on) {
  const std::string set_aside = names.set_aside();
  on.declare_exchange(set_aside, "fanout");
  on.declare_queue(set_aside, table().text("x-queue-type", "quorum"));
  on.bind_queue(set_aside, set_aside, "");

  // A dead-lettered message with no route stays in its queue, and 32 of those block that queue for every
  // topic. So an alternate exchange takes the messages that have no route.
  table strays;
  strays.text("alternate-exchange", set_aside);

  // The delivery limit sets aside a message that breaks the connection of every consumer that receives it, as
  // one with undecodable headers does.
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
