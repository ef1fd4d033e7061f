// The tool's commands, on every store.
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <stdexcept>
#include <string>

#include <knell/ledger.hpp>
#include <knell/offers.hpp>

#include "support/on_the_command_line.hpp"
#include "support/sql.hpp"

using namespace std::chrono_literals;
using namespace support;
using knell::state;

namespace {

// Each unpaid order has "release" parked, and "notify" waiting an hour for its retry.
struct night_on_call : on_the_command_line {
  bool is_down = true;
  knell::ledger& orders = bare({.worker = {.retention = 24h * 365, .retry = {.first_delay = 1h}}});

  night_on_call() {
    orders.on(state::expired, "release", note([&](const knell::effect& ran) {
                if (is_down) throw knell::give_up(ran.key == "0" ? "no such item" : "timed out");
              }));
    orders.on(state::expired, "notify", note([&](const knell::effect&) {
                if (is_down) throw std::runtime_error("the mailer is down");
              }));
    orders.on(state::cancelled, "restock", note());
    static_cast<void>(orders.open_many(numbered_orders(3, 0s)));
    orders.poll();
    for (const char* key : {"sale/1", "sale/2", "other"}) open(orders, key);
    log.clear();
  }

  void work_for_a_minute() {
    is_down = false;
    run(1min, orders);
  }
};

}  // namespace

TEST_CASE_METHOD(night_on_call,
                 "the tool shows what a store holds and why an order is stuck and writes nothing", "[tool]") {
  open(orders, "overdue", -5min);
  knell::offers jobs{new_store(), "jobs: \xFF", nullptr};
  REQUIRE(succeeded(jobs.open("J")));
  CHECK_THAT(knell({"topics", "--json"}),
             mentions(R"({"topic":"orders","kind":"ledger",)") && exits(0) &&
                 mentions(R"({"topic":"jobs: \ufffd","topic_hex":"6a6f62733a20ff","kind":"offers",)"));
  CHECK_THAT(knell({"stats"}), mentions("4 pending, 0 settled, 0 cancelled, 3 expired") &&
                                   mentions("5 min") && mentions("1 searching"));
  CHECK_THAT(
      knell({"--topic=orders", "stats", "--json"}),
      mentions(
          R"("parked":3,"retrying":3,"unhandled":0,"paused":0,"paused_names":[],"limited":[],"records":{"pending":4,)"));
  CHECK_THAT(knell({"show", "1"}), mentions("several topics") && exits(2));
  CHECK_THAT(knell({"show", "J", "--kind=offers"}), mentions("waits for a contractor"));

  const auto of_orders = [&](strings words) { return words.emplace_back("--topic=orders"), knell(words); };
  CHECK_THAT(of_orders({"show", "1"}),
             mentions("release (expired): It is parked after 1 attempt") && mentions("timed out") &&
                 mentions("notify (expired): Attempt 1 failed. The next is in 59 min") &&
                 mentions("the mailer is down"));
  CHECK_THAT(of_orders({"show", "overdue"}), mentions("ran out 5 min") && mentions("Is a driver running"));
  CHECK_THAT(of_orders({"show", "1", "--json"}),
             mentions(must(orders.peek("1")).effects.at(0).idempotency_key));
  CHECK(of_orders({"parked"}) ==
        "COUNT  NAME     EVENT    FIRST KEY  ERROR\n"
        "2      release  expired  1          timed out\n"
        "1      release  expired  0          no such item\nexit 0");
  CHECK_THAT(of_orders({"list"}), mentions("overdue  pending") && !mentions("expired"));
  CHECK_THAT(of_orders({"list", "--state=all", "--limit=5"}),
             mentions("release (parked), notify") && mentions("more than --limit 5"));
  CHECK_THAT(of_orders({"list", "--state=paid"}), mentions("settled") && exits(2));
  CHECK_THAT(of_orders({"show", "absent"}), exits(3));
  CHECK_THAT(knell({"list", "--topic=order"}), exits(3));
  CHECK(must(orders.peek("overdue")).state == state::pending);
}

TEST_CASE_METHOD(night_on_call, "the tool asks before a change to many records and never runs an effect",
                 "[tool]") {
  for (const strings& change :
       {strings{"retry"}, {"drop"}, {"run-now"}, {"cancel"}, {"extend", "--for=1h"}}) {
    const auto with = [&](strings words) {
      return words.insert(words.begin(), change.begin(), change.end()), words;
    };
    CHECK_THAT(knell(change), mentions("name a KEY") && exits(2));
    CHECK(knell(with({"--all", "--dry-run", "--yes"})) == "Dry run: 3 records would change.\nexit 0");
    CHECK_THAT(knell(with({"--all"})),
               mentions("3 records of the topic \"orders\"? [y/N]") && mentions("--yes") && exits(4));
    CHECK_THAT(knell(with({"--all"}), "n\n"), exits(4));
  }
  work_for_a_minute();
  REQUIRE(log.empty());

  CHECK_THAT(knell({"retry", "--name=release", "--error=timed"}, "y\n"),
             mentions("of 2 records.") && exits(0));
  CHECK(knell({"run-now", "1", "--json"}) == "{\"changed\":1,\"dry_run\":false}\nexit 0");
  CHECK_THAT(knell({"cancel", "--prefix=sale/", "-y"}), mentions("Cancelled 2 records."));
  CHECK(must(orders.peek("sale/1")).owed == strings{"restock"});
  work_for_a_minute();
  CHECK(sorted(log) == strings{"notify 1", "release 1", "release 2", "restock sale/1", "restock sale/2"});
}

TEST_CASE_METHOD(night_on_call,
                 "the tool's change to one key has an exit code and keeps the service's retention",
                 "[tool]") {
  CHECK_THAT(knell({"extend", "other", "--until=2199-01-01 01:00", "--zone=+01:00"}),
             mentions("2199-01-01T00:00:00Z") && exits(0));
  CHECK_THAT(knell({"extend", "other", "--for=1h"}), mentions("already that late, or later") && exits(0));
  CHECK(must(orders.peek("other")).due == std::chrono::sys_days(2199y / 1 / 1));
  CHECK_THAT(knell({"cancel", "--due-before=2100-01-01T00:00Z", "--dry-run"}), mentions("2 records"));
  CHECK_THAT(knell({"cancel", "other", "--dry-run"}), mentions("1 record would"));
  REQUIRE(orders.settle("other", "payment") == knell::verdict::won);
  CHECK_THAT(knell({"cancel", "other"}), mentions("it is settled already") && exits(4));
  CHECK_THAT(knell({"cancel", "1"}), mentions("late") && exits(4));
  CHECK_THAT(knell({"retry", "1", "--name=notify"}), exits(3));
  CHECK_THAT(knell({"cancel", "absent"}), exits(3));

  REQUIRE_THAT(knell({"run-now", "0"}), exits(0));
  work_for_a_minute();
  CHECK_THAT(knell({"drop", "0"}), exits(0));
  run(24h * 364, orders);
  CHECK(must(orders.peek("0")).owed.empty());
  run(48h, orders);
  CHECK_FALSE(orders.peek("0"));
}

TEST_CASE_METHOD(on_the_command_line, "run-now with a name or an error hurries no other effect", "[tool]") {
  knell::ledger& orders = bare({.worker = {.retry = {.first_delay = 1h}}});
  for (const std::string name : {"notify", "refund", "release"})
    orders.on(state::expired, name,
              note([](const knell::effect& ran) { throw std::runtime_error(ran.name + " is down"); }));
  open(orders, "A", 0s);
  orders.poll();
  log.clear();
  CHECK_THAT(knell({"run-now", "A", "--name=ship"}), exits(3));
  CHECK_THAT(knell({"run-now", "A", "--name=refund"}), exits(0));
  CHECK_THAT(knell({"run-now", "--error=release is", "-y"}), mentions("of 1 record.") && exits(0));
  run(1min, orders);
  CHECK(sorted(log) == strings{"refund A", "release A"});
}

TEST_CASE_METHOD(on_the_command_line, "no key and no error can put an escape on the terminal", "[tool]") {
  const std::string escapes = "\x1b]0;title\a\xC2\x9B\x9B\n\xE2\x80\xAE\xE2\x80\xAC";
  knell::ledger& orders = bare({}, escapes);
  orders.on(state::expired, escapes, [&](const knell::effect&) { throw knell::give_up(escapes); });
  REQUIRE(succeeded(orders.open(escapes, 0s, escapes)));
  REQUIRE_FALSE(succeeded(orders.settle(escapes, escapes)));
  orders.poll();
  for (strings words : {strings{"topics"},
                        {"stats"},
                        {"show", escapes},
                        {"list", "--state=all"},
                        {"parked"},
                        {"show", escapes + "?"},
                        {"retry", "--all"},
                        {"list", "--" + escapes}}) {
    const std::string plain = knell(words);
    words.emplace_back("--json");
    CHECK_THAT(plain, mentions("%1b]0;title%07"));
    CHECK((plain + knell(words)).find_first_of("\x1b\a\x9B\xE2") == std::string::npos);
  }
}

TEST_CASE_METHOD(on_the_command_line, "looking and a dry run create no file and no schema", "[tool]") {
  write("open.csv", "key,due\nA,2030-01-01T00:00Z\n");
  for (const strings& words : {strings{"topics"},
                               {"stats"},
                               {"show", "A"},
                               {"list"},
                               {"parked"},
                               {"check"},
                               {"cancel", "A"},
                               {"copy", "--to=new.db", "-y"}})
    CHECK_THAT(knell(words), where.starts_with("redis") ? !exits(1) && !exits(2) : !exits(1) && !exits(0));
  CHECK_THAT(knell({"import", "open.csv", "--topic=orders", "--dry-run"}),
             mentions("would open 1 order") && exits(0));
  CHECK_THAT(knell({"import", "open.csv", "--topic=orders"}, "n\n"), exits(4));
  CHECK_THAT(knell({"topics"}),
             where.starts_with("redis") ? mentions("no topics") : mentions("does not exist"));

  REQUIRE_THAT(knell({"import", "open.csv", "--topic=orders", "-y"}), exits(0));
  CHECK_THAT(knell({"copy", "--to=new.db", "--dry-run"}), mentions("1 record would be copied"));
  CHECK_THAT(knell({"show", "A"}), mentions("2030-01-01T00:00:00Z"));
  CHECK(std::distance(std::filesystem::directory_iterator(folder()), {}) == (server != nullptr ? 1 : 2));
  CHECK_THAT(knell({"copy", "--to=new.db", "-y"}), exits(0));
  CHECK(std::filesystem::exists(file("new.db")));
}

TEST_CASE_METHOD(night_on_call, "the tool copies a topic out of a store and into one", "[tool]") {
  CHECK_THAT(knell({"copy"}), mentions("--to") && exits(2));
  CHECK_THAT(knell({"copy", "--to", where, "-y"}), mentions("the source itself") && exits(4));
  CHECK_THAT(knell({"copy", "--to=copy.db"}, "y\n"),
             mentions("Copy 6 records") && mentions("the source is fenced") && exits(0));
  CHECK_THAT(knell({"copy", "--to=copy.db", "--json"}), mentions(R"({"records":6,"copied":0,)") && exits(0));
  CHECK(knell({"parked", "--store=copy.db"}) == knell({"parked"}));
  CHECK_THAT(knell({"topics"}), mentions("moved, "));
  CHECK_THAT(knell({"cancel", "other"}), mentions("has moved") && exits(1));
  CHECK_THAT(knell({"copy", "--undo", "-y"}), mentions("--to") && exits(2));
  CHECK_THAT(knell({"copy", "--undo", "--to=copy.db", "-y"}), mentions("again") && exits(0));
  CHECK_THAT(knell({"stats", "--store=copy.db"}), mentions("has not been verified"));
  CHECK_THAT(knell({"cancel", "sale/1"}), exits(0));

  REQUIRE_THAT(knell({"copy", "--to=copy.db", "-y"}), exits(0));
  REQUIRE_THAT(knell({"cancel", "other", "--store=copy.db"}), exits(0));
  CHECK_THAT(knell({"copy", "--undo", "--to=copy.db", "-y"}), mentions("the target has changed") && exits(4));
  CHECK_THAT(knell({"copy", "--undo", "--force", "-y"}), exits(0));
  CHECK(orders.cancel("other") == knell::verdict::won);

  write("open.csv", "key,due\nA,never\n");
  REQUIRE_THAT(knell({"import", "open.csv", "--store=copy.db", "--topic=tickets", "-y"}), exits(0));
  CHECK_THAT(knell({"copy", "--store=copy.db", "--topic=tickets", "--to", where, "-y"}), exits(0));
  CHECK(bare({}, "tickets").peek("A"));
}

TEST_CASE_METHOD(night_on_call, "an empty argument is refused and selects nothing", "[tool_on_sqlite]") {
  for (const strings& words : {strings{"cancel", "--prefix", "", "--yes"},
                               {"cancel", "--prefix=", "--yes"},
                               {"drop", "--error", "", "-y"},
                               {"retry", "--name", "", "-y"},
                               {"cancel", "--all", "-y", "--store", ""},
                               {"cancel", ""}})
    CHECK_THAT(knell(words), mentions("is empty") && exits(2));
  CHECK(orders.list(state::pending).items.size() + orders.parked().items.size() == 6);
}

TEST_CASE_METHOD(on_the_command_line, "extend names the deadlines that passed while it waited for an answer",
                 "[tool_on_sqlite]") {
  knell::ledger orders{new_store(), "orders"};
  open(orders, "later", 1h);
  open(orders, "past", 0s);
  open(orders, "soon", 2s);
  line_pipe output;
  const child tool(
      {"sh", "-c",
       R"(while [ ! -e "$1" ]; do sleep 0.01; done | (cat; echo y) | "$0" extend --all --for=2h --store "$2" 2>&1)",
       KNELL_TOOL, file("go"), where},
      output.write_end());
  output.close_for_writing();
  wait_until("it has passed", [&] { return state_of(orders, "soon") == state::expired; });
  write("go", "");
  std::string said;
  while (const auto line = output.next_line()) said += *line;
  // On a machine that takes two seconds to start the tool, the deadline had passed before it.
  CHECK_THAT(said, (mentions("of 2 records") && mentions(R"("soon" passed)") && mentions("Missed: 1")) ||
                       mentions("of 1 record of"));
  CHECK(must(orders.peek("later")).due > orders.now() + 90min);
}

TEST_CASE_METHOD(night_on_call, "the tool watches and mends a corrupt record and prints a schema that works",
                 "[tool_on_sqlite]") {
  line_pipe output;
  const child watch({KNELL_TOOL, "stats", "--store", where, "--watch", "--interval=100ms", "--json"},
                    output.write_end());
  CHECK_THAT(must(output.next_line()), mentions(R"({"pending":3})"));
  open(orders, "new");
  wait_until("it refreshes",
             [&] { return must(output.next_line()).find(R"({"pending":4})") != std::string::npos; });

  const sql_connection sql(file());
  sql("UPDATE knell_records SET payload = 'x' WHERE key IN ('sale/1', 'sale/2')");
  run(30min, orders);
  CHECK_THAT(knell({"show", "sale/1"}), mentions("fails its checksum") && exits(0));
  CHECK_THAT(knell({"copy", "--to=copy.db", "-y"}), mentions("corrupt") && exits(4));
  CHECK_THAT(knell({"retry", "sale/1", "--corrupt"}), mentions("not been mended") && exits(4));
  sql("UPDATE knell_records SET payload = '' WHERE key = 'sale/1'");
  CHECK_THAT(knell({"drop", "sale/1", "--corrupt"}), exits(4));
  CHECK_THAT(knell({"retry", "sale/1", "--corrupt"}), exits(0));
  CHECK_THAT(knell({"drop", "sale/2", "--corrupt"}), exits(0));
  work_for_a_minute();
  CHECK(log.back().ends_with("sale/1"));
  CHECK_FALSE(orders.peek("sale/2"));

  const sql_connection fresh(file("fresh.db"));
  fresh(output_of({KNELL_TOOL, "schema", "--store", file("absent.db")}));
  CHECK_THAT(knell({"check", "--store=fresh.db"}), mentions("journal_mode") && exits(5));
  CHECK_THAT(knell({"copy", "--to=fresh.db", "-y"}), exits(0));
}

TEST_CASE_METHOD(on_the_command_line, "each command's help has an example and no mistake shows a password",
                 "[tool_on_sqlite]") {
  for (const std::string command :
       {"topics", "stats", "show", "list", "parked", "retry", "drop", "run-now", "cancel", "extend", "import",
        "copy", "check", "schema", "retire", "migrate"})
    CHECK_THAT(knell({command, "--help"}), mentions("Example:\n  knell " + command) && exits(0));
  open(bare(), "A");
  const private_port nobody;
  const std::string at = "@127.0.0.1:" + std::to_string(nobody.number);
  for (const std::string& store :
       {"redis://:hunter" + at, "mysql://shop:hunter" + at + "/shop", "postgresql://shop:hunter" + at,
        "mongodb://shop:hunter" + at, "shop:hunter" + at, std::string("host password=hunter")}) {
    for (const strings& words : {strings{"stats", "--store", store},
                                 {"stats", "--stor=" + store},
                                 {"stats", store},
                                 {"copy", "--to", store}})
      CHECK_THAT(knell(words), !mentions("hunter") && (exits(1) || exits(2)));
  }
}

TEST_CASE("the alert rules name only figures that are exported", "[tool_on_sqlite]") {
  const std::string exported = knell::to_prometheus(knell::statistics{});
  const std::string rules = text_of(KNELL_DOCS "/../tools/alerts.yml");
  int names = 0;
  for (std::size_t at = 0; (at = rules.find("knell_", at + 1)) != std::string::npos; ++names)
    CHECK_THAT(exported, mentions("# TYPE " + rules.substr(at, rules.find_first_of(" )[", at) - at) + ' '));
  CHECK(names >= 5);
}
