// examples/order_service as its users meet it: a process, and curl.
#include <chrono>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <future>
#include <iostream>
#include <map>
#include <string>

#include "support/child.hpp"
#include "support/chosen_server.hpp"
#include "support/on_postgres.hpp"
#include "support/open_tables.hpp"
#include "support/redis_server.hpp"
#include "support/scratch.hpp"

using namespace std::chrono_literals;
using namespace std::string_literals;
using namespace support;

namespace {

// The value of a field that is a string.
std::string field_of(const std::string& json, const std::string& name) {
  const std::size_t label = json.find('"' + name + "\":\"");
  if (label == std::string::npos) return {};
  const std::size_t start = label + name.size() + 4;
  return json.substr(start, json.find('"', start) - start);
}

class service {
 public:
  explicit service(const scratch& home, const strings& flags = {})
      : process_(command(home, flags), output_.write_end()) {
    output_.close_for_writing();
    const std::string first = must(output_.next_line());
    REQUIRE(first.starts_with("listening on http://127.0.0.1:"));
    address = first.substr(first.find("http"));
  }

  std::string address;

  // The body, and then the status.
  [[nodiscard]] std::string curl(const std::string& path, const strings& more = {}) const {
    strings words{"curl", "--silent", "--noproxy", "*", "--write-out", "%{http_code}", address + path};
    words.insert(words.end(), more.begin(), more.end());
    return run_to_end(words).output;
  }

  [[nodiscard]] std::string post(const std::string& path, const std::string& body) const {
    return curl(path, {"-d", body});
  }

  std::string next_effect() {
    const std::string line = must(output_.next_line());
    return field_of(line, "effect") + " " + field_of(line, "id");
  }

  void terminate() const { process_.signal(SIGTERM); }

  int exit_code() { return process_.exit_code(); }

  // Returns the effects that were not yet read.
  strings ends_cleanly() {
    strings effects;
    while (const auto line = output_.next_line())
      effects.push_back(field_of(*line, "effect") + " " + field_of(*line, "id"));
    CHECK(process_.exit_code() == 0);
    return effects;
  }

 private:
  static strings command(const scratch& home, const strings& flags) {
    strings words{"env", "-C", home.folder(), KNELL_ORDER_SERVICE, "--port=0"};
    words.insert(words.end(), flags.begin(), flags.end());
    return words;
  }

  line_pipe output_;
  child process_;
};

void walk_through(service& shop) {
  const std::string order = R"({"id": "A", "details": "2 \"mugs\""})";
  CHECK_THAT(shop.post("/orders", order), mentions("}\n201"));
  CHECK(field_of(shop.post("/orders", order), "verdict") == "duplicate");
  CHECK_THAT(shop.post("/orders", R"({"id": "A"})"), mentions("}\n409"));
  CHECK_THAT(shop.curl("/orders/A"), mentions(R"("state":"pending")") && mentions(R"("2 \"mugs\"")"));
  CHECK_THAT(shop.post("/orders/A/pay", R"({"payment_id": "p1"})"),
             mentions("}\n200") && mentions("settled"));
  CHECK(shop.next_effect() == "ship A");
  CHECK_THAT(shop.post("/orders/A/pay", R"({"payment_id": "p2"})"), mentions("}\n409"));
  CHECK(shop.next_effect() == "refund A");
  CHECK_THAT(shop.curl("/orders/A"), mentions(R"("detail":"conflict","name":"p2","what":"refused")"));

  CHECK_THAT(shop.post("/orders", R"({"id": "B"})"), mentions("}\n201"));
  CHECK(field_of(shop.curl("/orders/B/cancel", {"-X", "POST"}), "state") == "cancelled");
  CHECK(shop.next_effect() == "release B");

  CHECK_THAT(shop.post("/orders", R"({"id": "C", "timeout_seconds": 3600})"), mentions("}\n201"));
  CHECK(field_of(shop.post("/orders/C/extend", R"({"timeout_seconds": 0.02})"), "verdict") == "won");
  CHECK(shop.next_effect() == "release C");
  CHECK_THAT(shop.post("/orders/C/extend", R"({"timeout_seconds": 60})"), mentions("}\n410"));
  CHECK_THAT(shop.post("/orders/D/pay", R"({"payment_id": "p3"})"), mentions("}\n404"));
  CHECK_THAT(shop.curl("/metrics"), mentions(R"(knell_expiries_total{kind="ledger",topic="orders"} 1)"));
}

void check_stock(const service& shop, const std::string& where) {
  const auto seats = [&](int count) { return mentions(R"("available":)" + std::to_string(count) + ","); };
  const std::string five = R"({"item": "seat", "available": 5})";
  CHECK_THAT(shop.post("/stock", five), mentions("}\n201"));
  for (const char* id : {"paid", "cancelled", "paid"})
    REQUIRE_THAT(shop.post("/orders", R"({"item": "seat", "quantity": 2, "id": ")"s + id + "\"}"),
                 mentions("}\n20"));
  CHECK_THAT(shop.post("/stock", five), seats(1) && mentions("}\n200"));
  CHECK(field_of(shop.post("/orders", R"({"id": "paid", "item": "seat"})"), "verdict") == "conflict");
  CHECK_THAT(shop.post("/orders", R"({"id": "greedy", "item": "seat", "quantity": 2})"),
             mentions("not enough") && mentions("}\n409"));
  CHECK_THAT(shop.curl("/orders/greedy"), mentions("}\n404"));

  REQUIRE_THAT(shop.post("/orders", R"({"id": "unpaid", "item": "seat", "timeout_seconds": 0.01})"),
               mentions("}\n201"));
  REQUIRE(field_of(shop.post("/orders/paid/pay", R"({"payment_id": "p"})"), "verdict") == "won");
  REQUIRE(field_of(shop.post("/orders/cancelled/cancel", "{}"), "verdict") == "won");
  wait_until("all are closed", [&] {
    return open_tables(where)->sql("SELECT id, state FROM orders WHERE item <> '' ORDER BY id") ==
           "cancelled|cancelled paid|settled unpaid|expired";
  });
  CHECK_THAT(shop.curl("/stock/seat"), seats(3));
  CHECK_THAT(shop.curl("/stock/table"), mentions("}\n404"));
}

}  // namespace

TEST_CASE("the order service keeps its orders in SQLite by default and across a restart", "[service]") {
  const scratch home;
  service shop(home);
  walk_through(shop);
  CHECK_THAT(run_to_end({KNELL_ORDER_SERVICE, "--store", home.file(), "--port",
                         shop.address.substr(shop.address.rfind(':') + 1)})
                 .output,
             mentions("the port is taken"));
  shop.terminate();
  CHECK(shop.ends_cleanly().empty());
  CHECK(field_of(service(home, {"--store", home.file("orders.db")}).curl("/orders/A"), "state") == "settled");
}

TEST_CASE("the order service runs effects at once and on SIGTERM leaves them to the next", "[service]") {
  const scratch home;
  service slow(home, {"--concurrency=3", "--effect-ms=65000"});
  for (const char* id : {"A", "B", "C", "D"})
    REQUIRE_THAT(slow.post("/orders", std::string(R"({"timeout_seconds": 0.001, "id": ")") + id + "\"}"),
                 mentions("}\n201"));
  wait_until("three are in flight", [&] {
    return slow.curl("/metrics").find(R"(knell_in_flight{kind="ledger",topic="orders"} 3)") !=
           std::string::npos;
  });
  slow.terminate();
  CHECK(slow.ends_cleanly().empty());

  service next(home);
  CHECK(sorted({next.next_effect(), next.next_effect(), next.next_effect(), next.next_effect()}) ==
        strings{"release A", "release B", "release C", "release D"});
  CHECK_THAT(next.curl("/metrics"), mentions(R"(knell_retries_total{kind="ledger",topic="orders"} 0)"));
}

TEST_CASE("the order service holds stock with each order and gives it back once", "[service]") {
  const scratch home;
  check_stock(service(home), home.file("orders.db"));
}

TEST_CASE("a long poll of the order service hears of a payment to another instance and ends on SIGTERM",
          "[service]") {
  const scratch home;
  service first(home);
  const service second(home);
  for (const char* order : {R"({"id": "A"})", R"({"id": "B"})"})
    REQUIRE_THAT(first.post("/orders", order), mentions("}\n201"));
  auto paid =
      std::async(std::launch::async, [&] { return first.curl("/orders/A/outcome?wait_seconds=300"); });
  auto open =
      std::async(std::launch::async, [&] { return first.curl("/orders/B/outcome?wait_seconds=300"); });
  CHECK(field_of(first.curl("/orders/A/outcome?wait_seconds=1"), "state") == "pending");
  CHECK_THAT(first.curl("/orders/C/outcome"), mentions("}\n404"));
  CHECK_THAT(first.curl("/orders/A/outcome?wait_seconds=-1"), mentions("wait_seconds must"));
  REQUIRE(field_of(second.post("/orders/A/pay", R"({"payment_id": "p"})"), "verdict") == "won");
  CHECK(field_of(await(paid), "state") == "settled");
  first.terminate();
  CHECK(field_of(await(open), "state") == "pending");
  first.ends_cleanly();
}

TEST_CASE("the order service asks the provider before it closes an order and waits out its outage",
          "[service]") {
  const scratch home;
  service provider(home, {"--mock-provider"});
  service shop(home, {"--provider", provider.address});
  const auto place = [&](const std::string& id) {
    REQUIRE_THAT(shop.post("/orders", R"({"timeout_seconds": 0.01, "id": ")" + id + "\"}"),
                 mentions("}\n201"));
  };
  REQUIRE_THAT(provider.post("/payments", R"({"order_id": "A", "payment_id": "p"})"), mentions("}\n200"));
  place("A");
  CHECK(shop.next_effect() == "ship A");
  CHECK(field_of(shop.post("/orders/A/pay", R"({"payment_id": "p"})"), "verdict") == "duplicate");
  place("B");
  CHECK(shop.next_effect() == "release B");

  provider.terminate();
  provider.exit_code();
  place("C");
  CHECK(field_of(shop.curl("/orders/C/outcome?wait_seconds=1"), "state") == "pending");
  CHECK(field_of(shop.post("/orders/C/pay", R"({"payment_id": "q", "paid_at": 1700000000})"), "verdict") ==
        "won");
}

TEST_CASE("the order service names what is wrong with a request and stores nothing", "[service]") {
  const scratch home;
  const service shop(home);
  for (const auto& [body, cause] : std::map<std::string, std::string>{
           {"id=A", "not a JSON object"},
           {std::string(60'000, '['), "not a JSON object"},
           {"{\"id\": \"\xFF\"}", "not a JSON object"},
           {"{}", "id must be a string"},
           {R"({"id": "a/b"})", "letters"},
           {R"({"id": "A", "timeout": 5})", "no field timeout"},
           {R"({"id": "A", "timeout_seconds": "5"})", "must be a number"},
           {R"({"id": "A", "timeout_seconds": 1e300})", "365 days"},
           {R"({"id": "A", "details": {}})", "details must be a string"},
           {R"({"id": "A", "quantity": 2})", "item must be a string"},
           {R"({"id": "A", "item": "seat", "quantity": -1})", "quantity must be"}}) {
    CHECK_THAT(shop.post("/orders", body), mentions(cause) && mentions("}\n400"));
  }
  CHECK_THAT(shop.post("/orders/A/pay", R"({"payment_id": ""})"), mentions("event id is empty"));
  CHECK_THAT(shop.post("/orders/A/pay", R"({"payment_id": "p", "paid_at": 1700000000000})"),
             mentions("seconds since"));
  CHECK_THAT(shop.curl("/orders", {"-F", "id=A"}), mentions("not a form"));
  CHECK_THAT(shop.post("/orders", std::string(66'000, ' ')), mentions("}\n413"));
  CHECK_THAT(shop.curl("/orders/A"), mentions("}\n404"));

  for (const strings& flags :
       {strings{"--port", "65536"}, strings{"--concurrency=0"}, strings{"--store"},
        strings{"--stor=redis://:hunter@127.0.0.1"}, strings{"--store", "mysql://:hunter@127.0.0.1"},
        strings{"--store", "mongodb://:hunter@127.0.0.1"}, strings{"--provider", "http://:hunter@127.0.0.1"},
        strings{"hunter"}}) {
    strings words{"env", "-C", home.folder(), KNELL_ORDER_SERVICE, "--port=0"};
    words.insert(words.end(), flags.begin(), flags.end());
    const finished refused = run_to_end(words);
    CHECK(refused.exit_code == 1);
    CHECK_THAT(refused.output, mentions("order_service: ") && !mentions("hunter"));
  }
}

TEST_CASE("one flag puts the order service on a server and it answers 503 while that is down",
          "[service_on_a_server]") {
  chosen_server& server = chosen_server::emptied();
  const scratch home;
  service shop(home, {"--store", server.url(server.port())});
  walk_through(shop);
  if (const std::string url = server.url(server.port()); url.starts_with("redis:")) {
    CHECK_THAT(shop.post("/orders", R"({"id": "E", "item": "seat"})"),
               mentions("only when its store is an SQL database"));
  } else {
    check_stock(shop, url);
  }
  CHECK(field_of(shop.curl("/orders/A/outcome"), "state") == "settled");
  CHECK(std::filesystem::is_empty(home.folder()));
  server.process().crash();
  CHECK_THAT(shop.curl("/orders/A"), mentions("}\n503"));
  CHECK_THAT(shop.post("/orders", R"({"id": "a"})"), mentions("}\n503"));
  server.restart();
  CHECK(field_of(shop.curl("/orders/A"), "state") == "settled");
  CHECK_THAT(shop.post("/orders", R"({"id": "a"})"), mentions("}\n201"));
}

TEST_CASE_METHOD(on_postgres, "on SIGTERM the order service answers the request in flight",
                 "[service_on_postgres]") {
  admin(output_of({KNELL_ORDER_SERVICE, "--print-schema"}));
  const scratch home;
  service shop(home, {"--store", url});
  REQUIRE_THAT(shop.post("/orders", R"({"id": "A"})"), mentions("}\n201"));
  const pg_connection holder(url);
  holder("BEGIN; SELECT FROM knell_rows FOR UPDATE");
  auto payment =
      std::async(std::launch::async, [&] { return shop.post("/orders/A/pay", R"({"payment_id": "p"})"); });
  wait_for_a_lock_wait();
  shop.terminate();
  wait_until("it takes no more", [&] { return shop.curl("/orders/A") == "000\n"; });
  holder("COMMIT");
  CHECK(field_of(payment.get(), "verdict") == "won");
  shop.ends_cleanly();
}

TEST_CASE_METHOD(on_postgres, "the order service ends at its patience although a request hangs",
                 "[service_on_postgres]") {
  const scratch home;
  service shop(home, {"--store", url, "--patience-ms=50"});
  REQUIRE_THAT(shop.post("/orders", R"({"id": "A"})"), mentions("}\n201"));
  const pg_connection holder(url);
  holder("BEGIN; SELECT FROM knell_rows FOR UPDATE");
  auto cancel = std::async(std::launch::async, [&] { return shop.curl("/orders/A/cancel", {"-X", "POST"}); });
  wait_for_a_lock_wait();
  shop.terminate();
  CHECK(shop.exit_code() == 1);
  CHECK(cancel.get() == "000\n");
}

TEST_CASE_METHOD(on_postgres,
                 "two order services report one outcome when one is paid as the other expires the order",
                 "[service_on_postgres]") {
  const scratch home;
  service first(home, {"--store", url});
  service second(home, {"--store", url});
  strings owed;
  std::map<std::string, int> outcomes;
  // The timeout homes in on the time that a payment takes to arrive.
  double timeout = 0.008;
  for (const int i : up_to(80)) {
    const std::string id = std::to_string(i);
    const std::string path = "/orders/" + id;
    const std::string order =
        R"({"id": ")" + id + R"(", "timeout_seconds": )" + std::to_string(timeout) + "}";
    REQUIRE_THAT(first.post("/orders", order), mentions("}\n201"));
    const std::string verdict = field_of(second.post(path + "/pay", R"({"payment_id": "p"})"), "verdict");
    const bool paid = verdict == "won";
    REQUIRE((paid || verdict == "late"));
    for (const service* const each : {&first, &second}) {
      REQUIRE(field_of(each->curl(path), "state") == (paid ? "settled" : "expired"));
    }
    ++outcomes[verdict];
    timeout *= paid ? 0.8 : 1.25;
    for (const std::string& effect : paid ? strings{"ship "} : strings{"release ", "refund "})
      owed.push_back(effect + id);
  }
  CHECK(outcomes.size() == 2);
  std::cout << outcomes["won"] << " paid in time, " << outcomes["late"] << " late\n";

  wait_until("nothing is owed", [&] { return admin("SELECT bool_and(lane = 3) FROM knell_records") == "t"; });
  first.terminate();
  second.terminate();
  strings ran = first.ends_cleanly();
  for (const std::string& effect : second.ends_cleanly()) ran.push_back(effect);
  CHECK(sorted(ran) == sorted(owed));
}

TEST_CASE("the order service refuses a Redis as it comes unless told that writes may be lost", "[redis]") {
  const redis_server stock(strings{"--appendonly", "no"});
  CHECK_THAT(run_to_end({KNELL_ORDER_SERVICE, "--store", stock.url()}).output, mentions("--may-lose-writes"));
  const scratch home;
  CHECK_THAT(service(home, {"--store", stock.url(), "--may-lose-writes"}).post("/orders", R"({"id": "A"})"),
             mentions("201"));
}
