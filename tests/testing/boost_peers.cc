// Beast and Boost.Redis, unedited, against mocks in virtual time. It prints when each thing happened, and
// fails unless that is what their settings say. It needs a later Boost than Debian has.
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>

#include <boost/asio.hpp>
#include <boost/beast.hpp>
#include <boost/redis/src.hpp>

#include <knell/testing/virtual_time.hpp>

namespace {

using namespace std::chrono_literals;
namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::ip::tcp;
using knell::testing::virtual_time;

struct stage {
  virtual_time time;
  knell::time_point start = time.now();
  asio::io_context io;
  tcp::acceptor door{io, {asio::ip::address_v4::loopback(), 0}};
  std::string port = std::to_string(door.local_endpoint().port());
  std::string story;

  void note(const std::string& what) {
    story += what + " at " + std::to_string((time.now() - start) / 1ms) + " ms\n";
  }
};

// A server on a thread of its own takes ten minutes over one request, and never answers the next.
std::string beast_times_out() {
  stage on;
  const std::jthread server([&] {
    tcp::socket peer = on.door.accept();
    beast::flat_buffer buffer;
    http::request<http::string_body> request;
    http::read(peer, buffer, request);
    std::this_thread::sleep_for(10min);
    http::response<http::string_body> response(http::status::ok, 11, "paid");
    response.prepare_payload();
    http::write(peer, response);
    for (beast::error_code error; !error;) http::read(peer, buffer, request = {}, error);
  });
  const auto client = [&]() -> asio::awaitable<void> {
    beast::tcp_stream stream(on.io);
    tcp::resolver resolver(on.io);
    stream.expires_after(5s);
    co_await stream.async_connect(co_await resolver.async_resolve(tcp::v4(), "localhost", on.port));
    beast::flat_buffer buffer;
    for (int round = 0; round < 2; ++round) {
      const http::request<http::empty_body> request(http::verb::get, "/", 11);
      http::response<http::string_body> response;
      stream.expires_after(30min);
      co_await http::async_write(stream, request);
      const auto [error, size] = co_await http::async_read(stream, buffer, response, asio::as_tuple);
      on.note(error == beast::error::timeout ? "timeout" : response.body());
    }
  };
  asio::co_spawn(on.io, client, asio::detached);
  run_for(on.time, 24h, on.io);
  return on.story;
}

// Answers each command, but on the first connection only for half an hour.
asio::awaitable<void> serve_redis(stage& on, int& pings) {
  for (bool is_first = true;; is_first = false) {
    tcp::socket peer = co_await on.door.async_accept();
    on.note("connected");
    for (std::string heard;;) {
      const auto [error, size] =
          co_await asio::async_read_until(peer, asio::dynamic_buffer(heard), "\r\n", asio::as_tuple);
      if (error) break;
      const std::string line = heard.substr(0, size - 2);
      heard.erase(0, size);
      if ((line != "HELLO" && line != "PING") || (is_first && on.time.now() > on.start + 30min)) continue;
      pings += line == "PING" ? 1 : 0;
      const std::string answer = line == "PING" ? "+PONG\r\n" : "%1\r\n+proto\r\n:3\r\n";
      co_await asio::async_write(peer, asio::buffer(answer));
    }
  }
}

std::string redis_reconnects() {
  stage on;
  int pings = 0;
  asio::co_spawn(on.io, serve_redis(on, pings), asio::detached);
  boost::redis::config settings;
  settings.addr = {"localhost", on.port};
  settings.health_check_interval = 7s;
  settings.reconnect_wait_interval = 1min;
  boost::redis::connection client(on.io, boost::redis::logger(boost::redis::logger::level::disabled));
  client.async_run(settings, asio::detached);
  run_for(on.time, 1h, on.io);
  on.note(std::to_string(pings) + " pings");
  return on.story;
}

}  // namespace

int main() {
  const std::string story = beast_times_out() + redis_reconnects();
  std::fputs(story.c_str(), stdout);
  // The last answer is to the ping at 1,799 s. The client gives up after two intervals of silence, and
  // connects again a minute later. That makes 257 pings on the first connection, and 246 on the second.
  return story == "paid at 600000 ms\ntimeout at 2400000 ms\n"
                  "connected at 0 ms\nconnected at 1873000 ms\n503 pings at 3600000 "
                  "ms\n"
             ? 0
             : 1;
}
