// The options of one effect, and `throttled`.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <exception>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <knell/knell.hpp>
#include <knell/testing.hpp>

#include "support/catch.hpp"
#include "support/starts.hpp"

using namespace std::chrono_literals;
using support::limited_site;

TEST_CASE_METHOD(limited_site, "a bad option of an effect is refused by name") {
  const auto refusal = [&](const knell::effect_options& options) {
    instance().on_refused("refund", note(), options);
  };
  CHECK_THROWS_WITH(refusal({.concurrency = 0}), mentions(R"(effect "refund": concurrency must be)"));
  CHECK_THROWS_WITH(refusal({.rate = {0, 1s}}), mentions("rate.starts must be"));
  CHECK_THROWS_WITH(refusal({.rate = {1, 0s}}), mentions("rate.per must be"));
  CHECK_THROWS_WITH(refusal({.rate = {1, knell::never}}), mentions("rate.per must be"));
  CHECK_THROWS_WITH(refusal({.timeout = 0s}), mentions("timeout must be positive"));
  CHECK_THROWS_WITH(refusal({.retry = {.first_delay = 2h}}), mentions("retry.max_delay must be"));
  CHECK_THROWS_WITH(refusal({.retry = knell::retry_policy{.max_attempts = 0}}),
                    mentions("retry.max_attempts"));

  knell::ledger& orders = refunding({.concurrency = 2, .rate = {5, 1s}});
  CHECK_THROWS_WITH(orders.on_refused("refund", note(), {.rate = {6, 1s}}), mentions("two different rates"));
  CHECK_THROWS_WITH(orders.on_refused("refund", note(), {.concurrency = 3}),
                    mentions("two different concurr"));
  CHECK_THROWS_WITH(orders.open("\x1fknell\x1frefund", 1h), mentions("is reserved"));
}

TEST_CASE_METHOD(limited_site,
                 "an effect's timeout and retry replace the worker's and leave the other effects alone") {
  knell::ledger& orders = instance({.retry = {.max_attempts = 3, .first_delay = 10s}, .concurrency = 4});
  std::vector<knell::completion> hanging;
  const auto hang = [&](const knell::effect&, knell::completion done) { hanging.push_back(std::move(done)); };
  orders.on(knell::state::expired, "hasty", hang, {.timeout = 2s, .retry = {.max_attempts = 2}});
  orders.on(knell::state::expired, "patient", hang);
  support::open(orders, "A", 0s);
  run(11s, orders);
  CHECK(hanging.size() == 2);
  run(14s, orders);
  CHECK(hanging.size() == 3);
  const auto parked = orders.parked().items;
  REQUIRE(parked.size() == 1);
  CHECK(parked.front().name == "hasty");
  CHECK(orders.stats().in_flight == 1);
}

TEST_CASE_METHOD(limited_site,
                 "a name with slots of its own neither waits for the shared ones nor takes them") {
  knell::ledger& orders = instance({.lease = 1h});
  std::deque<knell::completion> refunds;
  std::deque<knell::completion> shipments;
  const auto into = [](std::deque<knell::completion>& all) {
    return [&all](const knell::effect&, knell::completion done) { all.push_back(std::move(done)); };
  };
  orders.on(knell::state::expired, "ship", into(shipments));
  orders.on(knell::state::cancelled, "refund", into(refunds), {.concurrency = 3});
  REQUIRE(orders.open_many(support::numbered_orders(20, 0s)).size() == 20);
  run(1s, orders);
  owe_refunds(orders, 20, "r");
  run(1s, orders);
  CHECK(std::pair(shipments.size(), refunds.size()) == std::pair<std::size_t, std::size_t>(1, 3));

  refunds.front()(std::make_exception_ptr(std::runtime_error("down")));
  for (std::size_t next = 1; next < refunds.size(); ++next) {
    CHECK(orders.stats().in_flight <= 4);
    refunds[next]();
    run(1s, orders);
  }
  CHECK(std::pair(shipments.size(), refunds.size()) == std::pair<std::size_t, std::size_t>(1, 21));
}

TEST_CASE_METHOD(limited_site, "a long queue costs a poll a few rows and delays no other name") {
  knell::ledger& orders = refunding({.rate = {1, 1h}});
  owe_refunds(orders, 600);
  run(1s, orders);
  support::watched_store& store = stores.front();
  store.most_rows = store.commits = store.loads = 0;
  std::size_t calls = 0;
  store.before_each_call = [&] { ++calls; };
  CHECK(orders.poll() == 0);
  CHECK(orders.next_wake() > clock.now() + 59min);
  store.before_each_call = nullptr;
  CHECK(calls <= 10);
  CHECK(store.most_rows <= 8);
  CHECK(store.commits + store.loads == 0);

  support::open(orders, "paid");
  REQUIRE(succeeded(orders.settle("paid", "payment")));
  CHECK(orders.poll() == 1);
  CHECK(log.back() == "ship paid");
}

TEST_CASE_METHOD(limited_site, "the effects of one record each keep to their own limit") {
  knell::ledger& orders = instance();
  const knell::state outcome = GENERATE(knell::state::cancelled, knell::state::expired);
  orders.on(outcome, "free", note());
  orders.on(outcome, "fast", note(), {.rate = {10, 1s}});
  orders.on(outcome, "slow", note(), {.rate = {1, 1s}});
  outcome == knell::state::expired ? void(orders.open_many(support::numbered_orders(30, 0s)))
                                   : owe_refunds(orders, 30);
  const auto ran = [&](const std::string& name) {
    return std::ranges::count(effects, name, &knell::effect::name);
  };
  run(0s, orders);
  CHECK(std::vector{ran("free"), ran("fast"), ran("slow")} == std::vector<std::ptrdiff_t>{30, 10, 1});
  run(2500ms, orders);
  CHECK(std::vector{ran("free"), ran("fast"), ran("slow")} == std::vector<std::ptrdiff_t>{30, 30, 3});
  run(30s, orders);
  CHECK(log.size() == 90);
}

TEST_CASE_METHOD(limited_site, "a rate goes on for a record that another of its effects holds") {
  knell::ledger& orders = instance({.concurrency = 8});
  std::vector<knell::completion> hanging;
  orders.on(knell::state::cancelled, "hang",
            [&](const knell::effect&, knell::completion done) { hanging.push_back(std::move(done)); });
  orders.on(knell::state::cancelled, "refund", note(), {.rate = {1, 1s}});
  owe_refunds(orders, 4);
  run(2500ms, orders);
  CHECK(log.size() == 3);
  run(1s, orders);
  CHECK(log.size() == 4);
}

TEST_CASE_METHOD(limited_site, "work goes elsewhere while a hung attempt and a slow one fill its name") {
  knell::ledger& stuck = instance({.lease = 1min, .concurrency = 2});
  std::vector<knell::completion> hanging;
  stuck.on(knell::state::expired, "ship",
           [&](const knell::effect&, knell::completion done) { hanging.push_back(std::move(done)); });
  const auto ship = [&](const char* key, std::chrono::seconds span) {
    support::open(stuck, key, 0s);
    run(span, stuck);
  };
  ship("hung", 61s);
  ship("slow", 1s);
  ship("kept", 1s);
  REQUIRE(hanging.size() == 2);

  knell::ledger& healthy = instance();
  healthy.on(knell::state::expired, "ship", note());
  run(15s, stuck, healthy);
  CHECK(log == support::strings{"ship kept"});

  hanging.back()();
  ship("next", 1s);
  CHECK(hanging.size() == 3);
}

TEST_CASE_METHOD(limited_site, "an effect that a crash parks does not keep its sibling from its rate") {
  const auto declare = [this](knell::ledger& orders, auto on_notice) {
    orders.on(knell::state::cancelled, "notify", on_notice, {.retry = {.max_attempts = 1}});
    orders.on(knell::state::cancelled, "refund", note(), {.rate = {1, 1min}, .retry = {.max_attempts = 1}});
  };
  knell::ledger& doomed = instance();
  knell::ledger& heir = instance();
  declare(doomed, [this](const knell::effect& ran) { stores.front().dead = ran.key == "crash0"; });
  declare(heir, [](const knell::effect&) {});
  owe_refunds(heir, 1);
  run(1s, heir);
  owe_refunds(heir, 1, "crash");
  knell::detail::attempt([&] { doomed.poll(); });
  REQUIRE(stores.front().dead);

  knell::ledger& stranger = instance();  // which takes the record over, and can run neither
  stranger.on(knell::state::settled, "ship", note());
  run(2min, stranger);
  run(1s, heir);
  CHECK(log == support::strings{"refund 0", "refund crash0"});
  CHECK(heir.parked().items.size() == 1);
}

TEST_CASE_METHOD(limited_site, "reminders and last checks and offers take options too") {
  knell::ledger& orders = instance();
  orders.remind(1min, "nudge", note(), {.rate = {1, 50s}});
  int asked = 0;
  orders.last_check([&](const knell::record&) { return ++asked, knell::check_result::unpaid(); },
                    {.rate = {1, 1min}});
  REQUIRE(orders.open_many(support::numbered_orders(3, 2min)).size() == 3);
  run(2min + 30s, orders);
  CHECK(log.size() == 2);  // the third reminder's deadline came first
  CHECK(asked == 1);
  run(2min, orders);
  CHECK(orders.peek(knell::state::expired).items.size() == 3);

  knell::offers jobs{
      new_store(), "jobs", [](const knell::job&) { return std::string("Ann"); }, {.clock = clock}};
  int told = 0;
  jobs.on(knell::offer_event::offered, "push", [&](const knell::offer_effect&) { ++told; },
          {.rate = {2, 1min}});
  for (const char* const key : {"A", "B", "C"}) REQUIRE(succeeded(jobs.open(key)));
  run(50s, jobs);
  CHECK(told == 2);
  run(20s, jobs);
  CHECK(told == 3);
}

TEST_CASE_METHOD(limited_site,
                 "a queue is served after its rate is removed or its name is resumed or renamed") {
  knell::ledger& old = refunding({.rate = {1, 24h}});
  owe_refunds(old, 5);
  run(1s, old);
  const int change = GENERATE(0, 1, 2);
  knell::ledger& next = change == 2 ? instance() : refunding({});
  if (change == 1) {
    REQUIRE(old.pause("refund"));
    run(1s, next);
    CHECK(next.stats().paused_records == 4);
    REQUIRE(old.resume("refund"));
  } else if (change == 2) {
    next.on(knell::state::cancelled, "repay", note());
    next.rename("refund", "repay");
  }
  run(2s, next);
  CHECK(log.size() == 5);
  CHECK(reported(R"(the rate of "refund" was 1 in 1 d, and is now unlimited)") == (change == 2 ? 0 : 1));
}

TEST_CASE_METHOD(limited_site,
                 "an effect that has failed and waits for its rate is still listed as retrying") {
  knell::ledger& orders =
      refunding({.rate = {1, 1h}}, [](const knell::effect&) { throw std::runtime_error("down"); });
  owe_refunds(orders, 1);
  run(1min, orders);
  CHECK(orders.retrying().items.size() == 1);
  CHECK(orders.stats().limits.at(0).waiting_records == 1);
  run(1h, orders);
  CHECK(log.size() == 2);
}

TEST_CASE_METHOD(limited_site,
                 "against a provider that answers 429 refunds take fewer than six calls in five") {
  constexpr int count = 400;
  const std::size_t concurrency = GENERATE(1U, 10U);
  knell::scheduler network{clock};
  int calls = 0;
  int refunded = 0;
  std::vector<knell::time_point> taken;
  const auto provider = [&](const knell::effect&, const knell::completion& done) {
    ++calls;
    const bool is_over = taken.size() >= 20 && clock.now() - taken[taken.size() - 20] < 1s;
    if (!is_over) taken.push_back(clock.now());
    refunded += is_over ? 0 : 1;
    network.after(10ms, [=] { done(is_over ? std::make_exception_ptr(knell::throttled{1s}) : nullptr); });
  };
  knell::ledger& first = instance();
  knell::ledger& second = instance();
  for (knell::ledger* const each : {&first, &second})
    each->on(knell::state::cancelled, "refund", provider, {.concurrency = concurrency});
  owe_refunds(first, count);
  run(30s, first, second, network);
  CHECK(refunded == count);
  CHECK(calls < count * 6 / 5);
}
