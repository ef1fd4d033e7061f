// An order gateway that speaks lines of text: "ORDER 7" and "PAY 7". It runs on one thread.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include <asio.hpp>

#include <knell/asio.hpp>

namespace gateway {

using namespace std::chrono_literals;

inline constexpr auto time_to_pay = 30min;
inline constexpr auto time_remembered = 24h;  // for which a late or repeated payment gets a true answer
inline constexpr auto idle_timeout = 5min;
inline constexpr auto heartbeat = 30s;
inline constexpr auto first_retry = 1s;
inline constexpr auto slowest_retry = 10min;

// Any stream socket converts to this.
using socket = asio::generic::stream_protocol::socket;

struct warehouse {
  std::function<bool(const std::string& order)> ship;  // false if it should be asked again
  std::function<void(const std::string& order)> release;
};

// It must outlive the running of its executor.
class shop {
 public:
  shop(asio::any_io_executor executor, warehouse stock)
      : executor_(std::move(executor)), stock_(std::move(stock)) {}

  void serve(socket peer) {
    const auto client = std::make_shared<connection>(std::move(peer));
    const auto hang_up = [client](const std::exception_ptr& /*error*/) {
      client->peer.close();
      client->quiet.cancel();
    };
    asio::co_spawn(executor_, read(*client), hang_up);
    asio::co_spawn(executor_, write(*client), hang_up);
  }

 private:
  struct connection {
    explicit connection(socket accepted) : peer(std::move(accepted)), quiet(peer.get_executor()) {}

    socket peer;
    knell::timer quiet;  // it is cancelled when there is something to write
    std::string unsent;
  };

  // Their handlers may use the shop, because a scoped_deadline ends its handler with it.
  struct order {
    knell::scoped_deadline payment;
    knell::scoped_deadline memory;
  };

  // The token gives up on a client that has not finished its read or write in time.
  static auto in_time() { return knell::cancel_after(idle_timeout, asio::use_awaitable); }

  asio::awaitable<void> read(connection& client) {
    constexpr std::size_t longest_line = 256;
    for (std::string input;;) {
      const std::size_t size = co_await asio::async_read_until(
          client.peer, asio::dynamic_buffer(input, longest_line), '\n', in_time());
      client.unsent += answer(input.substr(0, input.find_first_of("\r\n"))) + '\n';
      client.quiet.cancel();
      input.erase(0, size);
    }
  }

  static asio::awaitable<void> write(connection& client) {
    while (client.peer.is_open()) {
      if (client.unsent.empty()) {
        asio::error_code woken;
        client.quiet.expires_after(heartbeat);
        co_await client.quiet.async_wait(asio::redirect_error(asio::use_awaitable, woken));
        if (!woken) client.unsent += "PING\n";
        if (client.unsent.empty()) break;  // the connection has closed
      }
      const std::string output = std::exchange(client.unsent, {});
      co_await asio::async_write(client.peer, asio::buffer(output), in_time());
    }
  }

  std::string answer(const std::string& line) {
    if (line.starts_with("ORDER ")) return place(line.substr(6));
    if (line.starts_with("PAY ")) return pay(line.substr(4));
    return "say ORDER or PAY";
  }

  std::string place(const std::string& id) {
    if (orders_.contains(id)) return "duplicate";
    orders_[id] = {deadlines_.after(time_to_pay, [this, id] { stock_.release(id); }),
                   deadlines_.after(time_remembered, [this, id] { orders_.erase(id); })};
    return "placed";
  }

  std::string pay(const std::string& id) {
    const auto found = orders_.find(id);
    const knell::verdict verdict =
        found != orders_.end() ? found->second.payment.settle() : knell::verdict::unknown;
    if (verdict == knell::verdict::won) asio::co_spawn(executor_, ship(id), asio::detached);
    return to_string(verdict);
  }

  asio::awaitable<void> ship(std::string id) {
    knell::timer pause{executor_};
    for (knell::duration delay = first_retry; !stock_.ship(id);
         delay = std::min<knell::duration>(2 * delay, slowest_retry)) {
      pause.expires_after(delay);
      co_await pause.async_wait(asio::use_awaitable);
    }
  }

  asio::any_io_executor executor_;
  knell::scheduler& deadlines_ = knell::scheduler_of(executor_);
  warehouse stock_;
  std::map<std::string, order> orders_;
};

}  // namespace gateway
