// What a support desk and finance ask of the tool.
#include <chrono>
#include <string>
#include <tuple>

#include <knell/offers.hpp>

#include "support/on_the_command_line.hpp"

using namespace std::chrono_literals;
using namespace support;

TEST_CASE_METHOD(on_the_command_line, "open and settle give their verdicts in the exit code and the JSON",
                 "[tool]") {
  knell::ledger& orders = full();
  CHECK_THAT(knell({"open", "A", "--for=1h", "--topic=ordres"}), exits(3));
  orders.poll();
  CHECK_THAT(knell({"open", "A"}), mentions("--until or --for") && exits(2));
  CHECK_THAT(knell({"open", "A", "--for=1h", "--payload", "", "--json"}),
             mentions(R"("verdict":"won")") && exits(0));
  CHECK_THAT(knell({"open", "A", "--for=1h", "--payload=mug"}), mentions("conflict") && exits(4));
  CHECK_THAT(knell({"settle", "A", "first", "--dry-run"}), mentions("Dry run: won") && exits(0));
  CHECK(state_of(orders, "A") == knell::state::pending);
  for (const auto& [key, payment, verdict, code] : {std::tuple{"A", "transfer", "won", 0},
                                                    {"A", "transfer", "duplicate", 0},
                                                    {"A", "again", "conflict", 4},
                                                    {"B", "lost", "unknown", 3}})
    CHECK_THAT(knell({"settle", key, payment, "--json"}),
               mentions(std::string(R"("verdict":")") + verdict) && exits(code));
  CHECK_THAT(knell({"open", "C", "--until=2020-01-01T00:00Z"}),
             mentions("older than the retention") && exits(2));
  CHECK_THAT(knell({"open", "C", "--until=" + std::to_string((clock.now() - 24h).time_since_epoch() / 1s)}),
             exits(0));
  CHECK_THAT(knell({"settle", "C", "slow", "--paid-at=2020-01-02T00:00Z"}), mentions("late") && exits(4));
  orders.poll();
  CHECK(sorted(log) == strings{"refund A", "refund C", "release C", "ship A"});

  knell::offers jobs{new_store(), "jobs", [](const knell::job&) { return "ann"; }};
  REQUIRE(jobs.open("first") == knell::verdict::won);
  CHECK_THAT(knell({"open", "J", "--topic=jobs"}), exits(0));
  CHECK(jobs.poll() == 2);
}

TEST_CASE_METHOD(on_the_command_line, "the tool pauses an effect and says what waits", "[tool]") {
  knell::ledger& orders = full();
  open(orders, "A", 0s);
  CHECK_THAT(knell({"pause", "relase"}), mentions(R"("refund", "release", "ship")") && exits(3));
  CHECK_THAT(knell({"pause", "release"}), mentions("Paused") && exits(0));
  orders.poll();
  CHECK(log.empty());
  CHECK_THAT(knell({"stats"}), mentions("1 (release)"));
  CHECK_THAT(knell({"topics"}), mentions("release is paused"));
  CHECK_THAT(knell({"show", "A"}), mentions("It is paused"));
  CHECK_THAT(knell({"resume", "release"}), mentions("Resumed") && exits(0));
  orders.poll();
  CHECK_THAT(knell({"show", "A"}), mentions("WHAT") && mentions("done     release  expired"));
  CHECK_THAT(knell({"show", "A", "--json"}), mentions(R"("what":"done","name":"release")"));
}

TEST_CASE_METHOD(on_the_command_line, "the tool shows each limit and what waits for it", "[tool]") {
  knell::ledger& orders = bare();
  orders.on(knell::state::expired, "refund", note(), {.concurrency = 5, .rate = {1, 24h}});
  orders.on(knell::state::settled, "ship", [](const knell::effect&) { throw knell::throttled{24h}; });
  for (const char* const key : {"A", "B", "C"}) open(orders, key, 0s);
  open(orders, "D");
  REQUIRE(succeeded(orders.settle("D", "payment")));
  run(1s, orders);
  REQUIRE(log == strings{"refund A"});
  CHECK_THAT(knell({"topics"}), mentions("refund 5 at once") && mentions("refund 1 in "));
  CHECK_THAT(knell({"topics", "--json"}),
             mentions(R"("concurrency":5,"rate":{"starts":1,"per_seconds":86400)"));
  CHECK_THAT(knell({"stats"}), mentions("2 refund") && mentions("ship throttled for"));
  CHECK_THAT(knell({"show", "B"}), mentions("waits its turn under its name's limit"));
  CHECK_THAT(knell({"resume", "ship"}), mentions("Resumed") && exits(0));
  CHECK_THAT(knell({"stats"}), !mentions("throttled"));
}

TEST_CASE_METHOD(on_the_command_line, "list finds one day's refunds and writes them safely for a spreadsheet",
                 "[tool]") {
  knell::ledger& orders = full({.worker = {.retention = knell::never}});
  clock.set(t0);
  for (const char* const key : {"before", "0071", "=cmd|\"x\";+1", "after"}) {
    REQUIRE(orders.open(key, 0s, "@a\n") == knell::verdict::won);
    REQUIRE(orders.settle(key, "pay") == knell::verdict::late);
    run(12h, orders);
  }
  const strings day{
      "list", "--happened=done", "--name=refund", "--since=2023-11-15", "--until=2023-11-16", "--zone=UTC",
      "--csv"};
  CHECK_THAT(
      knell(day),
      mentions("Reading 4 records") &&
          mentions(
              "\uFEFFkey,state,at,what,name,detail,payload,key_hex,name_hex,detail_hex,payload_hex\n"
              R"("=""0071""","expired","2023-11-15T10:13:20Z","done","=""refund""","=""refused pay""",)"
              R"("'@a%0a",,,,"=""40610a""")"
              "\n"
              R"("'=cmd|""x"";'+1","expired","2023-11-15T22:13:20Z","done","=""refund""","=""refused pay""",)"
              R"("'@a%0a","=""3d636d647c2278223b2b31""",,,"=""40610a""")"
              "\nexit 0"));
  CHECK_THAT(knell({"list", "--happened=refused,dropped", "--prefix=after", "--json"}),
             mentions(R"("what":"refused","name":"pay")") && !mentions("0071"));
  CHECK_THAT(knell({"list", "--since=1d"}), mentions("There is no such record"));
  CHECK_THAT(knell({"list", "--happened=refunded"}), mentions("dropped") && exits(2));
  CHECK_THAT(knell({"list", "--happened=done", "--name=refnud"}), mentions("it declares") && exits(2));
}
