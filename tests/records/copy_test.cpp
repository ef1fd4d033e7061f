// Copying a topic between the store under test and a memory_store.
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include <knell/ledger.hpp>
#include <knell/offers.hpp>
#include <knell/store/memory.hpp>

#include "support/format_scenario.hpp"
#include "support/site.hpp"

using namespace std::chrono_literals;
using namespace support;
using knell::copy_progress;

namespace {

struct two_sites {
  site tested;
  site in_memory{[shared = std::make_shared<knell::memory_store>()] { return shared; }};
  const bool copies_out = GENERATE(false, true);
  site& from = copies_out ? tested : in_memory;
  site& to = copies_out ? in_memory : tested;
};

}  // namespace

TEST_CASE_METHOD(two_sites, "a copy carries on as its source would with every effect and refusal and key") {
  const std::string parked_key = format_scenario::write(from);
  const knell::ledger& orders = from.bare();
  CHECK_THROWS_WITH(orders.copy_to(to.new_store()),
                    mentions("interrupted") && mentions("a worker is active"));
  CHECK(to.stores[0].rows_written == 0);

  from.clock.advance(30s);  // that worker is dead, and its lease ends
  const knell::copy_result result = orders.copy_to(to.stores[0], {}, 0s);
  CHECK((result.records == 8 && result.copied == 8));
  CHECK(knell::offers(from.stores.back(), "jobs", nullptr, {.clock = from.clock})
            .copy_to(to.stores[0], {}, 0s)
            .copied == 5);
  CHECK(from.stores.back().rows_written == 0);
  format_scenario::check(to, parked_key);
}

TEST_CASE_METHOD(two_sites, "a copy that was cut short is finished by making it again") {
  knell::ledger& orders = from.bare();
  static_cast<void>(orders.open_many(numbered_orders(100, 1h)));
  watched_store& target = to.new_store();
  target.lose_next_reply();
  CHECK_THROWS_AS(orders.copy_to(target, {}, 0s), knell::store_error);
  std::size_t last_done = 0;
  const knell::copy_result rest =
      orders.copy_to(target, [&](const copy_progress& now) { last_done = now.done; }, 0s);
  CHECK((rest.copied > 0 && rest.copied < 100));
  CHECK(last_done == 100);
  CHECK(orders.copy_to(target, {}, 0s).copied == 0);
  CHECK(to.bare().peek(knell::state::pending).items.size() == 100);
}

TEST_CASE_METHOD(two_sites, "a copy is refused while an idle worker polls the source and no handler runs") {
  knell::ledger& orders = from.bare();
  orders.on(knell::state::cancelled, "restock", from.note());
  knell::offers jobs{from.new_store(), "jobs", nullptr, {.clock = from.clock}};
  jobs.on(knell::offer_event::withdrawn, "tell", [&](const auto&) { from.log.emplace_back("tell"); });
  open(orders, "A");
  watched_store& target = to.new_store();
  const auto copy_while_polling = [&](auto& source) {
    return source.copy_to(target, [&](const copy_progress& now) {
      if (now.at == copy_progress::stage::watching) source.poll();
    });
  };
  CHECK_THROWS_WITH(copy_while_polling(orders), mentions("a worker is active on the topic \"orders\""));
  CHECK_THROWS_WITH(copy_while_polling(jobs), mentions("a worker is active on the topic \"jobs\""));
  CHECK(target.rows_written == 0);
  CHECK(from.log.empty());
  CHECK(orders.stats().parked + jobs.stats().parked == 0);
  CHECK_THROWS_WITH(orders.copy_to(target, {}, -1s), mentions("watch_for"));
}

TEST_CASE_METHOD(two_sites, "a copy never copies a decoy and removes one that an earlier copy left") {
  knell::ledger& orders = from.bare();
  open(orders, "A");
  watched_store& target = to.new_store();
  from.stores.back().lose_next_reply();
  CHECK_THROWS_AS(orders.copy_to(target, {}, 1ns), knell::store_error);
  REQUIRE(orders.peek(knell::state::cancelled).items.size() == 1);

  CHECK(orders.copy_to(target, {}, 0s).records == 1);
  CHECK(orders.copy_to(target, {}, 1ns).records == 1);
  CHECK(orders.peek(knell::state::cancelled).items.empty());
  CHECK(to.bare().peek(knell::state::cancelled).items.empty());
}

TEST_CASE_METHOD(two_sites, "a copy is refused if the target differs or either store changes meanwhile") {
  knell::ledger& orders = from.bare();
  knell::ledger& others = to.bare();
  open(orders, "A");
  std::function<void()> meanwhile;
  std::string cause = "the target differs";
  SECTION("another record under a key") { open(others, "A"); }
  SECTION("a key of its own") { open(others, "B"); }
  SECTION("a payment to the source") {
    meanwhile = [&] { static_cast<void>(orders.settle("A", "payment")); };
    cause = "the source changed";
  }
  SECTION("a payment to the target") {
    meanwhile = [&] { static_cast<void>(others.settle("A", "payment")); };
  }
  watched_store& target = to.new_store();
  target.after_write = meanwhile;
  std::string refusal;
  try {
    orders.copy_to(target, {}, 0s);
  } catch (const knell::copy_refused& error) {
    refusal = error.what();
  }
  CHECK_THAT(refusal, mentions(cause));
  CHECK((target.rows_written > 0) == (meanwhile != nullptr));
}
