// The chain of offers.
#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <knell/offers.hpp>

#include "support/agency.hpp"

using namespace std::chrono_literals;
using knell::job;
using knell::job_state;
using knell::offer_event;
using knell::pick_result;
using enum knell::verdict;
using namespace support;

namespace {

// Neither request changes the job, in the cases that this is used for.
auto accept_and_decline(knell::offers& jobs, const std::string& who) {
  return std::tuple{jobs.accept("J", who), jobs.decline("J", who)};
}

}  // namespace

TEST_CASE_METHOD(agency, "the first poll after a job is opened makes the first offer") {
  knell::offers& jobs = desk();
  CHECK(jobs.open("J", "fix the sink") == won);
  CHECK(jobs.open("J", "fix the sink") == duplicate);
  CHECK(jobs.open("J", "paint") == conflict);
  CHECK(must(jobs.find("J")).state == job_state::searching);
  CHECK(accept_and_decline(jobs, "ann") == std::tuple{conflict, conflict});

  clock.advance(1min);
  CHECK(jobs.poll() == 1);
  const job found = must(jobs.find("J"));
  CHECK(found.state == job_state::offered);
  CHECK(found.contractor == "ann");
  CHECK(found.opened_at == t0);
  CHECK(found.offered_at == t0 + 1min);
  CHECK(found.due == t0 + 16min);
  CHECK(log == strings{"offered ann"});
  CHECK(told.at(0).key == "J");
  CHECK(told.at(0).payload == "fix the sink");
  CHECK(told.at(0).due == found.due);
}

TEST_CASE_METHOD(agency, "the holder of an offer may accept it until it is due") {
  knell::offers& jobs = desk();
  offer(jobs);
  clock.advance(15min - tick);
  CHECK(accept_and_decline(jobs, "bob") == std::tuple{conflict, conflict});
  CHECK(jobs.accept("J", "ann") == won);
  run(2h, jobs);
  CHECK(accept_and_decline(jobs, "ann") == std::tuple{duplicate, conflict});
  CHECK(accept_and_decline(jobs, "bob") == std::tuple{conflict, conflict});
  CHECK(jobs.withdraw("J") == conflict);
  CHECK(log == strings{"offered ann", "accepted ann"});
}

TEST_CASE_METHOD(agency, "a contractor who missed an offer is late whatever came after") {
  knell::offers& jobs = desk();
  offer(jobs);
  clock.advance(GENERATE(15min + 0s, 15min + 1s));
  CHECK(accept_and_decline(jobs, "ann") == std::tuple{late, late});
  CHECK(must(jobs.find("J")).state == job_state::searching);
  jobs.poll();
  SECTION("another accepts") { CHECK(jobs.accept("J", "bob") == won); }
  SECTION("it is withdrawn") { CHECK(jobs.withdraw("J") == won); }
  SECTION("it is exhausted") { run(1h, jobs); }
  SECTION("the clock goes back") { clock.set(t0); }
  CHECK(accept_and_decline(jobs, "ann") == std::tuple{late, late});
}

TEST_CASE_METHOD(agency, "a declined offer goes to the next contractor at once") {
  knell::offers& jobs = desk();
  offer(jobs);
  CHECK(jobs.decline("J", "ann") == won);
  jobs.poll();
  CHECK(accept_and_decline(jobs, "ann") == std::tuple{conflict, duplicate});
  CHECK(log == strings{"offered ann", "declined ann", "offered bob"});
  CHECK(must(jobs.find("J")).tried == strings{"ann"});
}

TEST_CASE_METHOD(agency, "a job is exhausted when pick has nobody") {
  knell::offers& jobs = desk();
  offer(jobs);
  run(45min, jobs);
  CHECK(log == strings{"offered ann", "missed ann", "offered bob", "missed bob", "offered cy", "missed cy",
                       "exhausted"});
  CHECK(jobs.withdraw("J") == late);
  CHECK(must(jobs.find("J")).tried == strings{"ann", "bob", "cy"});
  std::set<std::string> keys;
  for (const knell::offer_effect& each : told) keys.insert(each.idempotency_key);
  CHECK(keys.size() == 7);
  CHECK(jobs.stats().expiries == 3);
  run(24h * 30, jobs);
  CHECK_FALSE(jobs.find("J"));
}

TEST_CASE_METHOD(agency, "a job is exhausted at the cap without another pick") {
  int picks = 0;
  knell::offers& jobs = desk([&](const job&) { return std::to_string(++picks); },
                             {.window = 1min, .max_offers = 2, .worker = {.retry = {GENERATE(1, 16)}}});
  offer(jobs);
  run(2min, jobs);
  CHECK(picks == 2);
  CHECK(sorted(log) == strings{"exhausted", "missed 1", "missed 2", "offered 1", "offered 2"});
}

TEST_CASE_METHOD(agency, "a job may be withdrawn while searching or offered") {
  knell::offers& jobs = desk();
  const bool offered = GENERATE(false, true);
  REQUIRE(jobs.open("J") == won);
  if (offered) jobs.poll();
  CHECK(jobs.withdraw("J") == won);
  CHECK(jobs.withdraw("J") == duplicate);
  run(2h, jobs);
  CHECK(accept_and_decline(jobs, "ann") == std::tuple{conflict, conflict});
  CHECK(log == (offered ? strings{"offered ann", "withdrawn ann"} : strings{"withdrawn"}));
}

TEST_CASE_METHOD(agency, "a job that does not exist is unknown") {
  knell::offers& jobs = desk();
  open(bare({}, "jobs"), "J");
  CHECK(accept_and_decline(jobs, "ann") == std::tuple{unknown, unknown});
  CHECK(jobs.withdraw("J") == unknown);
  CHECK_FALSE(jobs.find("J"));
}

TEST_CASE_METHOD(agency, "an outage of the workers burns no contractors") {
  offer(desk());
  clock.advance(10h);
  knell::offers& restarted = desk();
  restarted.poll();
  CHECK(log == strings{"offered ann", "missed ann", "offered bob"});
  CHECK(must(restarted.find("J")).due == t0 + 10h + 15min);
}

TEST_CASE_METHOD(agency, "a pick that fails is retried and parked and nobody is asked twice") {
  const std::string fault = GENERATE("is down", "already tried", "is empty");
  knell::offers& jobs = desk(
      [&](const job& searching) -> std::string {
        if (searching.tried.empty() || fault == "already tried") return "ann";
        if (fault == "is empty") return "";
        throw std::runtime_error("the directory is down");
      },
      {.worker = {.retry = {.max_attempts = 3}}});
  offer(jobs);
  run(2h, jobs);
  CHECK(log == strings{"offered ann", "missed ann"});
  CHECK(reported("pick failed") == 3);
  CHECK(must(jobs.find("J")).state == job_state::searching);
  const knell::parked_effect parked = jobs.parked().items.at(0);
  CHECK(parked.event == "pick");
  CHECK_THAT(parked.error, mentions(fault));

  const bool gives_up = GENERATE(false, true);
  CHECK((gives_up ? jobs.drop("J", parked.idempotency_key) : jobs.retry("J", parked.idempotency_key)));
  desk().poll();
  CHECK(log.back() == (gives_up ? "exhausted" : "offered bob"));
}

TEST_CASE_METHOD(agency, "a job withdrawn while pick is choosing is offered to nobody") {
  knell::offers& customer = bare_desk(nullptr);
  offer(desk([&](const job&) {
    CHECK(customer.withdraw("J") == won);
    return "ann";
  }));
  CHECK(log == strings{"withdrawn"});
}

TEST_CASE_METHOD(agency, "an offer that has ended is not announced") {
  knell::offers& jobs = desk(in_turn, {.window = 1s, .worker = {.retry = {.max_attempts = 1}}});
  jobs.on(offer_event::offered, "again", [&](const knell::offer_effect&) { log.emplace_back("again"); });
  knell::offers& customer = bare_desk(nullptr);
  const bool withdrawn = GENERATE(false, true);
  then = [&](const knell::offer_effect& ran) {
    if (ran.event != offer_event::offered) return;
    if (withdrawn) CHECK(customer.withdraw("J") == won);
    if (!withdrawn) clock.advance(1s);
  };
  offer(jobs);
  CHECK(std::ranges::count(log, "offered ann") == 1);
  CHECK(std::ranges::count(log, "again") == 0);
  CHECK(must(jobs.find("J")).state == (withdrawn ? job_state::withdrawn : job_state::searching));
}

TEST_CASE_METHOD(agency, "no window is spent on other jobs' picks or announcements") {
  const bool pick_is_slow = GENERATE(false, true);
  const auto pick = [&](const job& searching) {
    if (pick_is_slow) clock.advance(2s);
    return in_turn(searching);
  };
  knell::offers& jobs = desk(pick, {.window = 1min, .max_offers = 2});
  then = [&](const knell::offer_effect& ran) {
    if (ran.event != offer_event::offered) return;
    CHECK(ran.due == clock.now() + 1min);
    // It turns slow once the worker has come to expect it to be quick.
    if (!pick_is_slow && log.size() > 3) clock.advance(2s);
  };
  for (const int i : up_to(100)) REQUIRE(jobs.open(std::to_string(i)) == won);
  run(1h, jobs);
  for (const char* const each : {"offered ann", "missed ann", "offered bob", "missed bob", "exhausted"}) {
    CHECK(std::ranges::count(log, each) == 100);
  }
  CHECK(errors.empty());
}

TEST_CASE_METHOD(agency, "an offer whose handler always throws is reported by whoever ends it") {
  knell::offers& jobs = desk(in_turn, {.window = 5s, .max_offers = 1});
  then = [](const knell::offer_effect& ran) {
    if (ran.event == offer_event::offered) throw std::runtime_error("no signal");
  };
  offer(jobs);
  if (GENERATE(false, true)) {
    clock.advance(5s);
    CHECK(jobs.accept("J", "ann") == late);
  }
  run(1h, jobs);
  CHECK(reported("an offer ran out before its announcement had succeeded") == 16);
}

TEST_CASE_METHOD(agency, "a pick and an announcement may be asynchronous") {
  std::vector<knell::basic_completion<std::optional<std::string>>> asked;
  std::vector<knell::completion> telling;
  knell::offers jobs{new_store(),
                     "jobs",
                     [&](const job&, auto done) { asked.push_back(std::move(done)); },
                     {.clock = clock, .max_offers = 1, .worker = reporting({})}};
  jobs.on(offer_event::offered, "tell",
          [&](const knell::offer_effect&, knell::completion done) { telling.push_back(std::move(done)); });
  offer(jobs);
  asked.at(0)("");
  run(1s, jobs);
  CHECK(reported("pick failed on attempt 1: knell: the contractor is empty") == 1);

  run(10s, jobs);
  asked.at(1)("ann");
  jobs.poll();
  CHECK(must(jobs.find("J")).due == clock.now() + 15min);
  telling.at(0)();
  run(1h, jobs);
  CHECK(must(jobs.find("J")).state == job_state::exhausted);
  CHECK(asked.size() == 2);
  CHECK(errors.size() == 1);
}

TEST_CASE_METHOD(agency, "an announcement that keeps failing stops when its offer ends") {
  knell::offers& jobs = desk(in_turn, {.window = 5s, .max_offers = 1});
  then = [](const knell::offer_effect& ran) {
    if (ran.event == offer_event::offered) throw std::runtime_error("no signal");
  };
  offer(jobs);
  run(5s, jobs);
  CHECK(log == strings{"offered ann", "offered ann", "offered ann", "offered bob"});
  CHECK(jobs.parked().items.empty());
}

TEST_CASE_METHOD(agency, "an accept that straddles the deadline and the next offer have one outcome") {
  knell::offers& jobs = desk();
  knell::offers& phone = bare_desk(nullptr);
  offer(jobs);
  clock.advance(15min - 1us);
  stores.back().before_write = [&] { run(1us, jobs); };
  CHECK(phone.accept("J", "ann") == late);
  CHECK(must(phone.find("J")).contractor == "bob");
}

TEST_CASE_METHOD(agency, "an instance with no pick leaves the offer to one that has") {
  knell::offers& front = bare_desk(nullptr);
  offer(front);
  CHECK(reported("no handler for pick") == 1);
  run(0s, front, desk());
  CHECK(log == strings{"offered ann"});
  CHECK(front.list(job_state::offered).items.at(0).contractor == "ann");
  CHECK(front.list(job_state::searching).items.empty());
}

TEST_CASE_METHOD(agency, "nonsense given to offers is refused by name") {
  CHECK_THROWS_WITH(desk(in_turn, {.window = 0s}), mentions("window"));
  CHECK_THROWS_WITH(desk(in_turn, {.max_offers = 0}), mentions("max_offers"));
  CHECK_THROWS_WITH(desk(in_turn, {.max_offers = 1001}), mentions("max_offers"));
  knell::offers& jobs = desk();
  CHECK_THROWS_WITH(jobs.on(offer_event::missed, "x", nullptr), mentions("handler is empty"));
  CHECK_THROWS_WITH(jobs.open(""), mentions("the key is empty"));
  CHECK_THROWS_WITH(jobs.open("J", std::string(knell::max_payload_size + 1, 'x')),
                    mentions("the payload has"));
  CHECK_THROWS_WITH(jobs.accept("J", ""), mentions("the contractor is empty"));
  CHECK_THROWS_WITH(jobs.decline("J", std::string(1025, 'x')), mentions("the contractor has"));
  CHECK(stores.back().commits == 0);
}

TEST_CASE_METHOD(agency, "a pick may wait for somebody to be free and give each offer its own window") {
  int asked = 0;
  const auto pick = [&](const job& searching) -> pick_result {
    if (++asked <= 20) return pick_result::later(2min);
    if (searching.tried.empty()) return pick_result::offer("ann", 1min);
    return searching.tried.size() == 1 ? "bob" : pick_result::nobody();
  };
  knell::offers& jobs = desk(pick, {.max_offers = 3, .worker = {.retry = {.max_attempts = 2}}});
  offer(jobs);
  const knell::owed_effect waiting = must(jobs.peek("J")).effects.at(0);
  CHECK(std::tuple{waiting.event, waiting.attempts, waiting.next_attempt} ==
        std::tuple{"pick", 0, t0 + 2min});
  CHECK(jobs.run_now("J"));
  run(2h, jobs);
  REQUIRE(log == strings{"offered ann", "missed ann", "offered bob", "missed bob", "exhausted"});
  CHECK(told[0].due == t0 + 39min);
  CHECK(told[2].due == t0 + 54min);
  CHECK(errors.empty());

  CHECK_THROWS_WITH(pick_result::later(0s), mentions("later's pause"));
  CHECK_THROWS_WITH(pick_result::later(knell::never), mentions("later's pause"));
  CHECK_THROWS_WITH(pick_result::offer("ann", 0s), mentions("window must be positive"));
  CHECK_THROWS_WITH(desk(in_turn, {.max_search = 0s}), mentions("max_search"));
}

TEST_CASE_METHOD(agency, "a search ends at its limit whoever has set it and whatever the pick does") {
  const knell::offer_options limited{.max_search = 10min};
  const auto ends_at = [&](knell::offers& jobs, knell::duration end) {
    run(t0 + end - tick - clock.now(), jobs);
    CHECK(std::ranges::count(log, "exhausted") == 0);
    run(tick, jobs);
    CHECK(std::ranges::count(log, "exhausted") == 1);
    CHECK(jobs.withdraw("J") == late);
  };
  SECTION("the picker") {
    REQUIRE(bare_desk(nullptr).open("J") == won);
    ends_at(desk([](const job&) { return pick_result::later(3min); }, limited), 10min);
  }
  SECTION("the opener, with a pick that is parked") {
    REQUIRE(bare_desk(nullptr, limited).open("J") == won);
    ends_at(desk([](const job&) -> pick_result { throw knell::give_up("no map"); }), 10min);
  }
  SECTION("an offer that stands keeps its window") {
    knell::offers& jobs = desk(in_turn, limited);
    offer(jobs);
    ends_at(jobs, 15min);
    CHECK(must(jobs.find("J")).tried == strings{"ann"});
  }
  SECTION("an answer that comes too late makes no offer") {
    const auto slow = [&](const job&) {
      clock.advance(10min);
      return "ann";
    };
    offer(desk(slow, limited));
    run(0s, desks[0]);
    CHECK(log == strings{"exhausted"});
  }
  SECTION("a release starts it anew") {
    const auto only_ann = [](const job& asked) {
      return asked.tried.empty() ? "ann" : pick_result::later(3min);
    };
    knell::offers& jobs = desk(only_ann, limited);
    offer(jobs);
    REQUIRE(jobs.accept("J", "ann") == won);
    run(1h, jobs);
    const knell::duration released = GENERATE(1h, -1h);  // the clock may have gone back past the opening
    clock.set(t0 + released);
    REQUIRE(bare_desk(nullptr).release("J", "ann") == won);
    ends_at(jobs, released + 10min);
  }
}

TEST_CASE_METHOD(agency, "opening a closed job never succeeds") {
  knell::offers& jobs =
      desk([](const job& asked) { return asked.key == "exhausted" ? std::nullopt : in_turn(asked); });
  for (const char* key : {"offered", "accepted", "exhausted", "withdrawn"}) REQUIRE(jobs.open(key) == won);
  jobs.poll();
  REQUIRE(jobs.accept("accepted", "ann") == won);
  REQUIRE(jobs.withdraw("withdrawn") == won);
  CHECK(std::tuple{jobs.open("offered"), jobs.open("accepted"), jobs.open("exhausted"),
                   jobs.open("withdrawn")} == std::tuple{duplicate, conflict, late, conflict});
}

TEST_CASE_METHOD(agency, "workers that each have one effect of a job all run theirs") {
  knell::offers& picker_only = bare_desk(in_turn);
  for (const char* name : {"bill", "confirm"}) {
    bare_desk(nullptr).on(offer_event::accepted, name,
                          [this](const knell::offer_effect& ran) { log.push_back(ran.name); });
  }
  REQUIRE(bare_desk(nullptr).open("J") == won);
  run(1s, picker_only, desks[1], desks[2]);
  REQUIRE(desks[3].accept("J", "ann") == won);
  run(1s, picker_only, desks[1], desks[2]);
  CHECK(sorted(log) == strings{"bill", "confirm"});
}

TEST_CASE_METHOD(agency, "a job is finished and erased by a worker that has only a pick") {
  knell::offers& jobs = bare_desk(in_turn, {.worker = {.retention = 1h}});
  REQUIRE(jobs.open("J") == won);
  run(45min + 1h, jobs);
  CHECK_FALSE(jobs.find("J"));
}

TEST_CASE_METHOD(agency, "an acceptance is told at once when the clock has been put back") {
  knell::offers& jobs = desk();
  clock.advance(8h);
  offer(jobs);
  REQUIRE(jobs.accept("J", "ann") == won);
  REQUIRE(jobs.open("K") == won);
  clock.set(t0);
  run(0s, jobs);
  CHECK(sorted(log) == strings{"accepted ann", "offered ann", "offered ann"});
}

TEST_CASE_METHOD(agency, "a new limit on the search applies to the jobs that are searching") {
  knell::offers& jobs = desk([](const job&) { return pick_result::later(24h); });
  REQUIRE(jobs.open("J") == won);
  run(1min, jobs);
  run(9min, bare_desk(nullptr, {.max_search = 10min}), jobs);
  CHECK(log == strings{"exhausted"});
}

TEST_CASE_METHOD(agency, "a first limit on the search reaches a job whose pick is parked or lacking") {
  const picker gives_up = [](const job&) -> pick_result { throw knell::give_up("no contractors"); };
  knell::offers& jobs = desk(GENERATE(false, true) ? gives_up : nullptr);
  REQUIRE(jobs.open("J") == won);
  run(1min, jobs);
  errors.clear();
  CHECK_FALSE(jobs.next_wake());
  run(9min, bare_desk(nullptr, {.max_search = 10min}), jobs);
  CHECK(log == strings{"exhausted"});
}

TEST_CASE_METHOD(agency, "only the contractor who accepted can release a job and the search goes on") {
  knell::offers& jobs = desk(in_turn, {.worker = {.retention = 1h}});
  offer(jobs);
  CHECK(jobs.release("J", "ann") == conflict);
  REQUIRE(jobs.decline("J", "ann") == won);
  jobs.poll();
  REQUIRE(jobs.accept("J", "bob") == won);
  run(59min, jobs);
  for (const char* who : {"ann", "cy"}) CHECK(jobs.release("J", who) == conflict);
  CHECK(jobs.release("absent", "bob") == unknown);
  CHECK_THROWS_WITH(jobs.release("J", ""), mentions("the contractor is empty"));

  stores[0].lose_next_reply();
  REQUIRE(error_of([&] { return jobs.release("J", "bob"); }).may_have_written());
  CHECK(jobs.release("J", "bob") == duplicate);
  CHECK(accept_and_decline(jobs, "bob") == std::tuple{conflict, duplicate});
  CHECK(jobs.peek(job_state::searching).items.at(0).tried == strings{"ann", "bob"});
  run(10min, jobs);
  REQUIRE(jobs.accept("J", "cy") == won);
  CHECK(jobs.release("J", "bob") == duplicate);
  jobs.poll();
  CHECK(sorted(log) == strings{"accepted bob", "accepted cy", "declined ann", "declined bob", "offered ann",
                               "offered bob", "offered cy"});
  std::set<std::string> idempotency_keys;
  for (const knell::offer_effect& each : told) idempotency_keys.insert(each.idempotency_key);
  CHECK(idempotency_keys.size() == told.size());
}

TEST_CASE_METHOD(agency, "a job that has ended otherwise cannot be released") {
  knell::offers& jobs = desk();
  offer(jobs);
  run(15min, jobs);
  REQUIRE(jobs.withdraw("J") == won);
  for (const char* who : {"ann", "bob"}) CHECK(jobs.release("J", who) == conflict);
  CHECK(must(jobs.find("J")).state == job_state::withdrawn);
}

TEST_CASE_METHOD(agency, "peek shows an offer that has run out as it is stored") {
  offer(desk());
  clock.advance(1h);
  const knell::offers& reader = bare_desk(nullptr);
  CHECK(must(reader.peek("J")).contractor == "ann");
  CHECK(reader.peek(job_state::offered).items.size() == 1);
  CHECK(stores[1].rows_written == 0);
}

TEST_CASE_METHOD(agency, "an asynchronous pick's completion takes a result or a plain name") {
  const auto with_result = [](const job&, const knell::basic_completion<pick_result>& done) {
    done(pick_result::offer("ann", 1min));
  };
  const auto with_name = [](const job&, const knell::basic_completion<std::optional<std::string>>& done) {
    done("ann");
  };
  knell::offers first{new_store(), "first", with_result, {.clock = clock}};
  knell::offers second{new_store(), "second", with_name, {.clock = clock}};
  for (knell::offers* const jobs : {&first, &second}) REQUIRE(jobs->open("J") == won);
  run(0s, first, second);
  CHECK(must(first.find("J")).due == t0 + 1min);
  CHECK(must(second.find("J")).due == t0 + 15min);
}
