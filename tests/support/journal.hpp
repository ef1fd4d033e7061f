// All that some crash_instance processes said, and the check that the store agrees with it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <iostream>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include <knell/ledger.hpp>

#include "support/shop_tables.hpp"
#include "support/site.hpp"

namespace support {

class journal {
 public:
  std::size_t repeats = 0;          // of effects
  std::map<std::string, int> runs;  // by idempotency key
  strings stalled_in;               // idempotency keys
  strings errors;
  std::vector<std::chrono::seconds> started;  // by each instance's own clock

  [[nodiscard]] std::size_t orders() const { return orders_.size(); }

  [[nodiscard]] std::size_t reported(const std::string& words) const {
    const auto has_them = [&](const std::string& each) { return each.find(words) != std::string::npos; };
    return static_cast<std::size_t>(std::ranges::count_if(errors, has_them));
  }

  // A loaded machine can stall a live process past its lease.
  [[nodiscard]] bool has_only_stalls() const {
    return errors.size() == reported("lease ran out") + reported("may be hung");
  }

  void hear(const std::string& line) {
    std::string what;
    std::string key;
    std::string detail;
    std::string event_id;
    std::istringstream(line) >> what >> key >> detail >> event_id;
    const bool closed_early = key.ends_with("-unhurried") && (what == "release" || detail == "late");
    if (closed_early) FAIL("too early: " << line);

    if (what == "opened" && detail != "unknown") {
      orders_.try_emplace(key);
    } else if (what == "paid") {
      if (detail != "unknown") orders_[key].answers[event_id] = detail == "won" ? "duplicate" : detail;
    } else if (what == "ship" || what == "release" || what == "notify" || what == "refund") {
      ran(what, key, detail, event_id);
    } else if (what == "started") {
      started.emplace_back(std::stoll(key));
    } else if (what == "stalls") {
      stalled_in.push_back(detail);
    } else if (what == "error" || what == "WARNING:") {  // libpq prints one that comes while it connects
      errors.push_back(line);
    } else {
      FAIL(line);
    }
  }

  // Finishes what the instances left. Then every order has one outcome, which each answer agrees with, and
  // has had just the effects that it owed, each under one idempotency key.
  void check_against(site& at, shop_tables* counting_in = nullptr) {
    using namespace std::chrono_literals;
    at.clock.set(std::chrono::system_clock::now() + 3min);
    knell::ledger& finisher = at.bare({.worker = {.retry = {.max_attempts = 200}}});
    const auto handler = at.note([&](const knell::effect& owed) {
      if (counting_in != nullptr) counting_in->give_back(finisher, owed);
    });
    finisher.on(knell::state::settled, "ship", handler);
    for (const char* name : {"release", "notify"}) finisher.on(knell::state::expired, name, handler);
    finisher.on_refused("refund", handler);
    at.run(1min, finisher);
    for (const knell::effect& each : at.effects)
      ran(each.name, each.key, each.idempotency_key, each.event_id);
    CHECK(at.errors.empty());

    raw_topic raw(at.stores.back());
    std::map<knell::state, std::size_t> outcomes;
    for (const auto& [key, said] : orders_) ++outcomes[check_order(finisher, key, said)];
    for (const knell::state each : {knell::state::pending, knell::state::settled, knell::state::expired}) {
      CHECK(at.stores.back().count(raw.ref, {knell::detail::selection::mark::state, to_string(each)}) ==
            outcomes[each]);
      CHECK((outcomes[each] > 0) == (each != knell::state::pending));
    }
    std::cout << outcomes[knell::state::settled] << " settled, " << outcomes[knell::state::expired]
              << " expired, " << repeats << " effects run again, " << errors.size() << " errors\n";
    if (counting_in == nullptr) return;
    const std::size_t unguarded = std::stoul(counting_in->sql("SELECT unguarded FROM returned"));
    CHECK(std::stoul(counting_in->sql("SELECT guarded FROM returned")) == outcomes[knell::state::expired]);
    CHECK(unguarded > outcomes[knell::state::expired]);
    std::cout << unguarded << " seats given back without complete()\n";
  }

 private:
  struct testimony {
    std::map<std::string, std::string> answers;            // what a retry must be told, by event id
    std::map<std::string, std::set<std::string>> effects;  // idempotency keys, by name and event id
  };

  void ran(const std::string& name, const std::string& key, const std::string& idempotency_key,
           const std::string& event_id) {
    orders_[key].effects[name + " " + event_id].insert(idempotency_key);
    if (++runs[idempotency_key] > 1) ++repeats;
  }

  static knell::state check_order(knell::ledger& orders, const std::string& key, const testimony& said) {
    INFO("order " << key);
    const knell::record found = must(orders.find(key));
    strings owed = found.state == knell::state::settled ? strings{"ship " + found.event_id}
                                                        : strings{"notify ", "release "};
    for (const std::string& event_id : found.refused) owed.push_back("refund " + event_id);
    strings effects;
    for (const auto& [effect, idempotency_keys] : said.effects) {
      effects.push_back(effect);
      REQUIRE(idempotency_keys.size() == 1);
    }
    REQUIRE(effects == sorted(owed));
    for (const auto& [event_id, answer] : said.answers) {
      REQUIRE(to_string(orders.settle(key, event_id)) == answer);
      REQUIRE((answer == "duplicate" || said.effects.contains("refund " + event_id)));
    }
    return found.state;
  }

  std::map<std::string, testimony> orders_;
};

}  // namespace support
