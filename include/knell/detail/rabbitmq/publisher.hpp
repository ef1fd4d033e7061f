// What the copies of a publisher share: one connection, opened again when it is lost, and a thread that keeps
// its heartbeats going and cuts a send that the broker has stopped reading.
//
// Invariant: a connection that the broker closed while it was idle fails no call.
// Threads: thread-safe. `use_mutex_` guards the connection and the back-off, and is held for a whole call.
// `watch_mutex_` is taken after it, and guards `watched_`.
#pragma once

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/rabbitmq/channel.hpp>
#include <knell/detail/rabbitmq/library.hpp>
#include <knell/detail/rabbitmq/settings.hpp>
#include <knell/detail/util/back_off.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/scope_exit.hpp>
#include <knell/detail/worker/heartbeat.hpp>
#include <knell/rabbitmq/options.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq {

class publisher {
 public:
  publisher(settings how, rabbitmq_route route) : how_(std::move(how)), route_(std::move(route)) {
    check_size("the exchange's name", route_.exchange.size(), longest_name);
    check_size("the routing key", route_.routing_key.size(), longest_name);
    check_size("the content type", route_.content_type.size(), longest_name);
    check_text("the exchange's type", route_.exchange_type, longest_name);
    const std::scoped_lock lock(use_mutex_);
    connect();
  }

  // For a while after the broker has failed, calls share that error at once. Or each effect of a batch would
  // wait in turn, and hold up the rest.
  void send(std::string_view id, const table& headers, std::string_view body) {
    check_size("the message id", id.size(), longest_name);
    const std::scoped_lock lock(use_mutex_);
    const steady_time began = std::chrono::steady_clock::now();
    if (failure_ && began < next_try_) std::rethrow_exception(failure_);

    const std::exception_ptr error = attempt([&] { publish(compose(id, headers, body)); });
    if (error && (!channel_ || channel_->line().spent())) {
      channel_.reset();
      failure_ = error;
      const duration took = std::chrono::ceil<duration>(std::chrono::steady_clock::now() - began);
      next_try_ = time_limit((std::max)(pauses_.next(), (std::min)(took, back_off::most))).end();
    } else {
      pauses_.reset();
    }
    if (error) std::rethrow_exception(error);
  }

 private:
  // Well within the shortest heartbeat, which is a second.
  static constexpr std::chrono::milliseconds tending_interval{200};

  struct watch {
    const connection* line;
    time_limit limit;
  };

  // An exchange that exists is used as it is, whatever its type.
  channel& connect() {
    scope_exit undo([this] { channel_.reset(); });
    channel& opened = channel_.emplace(how_, "knell publisher");
    if (!route_.exchange.empty() && !opened.has_exchange(route_.exchange)) {
      opened.declare_exchange(route_.exchange, route_.exchange_type);
    }
    undo.dismiss();
    return opened;
  }

  [[nodiscard]] message compose(std::string_view id, const table& headers, std::string_view body) const {
    message made{route_.exchange, route_.routing_key, body};
    made.properties._flags = AMQP_BASIC_MESSAGE_ID_FLAG | AMQP_BASIC_HEADERS_FLAG;
    if (!route_.content_type.empty()) made.properties._flags |= AMQP_BASIC_CONTENT_TYPE_FLAG;
    made.properties.message_id = bytes(id);
    made.properties.headers = headers.get();
    made.properties.content_type = bytes(route_.content_type);
    return made;
  }

  void publish(const message& what) {
    drop_if_lost();
    channel& through = channel_ ? *channel_ : connect();
    const time_limit limit(how_.timeout);
    set_watch(watch{&through.line(), limit});
    const scope_exit unwatch([this] { set_watch(std::nullopt); });
    through.publish(what, limit);
  }

  void drop_if_lost() noexcept {
    if (channel_ && attempt([&idle = *channel_] { idle.take(); })) channel_.reset();
  }

  void set_watch(std::optional<watch> next) noexcept {
    const std::scoped_lock lock(watch_mutex_);
    watched_ = next;
  }

  void tend() noexcept {
    if (const std::unique_lock idle(use_mutex_, std::try_to_lock); idle) {
      drop_if_lost();
      return;
    }
    const std::scoped_lock lock(watch_mutex_);
    if (watched_ && watched_->limit.reached()) watched_->line->cut();
  }

  const settings how_;
  const rabbitmq_route route_;

  std::mutex use_mutex_;
  std::optional<channel> channel_;
  std::exception_ptr failure_;
  steady_time next_try_{};
  back_off pauses_;

  std::mutex watch_mutex_;
  std::optional<watch> watched_;

  heartbeat tender_{tending_interval, [this] { tend(); }};  // last, since it uses the rest
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq
