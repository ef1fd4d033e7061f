// A row that the user's transaction has locked holds up only the requests for its own key.
#include <atomic>
#include <chrono>
#include <cstddef>
#include <future>
#include <string>
#include <vector>

#include <knell/ledger.hpp>

#include "support/busy_ledger.hpp"
#include "support/joining.hpp"

using namespace std::chrono_literals;
using enum knell::verdict;
using namespace support;

namespace {

struct beside_a_transaction : joining, busy_ledger {
  beside_a_transaction() : busy_ledger(connect(), clock) { service.open_many(numbered_orders(40, 30min)); }

  std::atomic<bool> has_gone_alone = false;
};

}  // namespace

TEST_CASE_METHOD(beside_a_transaction,
                 "a locked row holds up no other request of its batch, nor makes any late", "[joining]") {
  sql("BEGIN");
  REQUIRE(orders.amend("7", "locked") == won);
  watched.before_each_write = [this](const auto& rows) {
    if (rows.size() == 1) has_gone_alone = true;
  };
  fill_slots();
  clock.advance(30min - 1s);
  std::vector<answer> answers = settle_numbered(20);
  door.open();
  for (std::size_t i = 0; i < answers.size(); ++i) CHECK((i == 7 || await(answers[i]) == won));
  wait_until("it waits for the lock", [&] { return has_gone_alone.load(); });
  clock.advance(2s);
  sql("COMMIT");
  CHECK(await(answers[7]) == won);
}

TEST_CASE_METHOD(beside_a_transaction,
                 "an insert that is not committed holds up only the open of its own key", "[joining]") {
  sql("BEGIN");
  REQUIRE(orders.open("new 7", 1h) == won);
  fill_slots();
  std::vector<answer> answers;
  for (const int i : up_to(20))
    answers.push_back(start(asking::open(kept("new " + std::to_string(i)), 1h, "")));
  door.open();
  for (std::size_t i = 0; i < answers.size(); ++i) CHECK((i == 7 || await(answers[i]) == won));
  const bool commits = GENERATE(false, true);
  sql(commits ? "COMMIT" : "ROLLBACK");
  CHECK(await(answers[7]) == (commits ? duplicate : won));
}

TEST_CASE_METHOD(beside_a_transaction, "more locked rows than the ledger has threads hold up no other key",
                 "[joining]") {
  watched.clock.reset();
  sql("BEGIN");
  for (const int i : up_to(39)) REQUIRE(orders.amend(std::to_string(i), "locked") == won);
  std::vector<answer> answers = settle_numbered(39);
  CHECK(await(start(asking::open("new", 1h, ""))) == won);
  CHECK(await(start(asking::cancel("39"))) == won);
  sql("COMMIT");
  for (answer& each : answers) CHECK(await(each) == won);
}

TEST_CASE_METHOD(beside_a_transaction,
                 "a request in the user's transaction passes the queue and joins no batch", "[joining]") {
  fill_slots();
  std::vector<answer> answers = settle_numbered(2);
  sql("BEGIN");
  CHECK(service.in(store).cancel("0") == won);
  CHECK(service.in(store).cancel("2") == won);
  door.open();
  CHECK(await(answers[1]) == won);
  sql("ROLLBACK");
  CHECK(await(answers[0]) == won);
  CHECK(state_of(service, "2") == knell::state::pending);
}
