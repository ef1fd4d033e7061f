// What a forked child may do with its parent's stores, ledgers and drivers.
#include <chrono>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <knell/ledger.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/thread_driver.hpp>

#include "support/busy_ledger.hpp"
#include "support/chosen_server.hpp"
#include "support/forked.hpp"
#include "support/relay.hpp"
#include "support/site.hpp"

using namespace std::chrono_literals;
using knell::state;
using enum knell::verdict;
using namespace support;

namespace {

// A child can destroy each part, as it would by returning from main().
struct about_to_fork {
  chosen_server& server = chosen_server::emptied();
  relay network{server.port()};
  std::unique_ptr<knell::store> store = server.open(network.port(), {});
  std::unique_ptr<knell::ledger> orders = std::make_unique<knell::ledger>(*store, "orders");
  std::promise<std::string> shipped;
  std::unique_ptr<knell::thread_driver> driver;

  about_to_fork() {
    orders->on(state::settled, "ship", [this](const knell::effect& owed) { shipped.set_value(owed.key); });
  }

  void destroy_all() {
    driver.reset();
    orders.reset();
    store.reset();
  }
};

}  // namespace

TEST_CASE_METHOD(about_to_fork, "each forked child settles its own orders on a connection of its own",
                 "[fork]") {
  const int for_each_store = network.connections;  // MySQL may take one more, to say whether it has TLS
  orders->open_many(numbered_orders(400, 1h));
  const auto pay_every_other = [&](int first) {
    int wins = 0;
    for (int i = first; i < 400; i += 2)
      wins += orders->settle(std::to_string(i), "pay-" + std::to_string(i)) == won ? 1 : 0;
    destroy_all();
    return std::to_string(wins);
  };
  forked even([&] { return pay_every_other(0); });
  forked odd([&] { return pay_every_other(1); });
  CHECK(even.answer() == "200");
  CHECK(odd.answer() == "200");
  for (const int i : up_to(400))
    REQUIRE(must(orders->find(std::to_string(i))).event_id == "pay-" + std::to_string(i));
  CHECK(network.connections == 3 * for_each_store);  // the parent still has its first
}

TEST_CASE_METHOD(about_to_fork, "a ledger that was made before a fork can be driven in the child", "[fork]") {
  open(*orders, "A");
  forked worker([&] {
    driver = std::make_unique<knell::thread_driver>(*orders);
    static_cast<void>(orders->settle("A", "evt"));
    std::string key = shipped.get_future().get();
    destroy_all();
    return key;
  });
  CHECK(worker.answer() == "A");
  CHECK(must(orders->find("A")).owed.empty());
}

TEST_CASE_METHOD(about_to_fork,
                 "after a fork a running driver stays the parent's and the child can destroy its copy",
                 "[fork]") {
  driver = std::make_unique<knell::thread_driver>(*orders);
  const bool has_hints = !server.url(0).starts_with("mysql:");
  wait_until("it listens for hints", [&] { return network.connections >= 2 || !has_hints; });
  CHECK_THAT(forked([&] { return std::to_string(orders->poll()); }).answer(),
             mentions("was at work when the process forked"));
  forked leaving([&] {
    const bool has_drained = driver->stop(1h);
    destroy_all();
    return has_drained ? "drained" : "left alone";
  });
  CHECK(leaving.answer() == "left alone");
  open(*orders, "A");
  REQUIRE(orders->settle("A", "evt") == won);
  CHECK(await(shipped.get_future()) == "A");
  driver.reset();
}

TEST_CASE("a forked child is refused its parent's SQLite file and does not close it", "[fork]") {
  const scratch files;
  std::optional<knell::sqlite_store> store(files.file());
  const auto open_one = [&](const std::string& key) {
    return to_string(knell::ledger(*store, "orders").open(key, 1h));
  };
  REQUIRE(open_one("A") == "won");
  CHECK_THAT(forked([&] { return open_one("B"); }).answer(), mentions("opened before a fork()"));
  forked leaving([&] {
    store.reset();
    return "gone";
  });
  CHECK(leaving.answer() == "gone");
  CHECK(std::filesystem::exists(files.file("orders.db-wal")));
  CHECK(open_one("B") == "won");
}

TEST_CASE_METHOD(about_to_fork,
                 "a forked child has a queue of its own, and leaves its parent's requests alone", "[fork]") {
  busy_ledger busy(server.open(server.port(), {}), knell::testing::manual_clock(t0));
  busy.service.open_many(numbered_orders(2, 1h));
  busy.fill_slots();
  std::vector<busy_ledger::answer> parents = busy.settle_numbered(2);
  forked child([&] {
    busy.watched.before_each_call = nullptr;
    const knell::verdict blocking = busy.service.cancel("0");
    const knell::verdict awaited = busy.start(busy_ledger::asking::open("child's", 1h, "")).get();
    const std::string left = to_string(must(busy.service.peek("1")).state);
    std::destroy_at(&busy.service);
    return to_string(blocking) + " " + to_string(awaited) + " " + left;
  });
  CHECK(child.answer() == "won won pending");
  busy.door.open();
  CHECK(await(parents[0]) == conflict);
  CHECK(await(parents[1]) == won);
}
