// Four processes pay, on default options, while a Redis fails over or loses a replica.
#include <chrono>
#include <concepts>
#include <csignal>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include <knell/detail/stores/redis/durability.hpp>
#include <knell/store/redis.hpp>

#include "support/fleet.hpp"
#include "support/redis_server.hpp"
#include "support/rounds.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

void await_replicas(const redis_server& primary, int count) {
  wait_until("its replicas are online", [&] {
    return std::cmp_equal(knell::detail::redis::live_replicas(primary({"INFO", "replication"})), count);
  });
}

// Orders must go on after `has_ended`, which is asked until it holds.
void pay_through(fleet& shop, const std::invocable auto& mishap, const std::predicate auto& has_ended) {
  shop.let_work();
  mishap();
  auto next_look = std::chrono::steady_clock::now();
  shop.listen_until([&] {
    if (std::chrono::steady_clock::now() < next_look) return false;
    next_look = std::chrono::steady_clock::now() + 50ms;
    return has_ended();
  });
  shop.listen_until([&, enough = shop.heard.orders() + 150] { return shop.heard.orders() >= enough; });
  shop.end(SIGTERM);
}

void check_on(journal& heard, const std::string& url) {
  site last([&] { return std::make_shared<knell::redis_store>(url); });
  heard.check_against(last);
}

}  // namespace

TEST_CASE("no verdict changes when a Sentinel replaces a primary or a replica dies", "[redis_failover]") {
  const int replicas = GENERATE(1, 2);
  const std::string mishap = GENERATE("a planned failover", "a killed primary", "a killed replica");
  for (const int round : up_to(rounds_or(1))) {
    CAPTURE(replicas, mishap, round);
    std::deque<redis_server> nodes;
    const strings at_once{"--repl-diskless-sync-delay", "0"};
    redis_server& first = nodes.emplace_back(at_once);
    for ([[maybe_unused]] const int i : up_to(replicas))
      nodes.emplace_back(at_once)({"REPLICAOF", "127.0.0.1", std::to_string(first.port())});
    await_replicas(first, replicas);
    const redis_sentinel sentinel(first, mishap == "a killed primary" ? redis_sentinel::soon : 2 * patience);
    const auto ask = [&](const std::string& what) {
      return output_of({"redis-cli", "-p", std::to_string(sentinel.port()), "SENTINEL", what, "shop"});
    };
    const auto primary = [&] {
      const std::string address = ask("get-master-addr-by-name");
      return static_cast<std::uint16_t>(std::stoi(address.substr(address.find('\n'))));
    };
    wait_until("the Sentinel has met the replicas", [&] {
      const std::string known = ask("replicas");
      return known.find("master-link-status\nok") != std::string::npos &&
             known.find("master-link-status\nerr") == std::string::npos;
    });

    fleet shop("redis://shop", 1s, {0s, 0s, 0s, 0s}, 10s, "SENTINEL=" + redis_url(sentinel.port()));
    const bool fails_over = mishap != "a killed replica";
    const auto strike = [&] {
      if (mishap != "a planned failover") {
        (fails_over ? first : nodes.back()).crash();
        return;
      }
      REQUIRE(ask("failover") == "OK\n");
    };
    pay_through(shop, strike, [&] { return !fails_over || primary() != first.port(); });
    check_on(shop.heard, redis_url(primary()));
    if (!fails_over) CHECK(shop.heard.has_only_stalls());
  }
}

TEST_CASE("no verdict changes when a cluster's replica takes over", "[cluster_failover]") {
  const auto [replicas, how] =
      GENERATE(table<int, strings>({{1, {"CLUSTER", "FAILOVER"}}, {2, {"CLUSTER", "FAILOVER", "TAKEOVER"}}}));
  for (const int round : up_to(rounds_or(1))) {
    CAPTURE(replicas, how, round);
    redis_cluster cluster;
    const redis_server& home = cluster.home();
    for ([[maybe_unused]] const int i : up_to(replicas)) cluster.add_replica(home);
    const redis_server& heir = cluster.nodes.back();

    fleet shop(home.url(), 1s, {0s, 0s, 0s, 0s});
    pay_through(
        shop, [&, &command = how] { heir(command); }, [&] { return home({"ROLE"}).starts_with("slave"); });
    check_on(shop.heard, heir.url());
  }
}
