// The state that the copies of a rabbitmq_publisher share: one connection, which is reopened when it is lost,
// and a thread that keeps its heartbeats going.
//
// Any number of calls can wait for their confirms at once. One of them, the watcher, waits on the socket on
// behalf of all.
// Invariant: no call fails because the broker closed the connection while it was idle.
// Threads: thread-safe. `use_mutex_` guards the connection and the back-off, and is released while a call
// waits.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/rabbitmq/channel.hpp>
#include <knell/detail/rabbitmq/library.hpp>
#include <knell/detail/rabbitmq/settings.hpp>
#include <knell/detail/rabbitmq/waker.hpp>
#include <knell/detail/records/types/limits.hpp>
#include <knell/detail/stores/net/sockets.hpp>
#include <knell/rabbitmq/options.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq {

class publisher {
 public:
  publisher(settings how, rabbitmq_route route) : how_(std::move(how)), route_(std::move(route)) {
    check_size("the exchange's name", route_.exchange.size(), longest_name);
    check_size("the routing key", route_.routing_key.size(), longest_name);
    check_size("the content type", route_.content_type.size(), longest_name);
    check_text("the exchange's type", route_.exchange_type, longest_name);
    link_ = connect();
    tender_ = std::thread([this] {
      while (!waker_.wait(tending_interval).stopped) tend();
    });
  }
  publisher(const publisher&) = delete;
  publisher& operator=(const publisher&) = delete;

  ~publisher() {
    waker_.raise(&waker::flags::stopped);
    tender_.join();
  }

  // For a while after the broker has failed, calls throw the same error immediately. Otherwise each effect of
  // a batch would wait for the broker in turn, and delay the rest.
  void send(std::string_view id, const table& headers, std::string_view body) {
    check_size("the message id", id.size(), longest_name);
    std::unique_lock lock(use_mutex_);
    const steady_time began = std::chrono::steady_clock::now();
    if (failure_ && began < next_try_) fail<rabbitmq_error>(*failure_);

    read();
    std::shared_ptr<link> used = link_;
    std::shared_ptr<const confirmation> awaited;
    const std::exception_ptr error = attempt([&] {
      if (!used) used = link_ = connect();
      const time_limit limit(how_.timeout);
      awaited = used->through.send(compose(id, headers, body), limit);
      await(*used, *awaited, limit, lock);
    });
    if (!error) {
      pauses_.reset();
      used->through.check(*awaited);
      return;
    }
    if (used == link_) drop(error);
    if (!link_) {
      failure_ = message_of(error);
      const duration took = std::chrono::ceil<duration>(std::chrono::steady_clock::now() - began);
      if (began >= failed_at_)
        next_try_ = time_limit((std::max)(pauses_.next(), (std::min)(took, back_off::most))).end();
      failed_at_ = std::chrono::steady_clock::now();
    }
    std::rethrow_exception(error);
  }

 private:
  // This is well below the shortest heartbeat interval, which is one second.
  static constexpr std::chrono::milliseconds tending_interval{200};

  // The calls that wait on a connection share ownership of it, so that its socket stays open until the last
  // of them has returned.
  struct link {
    explicit link(const settings& how) : through(how, "knell publisher") {}

    channel through;
    interrupter signal;  // wakes the watcher when another thread may have read its confirm
    bool has_watcher = false;
    std::optional<std::string> failure;
  };

  // An exchange that exists is used as it is, whatever its type.
  std::shared_ptr<link> connect() {
    auto opened = std::make_shared<link>(how_);
    if (!route_.exchange.empty() && !opened->through.has_exchange(route_.exchange)) {
      opened->through.declare_exchange(route_.exchange, route_.exchange_type);
    }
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

  void await(link& on, const confirmation& awaited, const time_limit& limit,
             std::unique_lock<std::mutex>& lock) {
    const auto is_over = [&] { return awaited.has_come || on.failure; };
    for (read(); !is_over();) {
      if (limit.reached()) on.through.time_out(awaited);
      if (on.has_watcher) {
        wait_within(limit, changed_, lock, [&] { return is_over() || !on.has_watcher; });
        continue;
      }
      on.has_watcher = true;
      on.signal.lower();
      lock.unlock();
      static_cast<void>(on.signal.wait(on.through.line().socket(), limit));
      lock.lock();
      on.has_watcher = false;
      read();
    }
    if (!awaited.has_come) fail<rabbitmq_error>(on.failure.value_or(""));
  }

  // Processes the frames that have already arrived, without waiting for more.
  void read() {
    if (!link_) return;
    if (const std::exception_ptr error = attempt([this] { link_->through.take(); })) {
      drop(error);
    } else {
      tell_waiters();
    }
  }

  void drop(const std::exception_ptr& cause) {
    if (!link_) return;
    link_->failure = message_of(cause);
    tell_waiters();
    link_ = nullptr;
  }

  void tell_waiters() noexcept {
    if (link_->has_watcher) link_->signal.raise();
    changed_.notify_all();
  }

  void tend() noexcept {
    if (const std::unique_lock idle(use_mutex_, std::try_to_lock); idle) attempt([this] { read(); });
  }

  const settings how_;
  const rabbitmq_route route_;

  std::mutex use_mutex_;
  std::condition_variable changed_;
  std::shared_ptr<link> link_;
  std::optional<std::string> failure_;
  steady_time failed_at_{};  // calls that began before this time do not extend the back-off
  steady_time next_try_{};
  back_off pauses_;

  waker waker_;
  std::thread tender_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq
