// An echo server with a timeout on every read, end to end. Its clients are in the same process and on the
// same thread, over loopback, and each sends its next message when it has the last one back.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <deque>
#include <string>
#include <utility>

#include <asio.hpp>
#include <sys/resource.h>

#include <knell/asio.hpp>

#include "suite/suite.hpp"

namespace timers {
namespace {

using namespace std::chrono_literals;
using asio::ip::tcp;

enum class limit { none, reset, reschedule };

template <class Timer, limit How>
struct connection {
  tcp::socket client;
  tcp::socket server;
  Timer idle;
  std::size_t left;
  std::array<char, 32> heard{};
  std::array<char, 32> echoed{};

  void limit_read() {
    if constexpr (How == limit::reschedule) {
      if (idle.reschedule(30s)) return;
    }
    idle.expires_after(30s);
    idle.async_wait([this](const asio::error_code& error) {
      if (!error) server.close();
    });
  }

  void serve() {
    if constexpr (How != limit::none) limit_read();
    server.async_read_some(asio::buffer(heard), [this](const asio::error_code& error, std::size_t size) {
      if (error) {
        idle.cancel();
        return;
      }
      asio::write(server, asio::buffer(heard, size));
      serve();
    });
  }

  void ask() {
    asio::write(client, asio::buffer(echoed));
    asio::async_read(client, asio::buffer(echoed),
                     [this](const asio::error_code& error, std::size_t /*size*/) {
                       suite::expect(!error, "every message comes back");
                       if (--left != 0) return ask();
                       server.cancel();
                     });
  }
};

// Returns how many connections the limit on open files allows, after raising it.
std::size_t most_connections() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  return (files.rlim_max - 100) / 2;
}

template <class Timer, limit How>
suite::figures echo(std::size_t count) {
  constexpr std::size_t messages = 20;
  count = std::min(count, most_connections());
  asio::io_context io;
  tcp::acceptor listener(io, {asio::ip::address_v4::loopback(), 0});
  std::deque<connection<Timer, How>> all;
  while (all.size() < count) {
    tcp::socket client(io);
    client.connect(listener.local_endpoint());
    client.set_option(tcp::socket::linger(true, 0));  // or the ports would stay in use
    all.push_back({std::move(client), listener.accept(), Timer(io), messages});
  }
  const double each = suite::time_each(count * messages, [&] {
    for (auto& one : all) one.serve();
    for (auto& one : all) one.ask();
    io.run();
  });
  return {{"ns", each}, {"connections", static_cast<double>(count)}};
}

template <class Timer, limit How>
void add_echo(const std::string& name, const suite::scale& size) {
  suite::add("waits_echo/" + name, suite::repeat::as_asked,
             [&size] { return echo<Timer, How>((size.pending + 99) / 100); });
}

}  // namespace
}  // namespace timers

void suite::add_echo(const scale& size) {
  using timers::limit;
  timers::add_echo<asio::steady_timer, limit::none>("no timeout", size);
  timers::add_echo<asio::steady_timer, limit::reset>("steady_timer", size);
  timers::add_echo<knell::timer, limit::reset>("knell::timer", size);
  timers::add_echo<knell::timer, limit::reschedule>("reschedule", size);
}
