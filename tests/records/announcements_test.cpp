// Nobody misses an offer of which they were not told, and nobody is told what is no longer so.
#include <algorithm>
#include <chrono>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include <knell/offers.hpp>

#include "support/agency.hpp"

using namespace std::chrono_literals;
using knell::job_state;
using knell::offer_event;
using enum knell::verdict;
using namespace support;

namespace {

struct announcing : agency {
  std::set<std::string> unreachable{"ann", "bob", "cy"};

  announcing() {
    then = [this](const knell::offer_effect& ran) {
      if (ran.event != offer_event::offered || !unreachable.contains(ran.contractor)) return;
      log.pop_back();
      throw std::runtime_error("the push service is down");
    };
  }
};

}  // namespace

TEST_CASE_METHOD(announcing, "an outage of the announcements penalises nobody and exhausts no job") {
  knell::offer_options options{.max_offers = 2};
  if (GENERATE(false, true)) options.max_search = 20min;
  knell::offers& jobs = desk(in_turn, options);
  offer(jobs);
  run(80min, jobs);
  CHECK(log.empty());
  CHECK(jobs.stats().expiries == 0);
  const knell::job waiting = must(jobs.find("J"));
  CHECK(waiting.contractor == "cy");
  CHECK(waiting.tried == strings{"ann", "bob"});
  CHECK(std::ranges::count(waiting.history, "unannounced", &knell::history_entry::what) == 5);
  CHECK(jobs.accept("J", "ann") == late);

  unreachable.clear();
  run(10min, jobs);
  CHECK(log == strings{"offered cy", "missed cy", "offered bob"});
  std::set<std::string> keys;
  for (const knell::offer_effect& each : told) {
    if (each.event == offer_event::offered) keys.insert(each.idempotency_key);
  }
  CHECK(keys.size() == 7);
}

TEST_CASE_METHOD(announcing, "the search moves on past a contractor who cannot be reached") {
  unreachable = {"ann"};
  knell::offers& jobs = desk(in_turn, {.max_offers = 2});
  offer(jobs);
  run(24h, jobs);
  CHECK(log == strings{"offered bob", "missed bob", "offered cy", "missed cy", "exhausted"});
}

TEST_CASE_METHOD(announcing, "a job whose offers reach nobody is parked until an operator retries it") {
  knell::offers& jobs = desk(in_turn, {.max_search = 1h});
  offer(jobs);
  run(48h, jobs);
  CHECK(must(jobs.find("J")).state == job_state::searching);
  const knell::parked_effect parked = jobs.parked().items.at(0);
  CHECK(parked.event + ": " + parked.error == "pick: 16 offers in a row could not be announced");
  CHECK(reported("pick is parked") == 1);

  unreachable.clear();
  CHECK(jobs.retry_all("pick") == 1);
  run(1min, jobs);
  CHECK(log == strings{"offered ann"});
  CHECK(jobs.accept("J", "ann") == won);
}

TEST_CASE_METHOD(announcing, "an announcement that gives up counts as a decline") {
  then = [](const knell::offer_effect& ran) {
    if (ran.event == offer_event::offered && ran.contractor == "ann")
      throw knell::give_up("she has no phone");
  };
  knell::offers& jobs = desk();
  offer(jobs);
  run(1s, jobs);
  CHECK(sorted(log) == strings{"declined ann", "offered ann", "offered bob"});
  CHECK(jobs.decline("J", "ann") == duplicate);
  CHECK(jobs.parked().items.empty());
}

TEST_CASE_METHOD(announcing, "an announcement that is dropped or ends too late has told nobody") {
  const bool is_dropped = GENERATE(false, true);
  knell::offers& jobs = desk();
  if (!is_dropped) {
    then = [&](const knell::offer_effect& ran) { clock.advance(ran.contractor == "ann" ? 15min : 0min); };
  }
  offer(jobs);
  if (is_dropped) CHECK(jobs.drop("J", must(jobs.find("J")).effects.at(0).idempotency_key));
  run(is_dropped ? 15min : 1min, jobs);
  CHECK(must(jobs.find("J")).contractor == "bob");
  CHECK(std::ranges::count(log, "missed ann") == 0);
}

TEST_CASE_METHOD(announcing, "no offer is made and no search ends while the announcement is paused") {
  unreachable.clear();
  knell::offers& jobs = desk(in_turn, {.max_search = 1h});
  REQUIRE(jobs.pause("tell"));
  offer(jobs);
  run(80min, jobs);
  CHECK(must(jobs.find("J")).state == job_state::searching);
  CHECK(must(jobs.find("J")).tried.empty());
  CHECK(jobs.stats().paused_records == 1);
  REQUIRE(jobs.resume("tell"));
  run(1min, jobs);
  CHECK(log == strings{"offered ann"});
}

TEST_CASE_METHOD(announcing,
                 "a search that resumes has its whole limit though an old announcement is stored late") {
  unreachable.clear();
  std::optional<knell::completion> in_flight;
  knell::offers& stalled = bare_desk(in_turn, {.max_search = 1h});
  stalled.on(offer_event::offered, "tell",
             [&](const knell::offer_effect& /*ran*/, const knell::completion& done) { in_flight = done; });
  offer(stalled);
  must(in_flight)();
  knell::offers& other = desk();
  REQUIRE(other.pause("tell"));
  clock.advance(2h);
  REQUIRE(must(other.find("J")).state == job_state::searching);
  REQUIRE(other.resume("tell"));
  stalled.poll();
  CHECK(must(other.find("J")).state != job_state::exhausted);
}

TEST_CASE_METHOD(announcing, "a release drops what the acceptance still owes") {
  unreachable.clear();
  const bool is_in_flight = GENERATE(false, true);
  std::vector<knell::completion> in_flight;
  strings assigned;
  knell::offers& jobs = desk(in_turn, {.worker = {.concurrency = 4}});
  jobs.on(offer_event::accepted, "assign",
          [&](const knell::offer_effect& ran, const knell::completion& done) {
            if (ran.contractor == "ann" && ran.attempt == 1 && !is_in_flight)
              throw std::runtime_error("dispatch is down");
            if (ran.contractor == "ann" && is_in_flight) {
              in_flight.push_back(done);
              return;
            }
            assigned.push_back(ran.contractor);
            done();
          });
  offer(jobs);
  REQUIRE(jobs.accept("J", "ann") == won);
  jobs.poll();
  REQUIRE(jobs.release("J", "ann") == won);
  run(is_in_flight ? 10s : 0s, jobs);
  REQUIRE(jobs.accept("J", "bob") == won);
  run(10s, jobs);
  for (const knell::completion& done : in_flight) {
    CHECK(done.stop().requested());
    assigned.emplace_back("ann");
    done();
  }
  run(1h, jobs);
  CHECK(assigned == (is_in_flight ? strings{"ann", "bob"} : strings{"bob"}));
  CHECK(std::ranges::count(must(jobs.find("J")).history, "dropped", &knell::history_entry::what) == 1);
}

TEST_CASE_METHOD(announcing,
                 "an offer's keys follow from its contractor and not from their place in the queue") {
  unreachable.clear();
  const auto keys_of = [&](const strings& queue) {
    told.clear();
    knell::offers& jobs = desk([queue](const knell::job& job) { return queue.at(job.tried.size()); },
                               {.max_offers = static_cast<int>(queue.size())});
    run(1h, jobs);
    std::set<std::string> keys;
    for (const knell::offer_effect& each : told) {
      if (each.event != offer_event::offered) keys.insert(each.contractor + ' ' + each.idempotency_key);
    }
    return keys;
  };
  REQUIRE(bare_desk(nullptr).open("J") == won);
  raw_topic store(new_store(), {"offers", "jobs"});
  knell::detail::row backup = must(store.load("J"));
  const std::set<std::string> before = keys_of({"ann", "bob"});
  raw_topic(new_store(), {"offers", "jobs"}).tamper("J", [&](knell::detail::row& now) {
    backup.version = now.version;
    now = backup;
  });
  const std::set<std::string> after = keys_of({"cy", "bob", "ann"});
  CHECK(after.size() == 4);
  CHECK(std::ranges::includes(after, before));
}
