// Real processes on one file, killed at random. crash_instance.cpp is what each of them runs.
#include <array>
#include <chrono>
#include <cstddef>
#include <iostream>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <string>

#include <knell/ledger.hpp>

#include "support/child.hpp"
#include "support/on_a_file.hpp"
#include "support/random.hpp"
#include "support/sql.hpp"

using namespace std::chrono_literals;
using knell::state;
using namespace support;

namespace {

// All that the instances said about one order.
struct testimony {
  std::map<std::string, std::string> answers;            // by event id
  std::map<std::string, std::set<std::string>> effects;  // idempotency keys, by name and event id
};

struct journal {
  std::map<std::string, testimony> orders;
  std::size_t repeats = 0;

  void ran(const std::string& name, const std::string& key, const std::string& idempotency_key,
           const std::string& event_id) {
    if (!orders[key].effects[name + " " + event_id].insert(idempotency_key).second) ++repeats;
  }

  void hear(const std::string& line) {
    std::string what;
    std::string key;
    std::string detail;
    std::string event_id;
    std::istringstream(line) >> what >> key >> detail >> event_id;
    if (what == "opened" && detail == "won") {
      orders.try_emplace(key);
    } else if (what == "paid") {
      if (detail != "unknown") orders[key].answers[event_id] = detail;
    } else if (what == "ship" || what == "release" || what == "notify" || what == "refund") {
      ran(what, key, detail, event_id);
    } else {
      FAIL(line);
    }
  }
};

void check_order(knell::ledger& orders, const std::string& key, const testimony& said) {
  INFO("order " << key);
  const knell::record found = must(orders.find(key));
  REQUIRE((found.state == state::settled || found.state == state::expired));

  strings owed =
      found.state == state::settled ? strings{"ship " + found.event_id} : strings{"notify ", "release "};
  for (const std::string& event_id : found.refused) owed.push_back("refund " + event_id);
  strings ran;
  for (const auto& [effect, idempotency_keys] : said.effects) {
    ran.push_back(effect);
    REQUIRE(idempotency_keys.size() == 1);
  }
  REQUIRE(ran == sorted(owed));
  for (const auto& [event_id, answer] : said.answers) {
    REQUIRE(to_string(orders.settle(key, event_id)) == (answer == "won" ? "duplicate" : answer));
    REQUIRE((answer == "won" || said.effects.contains("refund " + event_id)));
  }
}

journal run_and_kill(const std::string& file, int kills) {
  dice random(0);
  journal heard;
  line_pipe output;
  std::array<std::optional<child>, 3> instances;
  int serial = 0;
  // The instances differ in time zone, which must not matter.
  const auto restart = [&](std::optional<child>& instance) {
    instance.emplace(
        strings{KNELL_CRASH_INSTANCE, file, std::to_string(++serial), std::to_string(random.bits())},
        random.one_in(2) ? "TZ=EAST-14" : "TZ=WEST+11", output);
  };
  for (auto& instance : instances) restart(instance);
  for (int killed = 0; killed < kills; ++killed) {
    for (std::size_t lines = 20 + random.below(150); lines > 0; --lines) heard.hear(must(output.next_line()));
    // Or a kill would always come just after somebody spoke.
    const auto moment = std::chrono::steady_clock::now() + std::chrono::microseconds(random.below(1000));
    while (std::chrono::steady_clock::now() < moment) {
    }
    restart(instances.at(random.below(instances.size())));
  }
  for (auto& instance : instances) instance.reset();
  output.close_for_writing();
  while (const auto line = output.next_line()) heard.hear(*line);
  return heard;
}

}  // namespace

TEST_CASE_METHOD(on_a_file,
                 "two writes: three processes killed a hundred times lose nothing and decide nothing twice") {
  const sql_connection sql(file());
  sql("CREATE TABLE orders (instance, number)");
  journal heard = run_and_kill(file(), 100);

  clock.set(std::chrono::system_clock::now() + 1min);
  knell::ledger& orders = full({.worker = {.retry = {.max_attempts = 200}}});
  orders.on(state::expired, "notify", note());
  run(1min, orders);
  for (const knell::effect& each : effects)
    heard.ran(each.name, each.key, each.idempotency_key, each.event_id);
  CHECK(errors.empty());

  for (const auto& [key, said] : heard.orders) check_order(orders, key, said);
  CHECK(sql("SELECT count(*) FROM knell_records") == std::to_string(heard.orders.size()));
  CHECK(sql("SELECT instance || '-' || number FROM orders ORDER BY 1") ==
        sql("SELECT key FROM knell_records ORDER BY 1"));
  CHECK(sql("SELECT count(DISTINCT state) FROM knell_records") == "2");
  CHECK(sql("PRAGMA integrity_check") == "ok");
  std::cout << sql("SELECT state, count(*) FROM knell_records GROUP BY 1")
            << "; effects run again: " << heard.repeats << '\n';
}
