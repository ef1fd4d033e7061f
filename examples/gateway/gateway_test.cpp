// A day in the life of the gateway, in virtual time.
#include "gateway.hpp"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <knell/testing/virtual_time.hpp>

using namespace std::chrono_literals;

namespace {

struct day {
  day() {
    asio::ip::tcp::acceptor listener{io, {asio::ip::address_v4::loopback(), 0}};
    client.connect(listener.local_endpoint());
    client.non_blocking(true);
    shop.serve(listener.accept());
  }

  // Returns what the client has been sent meanwhile.
  std::string pass(knell::duration span) {
    run_for(time, span, io);
    std::string heard;
    asio::error_code error;
    asio::read(client, asio::dynamic_buffer(heard), error);
    return error == asio::error::eof ? heard + "closed" : heard;
  }

  std::string ask(const std::string& line) {
    asio::write(client, asio::buffer(line + '\n'));
    return pass(0s);
  }

  // The client keeps talking, so that it is not idle.
  void chat_for(std::chrono::minutes span) {
    for (; span > 0min; --span) {
      REQUIRE(pass(1min) == "PING\nPING\n");
      ask("hello");
    }
  }

  knell::testing::virtual_time time;
  knell::time_point start = time.now();
  knell::time_point warehouse_opens = start;
  std::vector<knell::duration> asked_to_ship;
  std::vector<std::string> released;

  asio::io_context io;
  gateway::shop shop{io.get_executor(),
                     {.ship =
                          [this](const std::string& /*order*/) {
                            asked_to_ship.push_back(time.now() - start);
                            return time.now() >= warehouse_opens;
                          },
                      .release = [this](const std::string& order) { released.push_back(order); }}};
  asio::ip::tcp::socket client{io};
};

}  // namespace

TEST_CASE_METHOD(day, "an order has thirty minutes to be paid and is remembered for a day") {
  CHECK(ask("ORDER 1") == "placed\n");
  CHECK(ask("ORDER 2") == "placed\n");
  chat_for(29min);
  CHECK(ask("PAY 1") == "won\n");
  CHECK(ask("PAY 1") == "duplicate\n");
  chat_for(1min);
  CHECK(released == std::vector<std::string>{"2"});
  chat_for(23h + 29min);
  CHECK(ask("PAY 2") == "late\n");
  chat_for(1min);
  CHECK(ask("PAY 2") == "unknown\n");
  CHECK(asked_to_ship == std::vector<knell::duration>{29min});
}

TEST_CASE_METHOD(day, "shipping is retried with a back-off") {
  warehouse_opens = start + 10s;
  ask("ORDER 1");
  ask("PAY 1");
  pass(1h);
  CHECK(asked_to_ship == std::vector<knell::duration>{0s, 1s, 3s, 7s, 15s});
}

TEST_CASE_METHOD(day, "a silent client hears heartbeats and is dropped after five minutes") {
  CHECK(std::ranges::count(pass(5min - 1s), '\n') == 9);
  CHECK(pass(1s).ends_with("closed"));
}
