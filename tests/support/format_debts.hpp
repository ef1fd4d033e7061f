// What the "debts" fixtures hold: refunds that are owed, effects that are parked, paused, retired and
// unhandled, a lease that is held, open offers, and a topic that a copy has fenced. From format 3 they also
// hold a rate's starts and queue, a hold, a rename and the note of a refusal. Beside each fixture is a file
// of what the release which wrote it showed as owed, with each idempotency key.
#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <utility>

#include <knell/detail/records/format/refusal_note.hpp>
#include <knell/ledger.hpp>
#include <knell/offers.hpp>
#include <knell/store/memory.hpp>

#include "support/raw_topic.hpp"
#include "support/server_process.hpp"
#include "support/site.hpp"

namespace support::format_debts {

using namespace std::chrono_literals;
using knell::offer_event;
using knell::state;
using enum knell::verdict;

inline knell::pick_result pick(const knell::job& job) { return job.tried.empty() ? "ann" : "bob"; }

inline void write_shop(site& at) {
  knell::ledger& shop = at.bare({}, "shop");
  shop.on(state::settled, "ship", [](const knell::effect& ran) {
    if (ran.key == "parked") throw knell::give_up("https://shop:hunter2@carrier.example refused it");
  });
  shop.on(state::settled, "mail", at.note());
  shop.on(state::cancelled, "audit", at.note_and_throw());
  shop.on_refused("refund", at.note_and_throw());
  shop.remind(1h, "nudge", at.note());
  for (const char* key : {"parked", "paused", "retired", "unhandled", "held"}) open(shop, key);
  open(shop, "pending", 2h);
  open(shop, "late", 0s);
  REQUIRE(shop.settle("late", "evt-a") == late);
  REQUIRE(shop.settle("parked", "evt-1") == won);
  REQUIRE(shop.cancel("retired") == won);
  shop.poll();
  REQUIRE(shop.pause("mail"));
  REQUIRE(shop.settle("paused", "evt-2") == won);
  shop.poll();

  knell::ledger& dying = at.bare({}, "shop");
  dying.on(state::settled, "ship", [&store = at.stores.back()](const knell::effect&) { store.dead = true; });
  REQUIRE(dying.settle("held", "evt-3") == won);
  REQUIRE_THROWS(dying.poll());

  knell::ledger& other = at.bare({}, "shop");
  other.retire("audit");
  other.on_refused("refund", at.note());
  REQUIRE(other.settle("unhandled", "evt-4") == won);
  other.poll();
  REQUIRE(other.settle("late", "evt-b") == late);
}

inline void write_couriers(site& at) {
  knell::offers jobs{at.new_store(), "couriers", pick, {.clock = at.clock, .worker = at.reporting({})}};
  jobs.on(offer_event::offered, "push", [](const knell::offer_effect& ran) {
    if (ran.key == "untold") throw knell::retry_after(1min);
  });
  jobs.on(offer_event::declined, "tell", [](const knell::offer_effect&) { throw knell::retry_after(1min); });
  jobs.on(offer_event::accepted, "assign", [](const knell::offer_effect&) {});
  for (const char* key : {"untold", "declined", "accepted"}) REQUIRE(jobs.open(key) == won);
  jobs.poll();
  REQUIRE(jobs.decline("declined", "ann") == won);
  jobs.poll();
  REQUIRE(jobs.accept("accepted", "ann") == won);
}

inline knell::effect_options hourly() { return {.concurrency = 2, .rate = {1, 1h}}; }

inline void write_limits(site& at) {
  knell::ledger& shop = at.bare({}, "limited");
  shop.on(state::cancelled, "refund", at.note(), hourly());
  shop.on(state::settled, "ship", [](const knell::effect&) { throw knell::throttled(90min); });
  shop.on(state::expired, "release", at.note_and_throw());
  shop.on_refused("void", at.note());
  for (const char* key : {"first", "queued", "throttled"}) open(shop, key);
  open(shop, "renamed", 0s);
  for (const char* key : {"first", "queued"}) REQUIRE(shop.cancel(key) == won);
  REQUIRE(shop.settle("throttled", "evt-1") == won);
  for (int polls = 0; polls < 3; ++polls) shop.poll();
  knell::ledger& next = at.bare({}, "limited");
  next.on(state::expired, "restock", at.note());
  next.rename("release", "restock");
  REQUIRE(next.next_wake());

  // This leaves what a refusal in a transaction that was rolled back does.
  raw_topic raw(at.new_store(), {"ledger", "limited"});
  knell::detail::row before = must(raw.load("first"));
  REQUIRE(next.settle("first", "evt-2") == conflict);
  const knell::detail::row after = must(raw.load("first"));
  const auto seen = must(knell::detail::decode("ledger", after)).as<knell::detail::deadline_record>();
  before.version = after.version;
  REQUIRE(raw.write(before) != knell::detail::row_version::none);
  REQUIRE(raw.write(knell::detail::refusal_note{"first", seen, true, t0}.to_row({}, "")) !=
          knell::detail::row_version::none);
}

// The clock must be at t0.
inline void check_limits(site& at) {
  knell::ledger& shop = at.bare({}, "limited");
  const knell::statistics figures = shop.stats();
  REQUIRE(figures.limits.size() == 2);
  CHECK(figures.limits[0].concurrency + figures.limits[0].starts + figures.limits[0].waiting_records == 4);
  CHECK(figures.limits[1].throttled_for == 90min);

  knell::ledger& worker = at.bare({}, "limited");
  worker.on(state::cancelled, "refund", at.note(), hourly());
  worker.on(state::settled, "ship", at.note());
  worker.on(state::expired, "restock", at.note());
  worker.on_refused("void", at.note());
  at.run(59min, worker);
  CHECK(std::exchange(at.log, {}) == strings{"void first", "restock renamed"});
  at.run(30min, worker);
  CHECK(std::exchange(at.log, {}) == strings{"refund queued"});
  at.run(2min, worker);
  CHECK(std::exchange(at.log, {}) == strings{"ship throttled"});
  at.clock.set(t0);
}

inline std::string lines_of(const strings& lines) {
  std::string text;
  for (const std::string& line : sorted(lines)) text.append(line).append("\n");
  return text;
}

inline std::string owed(site& at) {
  strings lines;
  const auto note = [&](const auto& record) {
    for (const knell::owed_effect& each : record.effects)
      lines.push_back(record.key + ": " + each.name + ", " + each.idempotency_key);
  };
  const knell::ledger shop{at.new_store(), "shop", {.clock = at.clock}};
  for (const char* key : {"parked", "paused", "retired", "unhandled", "held", "pending", "late"})
    note(must(shop.peek(key)));
  const knell::offers jobs{at.new_store(), "couriers", nullptr, {.clock = at.clock}};
  for (const char* key : {"untold", "declined", "accepted"}) note(must(jobs.peek(key)));
  return lines_of(lines);
}

// The caller then saves the store as the fixture `name`. The clock stays at t0.
inline void write(site& at, const std::string& name) {
  write_shop(at);
  write_couriers(at);
  write_limits(at);
  knell::ledger& moved = at.bare({}, "moved");
  open(moved, "A");
  knell::memory_store elsewhere;
  moved.copy_to(elsewhere);
  std::ofstream(name + ".owed") << owed(at);
}

// The site's store must hold the fixture `name`.
inline void check(site& at, const std::string& name) {
  const std::string expected = text_of(std::filesystem::path(KNELL_FIXTURES) / (name + ".owed"));
  CHECK(owed(at) == expected);
  if (!name.starts_with("debts-2.")) check_limits(at);

  strings lines;
  const auto note = [&](const auto& ran) {
    lines.push_back(ran.key + ": " + ran.name + ", " + ran.idempotency_key);
  };
  knell::ledger& shop = at.bare({}, "shop");
  for (const char* effect : {"ship", "mail"}) shop.on(state::settled, effect, note);
  shop.on(state::cancelled, "audit", note);
  shop.on_refused("refund", note);
  shop.remind(1h, "nudge", note);
  knell::offers jobs{at.new_store(), "couriers", pick, {.clock = at.clock, .worker = at.reporting({})}};
  jobs.on(offer_event::offered, "push", note);
  jobs.on(offer_event::declined, "tell", note);
  jobs.on(offer_event::accepted, "assign", note);

  CHECK(shop.stats().paused == strings{"mail"});
  CHECK(shop.parked().items.at(0).error == "https://(hidden)@carrier.example refused it");
  for (const knell::history_entry& each : must(shop.peek("parked")).history)
    CHECK_THAT(each.detail, !mentions("hunter2"));
  CHECK(shop.retry_all() == 1);
  at.run(5min, shop, jobs);
  CHECK(at.reported("which is retired") == 1);
  CHECK(jobs.accept("untold", "ann") == won);
  CHECK(shop.resume("mail"));
  at.run(1h, shop);
  CHECK(lines_of(lines) == expected);

  knell::ledger& moved = at.bare({}, "moved");
  CHECK(error_of([&] { return moved.cancel("A"); }).fault() == knell::store_fault::read_only);
  CHECK(must(moved.find("A")).state == state::pending);
}

}  // namespace support::format_debts
