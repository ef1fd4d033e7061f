// A connection's one channel, in confirm mode. All that it declares is durable.
//
// It puts messages together from frames itself: the library's functions for that have no timeout, keep a body
// of any size, and take a confirm for an error.
// Invariant: at most one message awaits its confirm, so any confirm or return is that one's.
// Threads: one owner.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/rabbitmq/connection.hpp>
#include <knell/detail/rabbitmq/library.hpp>
#include <knell/detail/rabbitmq/settings.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/rabbitmq/options.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq {

enum class delivery_tag : std::uint64_t {};

struct delivery {
  static constexpr std::size_t most_kept = 1024;

  delivery_tag tag;
  std::string body{};  // only its start, if it is longer than `most_kept`
};

struct message {
  std::string_view exchange;
  std::string_view routing_key;
  std::string_view body;
  amqp_basic_properties_t properties{};
};

class channel {
 public:
  channel(const settings& how, std::string_view name) : to_(how, name) { open(); }

  [[nodiscard]] const connection& line() const noexcept { return to_; }

  bool has_exchange(std::string_view name) {
    amqp_exchange_declare(state(), id, bytes(name), bytes("direct"), /*passive=*/1, 0, 0, 0, table().get());
    const amqp_rpc_reply_t answer = amqp_get_rpc_reply(state());
    if (answer.reply_type != AMQP_RESPONSE_SERVER_EXCEPTION || answer.reply.id != AMQP_CHANNEL_CLOSE_METHOD ||
        as<amqp_channel_close_t>(answer.reply).reply_code != AMQP_NOT_FOUND) {
      check("look for the exchange " + in_quotes(name));
      return true;
    }
    amqp_channel_close_ok_t agreed{};
    to_.check(amqp_send_method(state(), id, AMQP_CHANNEL_CLOSE_OK_METHOD, &agreed), "close a channel");
    open();
    return false;
  }

  void declare_exchange(std::string_view name, std::string_view type, const table& arguments = {}) {
    amqp_exchange_declare(state(), id, bytes(name), bytes(type), 0, /*durable=*/1, 0, 0, arguments.get());
    check("declare the exchange " + in_quotes(name));
  }

  void declare_queue(std::string_view name, const table& arguments) {
    amqp_queue_declare(state(), id, bytes(name), 0, /*durable=*/1, 0, 0, arguments.get());
    check("declare the queue " + in_quotes(name));
  }

  void bind_queue(std::string_view queue, std::string_view source, std::string_view pattern) {
    amqp_queue_bind(state(), id, bytes(queue), bytes(source), bytes(pattern), table().get());
    check("bind the queue " + in_quotes(queue));
  }

  void bind_exchange(std::string_view exchange, std::string_view source, std::string_view pattern) {
    amqp_exchange_bind(state(), id, bytes(exchange), bytes(source), bytes(pattern), table().get());
    check("bind the exchange " + in_quotes(exchange));
  }

  void consume(std::string_view queue, std::uint16_t prefetch) {
    amqp_basic_qos(state(), id, 0, prefetch, 0);
    check("set a prefetch limit");
    amqp_basic_consume(state(), id, bytes(queue), bytes({}), 0, 0, 0, table().get());
    check("consume from the queue " + in_quotes(queue));
  }

  // Persistent and mandatory. Returns once the broker has confirmed it, and has not returned it.
  void publish(message what, const time_limit& limit) {
    const std::string task = "publish to the exchange " + in_quotes(what.exchange) +
                             " with the routing key " + in_quotes(what.routing_key);
    what.properties._flags |= AMQP_BASIC_DELIVERY_MODE_FLAG;
    what.properties.delivery_mode = AMQP_DELIVERY_PERSISTENT;
    confirmed_ = false;
    refusal_.clear();
    const int status = amqp_basic_publish(state(), id, bytes(what.exchange), bytes(what.routing_key),
                                          /*mandatory=*/1, 0, &what.properties, bytes(what.body));
    if (!limit.reached()) to_.check(status, task);
    while (!confirmed_) {
      const std::optional<amqp_frame_t> frame = status == AMQP_STATUS_OK ? to_.receive(limit) : std::nullopt;
      if (!frame) to_.give_up("cannot " + task + ": it was not confirmed within the timeout" + hindrance_);
      take_in(*frame);
    }
    if (!refusal_.empty()) fail<rabbitmq_error>(to_.how().about() + "cannot " + task + ": " + refusal_);
  }

  // What has been delivered, without waiting. Call it often: it also keeps the heartbeats going.
  std::vector<delivery> take() {
    while (const auto frame = to_.receive(time_limit(duration::zero()))) take_in(*frame);
    return std::exchange(delivered_, {});
  }

  void acknowledge(delivery_tag tag) {
    to_.check(amqp_basic_ack(state(), id, static_cast<std::uint64_t>(tag), 0), "acknowledge a message");
  }

  // To the queue's dead-letter exchange.
  void reject(delivery_tag tag) {
    to_.check(amqp_basic_reject(state(), id, static_cast<std::uint64_t>(tag), 0), "reject a message");
  }

 private:
  static constexpr amqp_channel_t id = 1;

  [[nodiscard]] amqp_connection_state_t state() const noexcept { return to_.state(); }
  void check(const std::string& task) { to_.check(amqp_get_rpc_reply(state()), task); }

  void open() {
    amqp_channel_open(state(), id);
    check("open a channel");
    amqp_confirm_select(state(), id);
    check("turn confirms on");
  }

  // The content of a returned message follows no delivery, and is passed over.
  void take_in(const amqp_frame_t& frame) {
    if (frame.frame_type == AMQP_FRAME_METHOD) {
      take_in(frame.payload.method);
      return;
    }
    if (!arriving_) return;
    if (frame.frame_type == AMQP_FRAME_HEADER) {
      bytes_to_come_ = frame.payload.properties.body_size;
    } else {
      const std::string_view part = text_of(frame.payload.body_fragment);
      arriving_->body += part.substr(0, delivery::most_kept - arriving_->body.size());
      bytes_to_come_ -= std::min<std::uint64_t>(part.size(), bytes_to_come_);
    }
    if (bytes_to_come_ > 0) return;
    delivered_.push_back(std::move(*arriving_));
    arriving_.reset();
  }

  void take_in(const amqp_method_t& method) {
    switch (method.id) {
      case AMQP_BASIC_DELIVER_METHOD:
        arriving_ = delivery{delivery_tag{as<amqp_basic_deliver_t>(method).delivery_tag}};
        break;
      case AMQP_BASIC_RETURN_METHOD: refusal_ = "no queue is bound for it, so it was returned"; break;
      case AMQP_BASIC_NACK_METHOD: refusal_ = "a queue refused it, being full or down"; [[fallthrough]];
      case AMQP_BASIC_ACK_METHOD: confirmed_ = true; break;
      case AMQP_CONNECTION_BLOCKED_METHOD:
        hindrance_ = ", as the broker is ";
        hindrance_ += text_of(as<amqp_connection_blocked_t>(method).reason);
        break;
      case AMQP_CONNECTION_UNBLOCKED_METHOD: hindrance_.clear(); break;
      case AMQP_BASIC_CANCEL_METHOD: to_.give_up("it ended the subscription: the queue is deleted or down");
      case AMQP_CHANNEL_CLOSE_METHOD:
      case AMQP_CONNECTION_CLOSE_METHOD: to_.give_up(reason_in(method));
      default: break;
    }
  }

  connection to_;
  bool confirmed_ = false;
  std::string refusal_;
  std::string hindrance_;  // why the broker has stopped reading, if it has
  std::optional<delivery> arriving_;
  std::uint64_t bytes_to_come_ = 0;
  std::vector<delivery> delivered_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq
