// Four real processes on one server, while things go wrong. On an SQL server each writes its own row of an
// order and the deadline in one transaction.
#include "support/fleet.hpp"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "support/chosen_server.hpp"
#include "support/open_tables.hpp"
#include "support/relay.hpp"
#include "support/rounds.hpp"
#include "support/site.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

struct four_instances : site {
  chosen_server& server = chosen_server::emptied();
  const std::string url = server.url(server.port());
  const bool has_sql = !url.starts_with("redis:");
  const std::vector<std::chrono::seconds> true_clocks{0s, 0s, 0s, 0s};

  four_instances() : site([this] { return server.open(server.port(), {}); }) {
    if (has_sql) open_tables(url)->create();
  }

  void end_and_check(fleet& shop, int signal, shop_tables* counting_in = nullptr) {
    shop.end(signal);
    shop.heard.check_against(*this, counting_in);
    if (!has_sql) return;
    const auto tables = open_tables(url);
    const bool is_mysql = url.starts_with("mysql:");
    CHECK(tables->sql(is_mysql ? "SELECT CAST(id AS BINARY) FROM orders ORDER BY 1"
                               : "SELECT id FROM orders ORDER BY 1") ==
          tables->sql(std::string("SELECT ") + (is_mysql ? "`key`" : "encode(key, 'escape')") +
                      " FROM knell_records ORDER BY 1"));
  }
};

}  // namespace

TEST_CASE_METHOD(four_instances, "four processes killed at random lose nothing and complete nothing twice",
                 "[fleet]") {
  const int kills = rounds_or(20);
  fleet shop(url, 200ms, true_clocks, 10s, has_sql ? "COUNT_SEATS=" : "UNUSED=");
  shop.kill_and_replace(kills);
  end_and_check(shop, SIGKILL, has_sql ? open_tables(url).get() : nullptr);
  CHECK(std::cmp_greater_equal(shop.heard.repeats, kills / 10));
  CHECK(shop.heard.has_only_stalls());
}

TEST_CASE_METHOD(four_instances, "with no kills no effect runs twice even if clocks are five minutes off",
                 "[fleet]") {
  const std::chrono::seconds skew = GENERATE(0min, 5min);
  fleet shop(url, 30s, {0s, skew, -skew, 0s});
  const auto [slowest, fastest] = std::ranges::minmax(shop.heard.started);
  REQUIRE(std::chrono::abs(fastest - slowest - (2 * skew)) < 1min);
  shop.listen_until([&] { return shop.heard.orders() >= 500; });
  end_and_check(shop, SIGTERM);
  CHECK(shop.heard.repeats == 0);
  CAPTURE(shop.heard.errors);
  CHECK(shop.heard.errors.empty());
}

TEST_CASE_METHOD(four_instances, "a server that crashes and restarts in mid-run loses nothing", "[fleet]") {
  fleet shop(url, 200ms, true_clocks);
  for (int restarts = 0; restarts < 3; ++restarts) {
    for (int part = 0; part < 5; ++part) shop.let_work();
    server.restart();
  }
  shop.listen_until([&, enough = shop.heard.orders() + 300] { return shop.heard.orders() >= enough; });
  end_and_check(shop, SIGTERM);
  CHECK_FALSE(shop.heard.errors.empty());
}

TEST_CASE_METHOD(four_instances, "connections cut during commits lose nothing", "[fleet]") {
  relay network(server.port());
  fleet shop(server.url(network.port()), 200ms, true_clocks);
  for (std::size_t cuts = 0; cuts < 20 || shop.heard.reported("the outcome is unknown") < 5; ++cuts) {
    REQUIRE(cuts < 1000);
    shop.let_work();
    // On MySQL few of the requests are commits.
    url.starts_with("mysql:") && cuts % 2 == 0 ? network.cut_at("COMMIT", relay::cut::at_reply)
                                               : void(network.next_cut = relay::cut::at_reply);
  }
  end_and_check(shop, SIGTERM);
}

TEST_CASE_METHOD(four_instances, "a process stopped past its lease is replaced and then writes nothing",
                 "[fleet]") {
  fleet shop(url, 200ms, true_clocks);
  shop.let_work();
  const std::string interrupted = shop.stall_in_an_effect(0);
  journal& heard = shop.heard;
  shop.listen_until([&] { return heard.runs[interrupted] >= 2; });
  const std::size_t before = heard.reported("lease ran out");
  shop.signal(0, SIGCONT);
  shop.listen_until([&] { return heard.reported("lease ran out") > before; });
  end_and_check(shop, SIGTERM);
  CHECK(heard.has_only_stalls());
}
