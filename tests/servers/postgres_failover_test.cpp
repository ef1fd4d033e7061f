// A primary whose synchronous standby stalls, and then takes over.
#include <chrono>
#include <csignal>
#include <cstdint>
#include <future>
#include <memory>
#include <string>
#include <utility>

#include <knell/ledger.hpp>
#include <knell/store/postgres.hpp>

#include "support/fleet.hpp"
#include "support/postgres_server.hpp"
#include "support/random.hpp"
#include "support/relay.hpp"
#include "support/rounds.hpp"
#include "support/site.hpp"

using namespace std::chrono_literals;
using knell::state;
using enum knell::verdict;
using namespace support;

namespace {

struct with_a_standby : site {
  static constexpr auto timeout = 400ms;

  postgres_server primary;
  pg_connection admin{primary.url()};
  std::unique_ptr<relay> replication = std::make_unique<relay>(primary.port());
  postgres_server standby{primary, replication->port()};
  const std::string url = "postgresql://postgres@127.0.0.1:" + std::to_string(primary.port()) +
                          ",127.0.0.1:" + std::to_string(standby.port()) +
                          "/postgres?sslmode=disable&gssencmode=disable&target_session_attrs=read-write";
  knell::postgres_options options;

  with_a_standby() : site([this] { return std::make_shared<knell::postgres_store>(url, options); }) {
    admin("ALTER SYSTEM SET synchronous_standby_names = '*'");
    admin("SELECT pg_reload_conf()");
    wait_until("the standby is synchronous",
               [this] { return admin("SELECT sync_state FROM pg_stat_replication") == "sync"; });
    admin("CHECKPOINT");  // commits begin to wait once the checkpointer has read the setting
    admin("CREATE TABLE orders (id text PRIMARY KEY)");
  }

  void stall(bool is_stalled = true) const { replication->holds_replies = is_stalled; }

  // What the primary has sent since the stall never arrives.
  void fail_over() {
    primary.crash();
    replication.reset();
    const pg_connection heir(standby.url());
    heir("SELECT pg_promote(false)");
    wait_until("it is promoted", [&] { return heir("SELECT pg_is_in_recovery()") == "f"; });
  }

  [[nodiscard]] std::string waiting_backends() const {
    return admin("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
  }
};

}  // namespace

TEST_CASE_METHOD(with_a_standby, "nothing rests on a commit that the standby lacks", "[failover]") {
  knell::ledger& patient = full();
  open(patient, "A");
  options.timeout = timeout;
  knell::ledger& orders = full();
  stall();
  CHECK(error_of([&] { return orders.settle("A", "evt"); }).may_have_written());

  CHECK(state_of(patient, "A") == state::pending);
  CHECK(patient.poll() == 0);
  CHECK_THROWS_AS(full().settle("A", "evt"), knell::store_error);
  for (const int i : up_to(20)) {
    const knell::store_error error = error_of([&] { return orders.open(std::to_string(i), 1h); });
    CHECK_THAT(error.what(), mentions("still waiting for the synchronous standby"));
    CHECK_FALSE(error.may_have_written());
  }
  CHECK(waiting_backends() == "1");

  const bool comes_back = GENERATE(false, true);
  if (comes_back) {
    stall(false);
    wait_until("the commit ends", [&] { return waiting_backends() == "0"; });
  } else {
    fail_over();
  }
  CHECK(patient.settle("A", "evt") == (comes_back ? duplicate : won));
  CHECK(orders.open("B", 2h) == won);
  run(1h, patient);
  CHECK(log == strings{"ship A"});
}

TEST_CASE_METHOD(with_a_standby, "a borrowed connection's own commit is not cancelled either", "[failover]") {
  knell::ledger& other = full();
  open(other, "A");
  const pg_connection users(url);
  knell::postgres_store lent{users.get(), {.timeout = timeout}};
  knell::ledger orders{lent, "orders", {.clock = clock}};
  stall();
  CHECK(error_of([&] { return orders.settle("A", "evt"); }).may_have_written());
  CHECK(state_of(other, "A") == state::pending);
}

TEST_CASE_METHOD(with_a_standby, "a commit whose wait an operator cancels is not called won", "[failover]") {
  admin(
      "ALTER ROLE postgres SET client_min_messages = error; ALTER ROLE postgres SET synchronous_commit = "
      "off");
  knell::ledger& orders = full();
  open(orders, "A");
  stall();
  auto told =
      std::async(std::launch::async, [&] { return error_of([&] { return orders.settle("A", "evt"); }); });
  wait_until("it waits", [&] { return waiting_backends() == "1"; });
  admin("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
  const knell::store_error error = await(std::move(told));
  CHECK(error.may_have_written());
  CHECK_THAT(error.what(), mentions("synchronous standby"));
}

TEST_CASE("four processes keep every verdict through a failover", "[failover][rounds]") {
  dice random(0);
  for (const int round : up_to(rounds_or(2))) {
    CAPTURE(round);
    with_a_standby servers;
    fleet shop(servers.url, 1s, {0s, 0s, 0s, 0s}, with_a_standby::timeout);
    for (auto parts = 2 + random.below(4); parts > 0; --parts) shop.let_work();

    // The primary dies before the instances' timeout, or after they have given up and tried again.
    servers.stall();
    const auto death = std::chrono::steady_clock::now() +
                       (with_a_standby::timeout * static_cast<std::int64_t>(random.below(300)) / 100);
    wait_until("its time has come", [&] { return std::chrono::steady_clock::now() >= death; });
    servers.fail_over();

    shop.listen_until([&, enough = shop.heard.orders() + 400] { return shop.heard.orders() >= enough; });
    shop.end(SIGTERM);
    shop.heard.check_against(servers);
    CHECK_FALSE(shop.heard.errors.empty());
  }
}
