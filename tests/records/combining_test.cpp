// Callers who arrive together share a commit, and none of them is the worse for it.
#include <atomic>
#include <chrono>
#include <cstddef>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <knell/detail/records/topic/requests.hpp>
#include <knell/ledger.hpp>

#include "support/busy_ledger.hpp"
#include "support/site.hpp"

using namespace std::chrono_literals;
using knell::state;
using enum knell::verdict;
using namespace support;

namespace {

struct crowded : site, busy_ledger {
  crowded() : busy_ledger(connect(), clock) {}

  knell::ledger& other = bare();

  // The first request registers the topic, which is no commit of a record.
  void open_numbered(int count) {
    service.open_many(numbered_orders(count, 30min));
    watched.commits = 0;
  }
};

}  // namespace

TEST_CASE_METHOD(crowded, "requests that queue share one commit whether they block or are awaited") {
  open_numbered(22);
  const bool blocker_leads = GENERATE(false, true);
  fill_slots();
  std::vector<answer> answers;
  if (blocker_leads) answers.push_back(block("20", [&] { return service.cancel("20"); }));
  for (answer& each : settle_numbered(20)) answers.push_back(std::move(each));
  answers.push_back(block("21", [&] { return service.amend("21", "more"); }));
  answers.push_back(start(asking::open("new", 1h, "payload")));
  door.open();
  for (answer& each : answers) CHECK(await(each) == won);
  CHECK(watched.commits == 1);
  CHECK(service.stats().won == 22 + answers.size());
  CHECK(must(other.find("19")).event_id == "evt");
  CHECK(must(other.find("21")).payload == "more");
  CHECK(must(other.find("new")).payload == "payload");
}

TEST_CASE_METHOD(crowded, "a lone caller goes to the store on its own thread") {
  std::atomic<int> elsewhere = 0;
  watched.before_each_call = [&, own = std::this_thread::get_id()] {
    elsewhere += std::this_thread::get_id() == own ? 0 : 1;
  };
  open(service, "A");
  CHECK(service.settle("A", "evt") == won);
  CHECK(elsewhere == 0);
}

TEST_CASE_METHOD(crowded, "opens of keys that exist still share their reads") {
  open_numbered(20);
  fill_slots();
  const std::size_t loads = watched.loads;
  std::vector<answer> answers;
  for (const int i : up_to(21)) answers.push_back(start(asking::open(kept(std::to_string(i)), 1h, "")));
  door.open();
  for (const int i : up_to(21))
    CHECK(await(answers.at(static_cast<std::size_t>(i))) == (i < 20 ? duplicate : won));
  CHECK(watched.loads - loads <= 1 + knell::detail::combiner::slots_for(watched.capabilities()));
}

TEST_CASE_METHOD(crowded, "a request that loses its race in a batch tries again alone") {
  open_numbered(20);
  std::vector<std::size_t> sizes;
  std::mutex mutex;
  watched.before_each_write = [&](const auto& rows) {
    const std::scoped_lock lock(mutex);
    if (sizes.empty()) static_cast<void>(other.amend("3", "changed")), static_cast<void>(other.cancel("7"));
    if (rows.size() > 1 || rows.front()->key == "3") sizes.push_back(rows.size());
  };
  fill_slots();
  std::vector<answer> answers = settle_numbered(20);
  door.open();
  for (std::size_t i = 0; i < 20; ++i) CHECK(await(answers[i]) == (i == 7 ? conflict : won));
  CHECK(sizes == std::vector<std::size_t>{20, 1});
  CHECK(must(other.find("3")).payload == "changed");
}

TEST_CASE_METHOD(crowded, "a bad argument or a corrupt record fails only its own request") {
  open_numbered(20);
  raw_topic(watched).tamper("5", [](auto& stored) { stored.body.back() ^= 1; });
  watched.commits = 0;
  fill_slots();
  std::vector<answer> answers = settle_numbered(20);
  answer too_old = start(asking::open("old", t0 - 24h * 365, ""));
  CHECK_THROWS_WITH(service.settle("", "evt"), mentions("the key is empty"));
  CHECK_THROWS_WITH(service.settle("0", ""), mentions("the event id is empty"));
  door.open();
  CHECK_THROWS_AS(await(too_old), std::invalid_argument);
  CHECK(error_of([&] { return await(answers[5]); }).fault() == knell::store_fault::corrupt);
  for (answer& each : answers) CHECK((!each.valid() || await(each) == won));
  CHECK(watched.commits == 1);
  CHECK_FALSE(other.find("old"));
}

TEST_CASE_METHOD(crowded, "a row that the store will not take fails only its own request") {
  open_numbered(20);
  watched.before_each_write = [](const auto& rows) {
    for (const auto* const each : rows) {
      if (each->payload == "too large") throw std::length_error("it does not fit");
    }
  };
  fill_slots();
  answer before = start(asking::amend("5", ""));
  answer refused = start(asking::amend("5", "too large"));
  std::vector<answer> answers = settle_numbered(20);
  door.open();
  CHECK(await(before) == duplicate);
  CHECK_THROWS_AS(await(refused), std::length_error);
  for (answer& each : answers) CHECK(await(each) == won);
}

TEST_CASE_METHOD(crowded, "when a commit's outcome is unknown every member is told so") {
  open_numbered(20);
  watched.lose_next_reply();
  fill_slots();
  std::vector<answer> answers = settle_numbered(20);
  door.open();
  for (answer& each : answers) CHECK(error_of([&] { return await(each); }).may_have_written());
  CHECK(service.stats().won == 20);
  CHECK(service.settle("19", "evt") == duplicate);
}

TEST_CASE_METHOD(crowded, "the head of the queue gets a slot when others have held theirs for 20 ms") {
  open_numbered(1);
  const bool blocks = GENERATE(false, true);
  fill_slots();
  answer paid =
      blocks ? block("0", [&] { return service.settle("0", "evt"); }) : std::move(settle_numbered(1)[0]);
  slot_clock.advance(19ms);
  CHECK(state_of(other, "0") == state::pending);
  slot_clock.advance(1ms);
  CHECK(await(paid) == won);
}

TEST_CASE("a spare slot is only for a turn that is full") {
  knell::detail::request_queue queue(1, 1);
  std::deque<std::string> keys;
  const auto add = [&](int count) {
    for (int i = 0; i < count; ++i) {
      const auto asked = std::make_shared<promised>();
      asked->is_awaited = true;
      asked->key = keys.emplace_back(std::to_string(keys.size()));
      queue.add(asked);
    }
    return queue.take_awaited(t0, true);
  };
  const auto first = add(1);
  CHECK(first);
  CHECK_FALSE(add(499));
  const auto full = add(1);
  CHECK((full && full->parts.size() == 500));
  CHECK_FALSE(add(500));
}

TEST_CASE_METHOD(crowded, "one key's requests keep their order") {
  open_numbered(1);
  fill_slots();
  std::vector<answer> answers;
  answers.push_back(start(asking::open("A", 1h, "first")));
  for (const int i : up_to(100)) answers.push_back(start(asking::amend("A", kept(std::to_string(i)))));
  answers.push_back(start(asking::settle("A", "evt", {})));
  answer repeated = start(asking::settle("A", "evt", {}));
  answer too_late = start(asking::cancel("A"));
  door.open();
  for (answer& each : answers) CHECK(await(each) == won);
  CHECK(await(repeated) == duplicate);
  CHECK(await(too_late) == conflict);
  CHECK(must(other.find("A")).payload == "99");
}

TEST_CASE_METHOD(crowded, "one key's payments share a commit, and are all made again if it loses a race") {
  open_numbered(1);
  const bool loses = GENERATE(false, true);
  if (loses) watched.before_write = [&] { static_cast<void>(other.cancel("0")); };
  fill_slots();
  std::vector<answer> payments;
  for (const int i : up_to(20)) payments.push_back(start(asking::settle("0", kept(std::to_string(i)), {})));
  door.open();
  for (std::size_t i = 0; i < payments.size(); ++i)
    CHECK(await(payments[i]) == (i > 0 || loses ? conflict : won));
  CHECK(watched.commits == 1);
  CHECK(must(other.find("0")).refused.size() == (loses ? 20 : 19));
}

TEST_CASE_METHOD(crowded, "a request that fails behind others of its key leaves nothing in their commit") {
  open_numbered(1);
  fill_slots();
  const auto fail_halfway = [](knell::detail::entry& found,
                               const knell::detail::transition_context& here) -> knell::verdict {
    static_cast<void>(found.as<knell::detail::deadline_record>().settle("failed", {}, here));
    throw std::length_error("it does not fit");
  };
  answer before = start(asking::settle("0", "before", {}));
  answer failed = start(knell::detail::deciding("0", fail_halfway));
  answer after = start(asking::settle("0", "after", {}));
  door.open();
  CHECK(await(before) == won);
  CHECK_THROWS_AS(await(failed), std::length_error);
  CHECK(await(after) == conflict);
  CHECK(must(other.find("0")).refused == strings{"after"});
}

TEST_CASE_METHOD(crowded, "a request is judged at its call however long it queues") {
  open_numbered(3);
  fill_slots();
  clock.advance(30min - 1s);
  answer awaited = start(asking::settle("0", "evt", {}));
  answer blocking = block("1", [&] { return service.settle("1", "evt"); });
  clock.advance(1s);
  answer started_late = start(asking::settle("2", "evt", {}));
  clock.advance(1s);
  door.open();
  CHECK(await(awaited) == won);
  CHECK(await(blocking) == won);
  CHECK(await(started_late) == late);
}

TEST_CASE_METHOD(crowded, "a poll does not expire a key that has a request queued from before its deadline") {
  open_numbered(3);
  fill_slots();
  clock.advance(30min - 1s);
  answer paid = start(asking::settle("0", "evt", {}));
  clock.advance(1s);
  answer started_late = start(asking::settle("1", "evt", {}));
  CHECK(service.poll() == 2);
  CHECK(must(other.peek("0")).state == state::pending);
  CHECK(must(other.peek("1")).state == state::expired);
  door.open();
  CHECK(await(paid) == won);
  CHECK(await(started_late) == late);
}

TEST_CASE_METHOD(crowded, "a read of an overdue key waits for the request that came in time") {
  open_numbered(1);
  fill_slots();
  clock.advance(30min - 1s);
  answer paid = start(asking::settle("0", "evt", {}));
  CHECK(state_of(service, "0") == state::pending);
  clock.advance(2s);
  std::promise<void> has_loaded;
  watched.after_load = [&] { has_loaded.set_value(); };
  auto seen = std::async(std::launch::async, [&] { return state_of(service, "0"); });
  await(has_loaded.get_future());
  door.open();
  CHECK(await(seen) == state::settled);
  CHECK(await(paid) == won);
}

TEST_CASE_METHOD(site, "on_error may make a request for the key that it is told of") {
  watched_store& store = new_store();
  std::vector<knell::verdict> heard;
  std::optional<knell::ledger> orders;
  const auto ask_again = [&](const std::exception_ptr& /*no refund*/) {
    heard.push_back(orders->cancel("A"));
  };
  orders.emplace(store, "orders", knell::ledger_options{.clock = clock, .worker = {.on_error = ask_again}});
  open(*orders, "A", 0s);
  CHECK(orders->settle("A", "evt") == late);
  CHECK(heard == std::vector{late});
}

TEST_CASE_METHOD(site, "of many threads that race to pay for the same keys one wins each") {
  knell::ledger& orders = full();
  orders.open_many(numbered_orders(30, 1h));
  std::atomic<int> wins = 0;
  std::vector<std::future<void>> payers;
  for (const int payer : up_to(12)) {
    payers.push_back(std::async(std::launch::async, [&, payer] {
      for (const int i : up_to(30))
        wins +=
            orders.settle(std::to_string((i + (payer / 3 * 7)) % 30), std::to_string(payer)) == won ? 1 : 0;
    }));
  }
  for (auto& each : payers) await(each);
  CHECK(wins == 30);
  for (const int i : up_to(30)) CHECK(must(orders.find(std::to_string(i))).refused.size() == 11);
}
