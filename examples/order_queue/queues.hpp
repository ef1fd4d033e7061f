// The shop's own connection to its queues, on rabbitmq-c. A real shop has such code already, in whatever
// client.
//
// It asks for each message, rather than subscribing, to know when a queue is empty. Its channel is in
// transaction mode, so that a message which is set aside is safe in one queue before it leaves the other.
#pragma once

#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp.h>
#include <amqp_tcp_socket.h>
#endif

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include <sys/time.h>

namespace shop {

struct message {
  std::uint64_t tag;
  std::string body;
};

class queues {
 public:
  // Declares the layout. A queue that exists is used as it is.
  explicit queues(std::string url) {
    amqp_connection_info to{};
    if (amqp_parse_url(url.data(), &to) != AMQP_STATUS_OK || to.ssl != 0) {
      throw std::invalid_argument("this example takes an amqp:// URL, in ASCII, with @ : / percent-encoded");
    }
    const timeval timeout{10, 0};
    amqp_set_rpc_timeout(state(), &timeout);
    if (amqp_socket_open_noblock(amqp_tcp_socket_new(state()), to.host, to.port, &timeout) !=
        AMQP_STATUS_OK) {
      throw std::runtime_error("the broker cannot be reached");
    }
    check(amqp_login(state(), *to.vhost != '\0' ? to.vhost : "/", 0, AMQP_DEFAULT_FRAME_SIZE,
                     /*heartbeat=*/10, AMQP_SASL_METHOD_PLAIN, to.user, to.password));
    open_channel();
    for (const char* queue : {"order_queue", "payment_queue", "order_refund_queue", "order_rejected_queue",
                              "order_cancel_queue"}) {
      declare(queue);
    }
    amqp_queue_bind(state(), channel_, text("order_cancel_queue"), text("order_cancel_exchange"),
                    text("order_cancel"), {});
    check();
  }

  std::optional<message> get(const char* queue) {
    amqp_maybe_release_buffers(state());
    const amqp_rpc_reply_t answer = amqp_basic_get(state(), channel_, text(queue), /*no_ack=*/0);
    check(answer);
    if (answer.reply.id != AMQP_BASIC_GET_OK_METHOD) return std::nullopt;
    const std::uint64_t tag = static_cast<const amqp_basic_get_ok_t*>(answer.reply.decoded)->delivery_tag;
    amqp_message_t content{};
    check(amqp_read_message(state(), channel_, &content, 0));
    const std::unique_ptr<amqp_message_t, void (*)(amqp_message_t*)> owner(&content, amqp_destroy_message);
    return message{tag, {static_cast<const char*>(content.body.bytes), content.body.len}};
  }

  // If a send fails, so does the commit after it.
  void acknowledge(const message& done) {
    amqp_basic_ack(state(), channel_, done.tag, 0);
    amqp_tx_commit(state(), channel_);
    check();
  }

  void set_aside(message bad, const char* cause) {
    amqp_table_entry_t header{text("cause"), {AMQP_FIELD_KIND_UTF8, {.bytes = text(cause)}}};
    amqp_basic_properties_t properties{};
    properties._flags = AMQP_BASIC_DELIVERY_MODE_FLAG | AMQP_BASIC_HEADERS_FLAG;
    properties.delivery_mode = AMQP_DELIVERY_PERSISTENT;
    properties.headers = {1, &header};
    amqp_basic_publish(state(), channel_, text(""), text("order_rejected_queue"), 0, 0, &properties,
                       {bad.body.size(), bad.body.data()});
    acknowledge(bad);
  }

 private:
  static amqp_bytes_t text(const char* characters) { return amqp_cstring_bytes(characters); }
  [[nodiscard]] amqp_connection_state_t state() const { return state_.get(); }

  void check() const { check(amqp_get_rpc_reply(state())); }
  static void check(const amqp_rpc_reply_t& answer) {
    if (answer.reply_type == AMQP_RESPONSE_NORMAL) return;
    if (answer.reply_type != AMQP_RESPONSE_SERVER_EXCEPTION) {
      throw std::runtime_error(std::string("the broker: ") + amqp_error_string2(answer.library_error));
    }
    const amqp_bytes_t why =
        answer.reply.id == AMQP_CHANNEL_CLOSE_METHOD
            ? static_cast<const amqp_channel_close_t*>(answer.reply.decoded)->reply_text
            : static_cast<const amqp_connection_close_t*>(answer.reply.decoded)->reply_text;
    throw std::runtime_error("the broker: " + std::string(static_cast<const char*>(why.bytes), why.len));
  }

  void open_channel() {
    amqp_channel_open(state(), ++channel_);
    check();
    amqp_tx_select(state(), channel_);
    check();
  }

  // The broker closes a channel that asks after a missing queue.
  void declare(const char* queue) {
    if (amqp_queue_declare(state(), channel_, text(queue), /*passive=*/1, 0, 0, 0, {}) != nullptr) return;
    amqp_channel_close_ok_t agreed{};
    amqp_send_method(state(), channel_, AMQP_CHANNEL_CLOSE_OK_METHOD, &agreed);
    open_channel();
    amqp_queue_declare(state(), channel_, text(queue), 0, /*durable=*/1, 0, 0, {});
    check();
  }

  std::unique_ptr<amqp_connection_state_t_, int (*)(amqp_connection_state_t)> state_{amqp_new_connection(),
                                                                                     amqp_destroy_connection};
  amqp_channel_t channel_ = 0;
};

}  // namespace shop
