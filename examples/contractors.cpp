// Two jobs go down a list of contractors, 15 minutes each and three offers at most, on a manual clock.
#include <algorithm>
#include <chrono>
#include <exception>
#include <iomanip>
#include <iostream>
#include <optional>
#include <string>

#include <knell/offers.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/testing.hpp>

using namespace std::chrono_literals;
using knell::offer_event;

namespace {

std::optional<std::string> nearest_untried(const knell::job& job) {
  for (const char* contractor : {"plumber-1", "plumber-2", "plumber-3", "plumber-4"}) {
    if (std::ranges::find(job.tried, contractor) == job.tried.end()) return contractor;
  }
  return std::nullopt;
}

}  // namespace

int main() try {
  const knell::testing::manual_clock clock;
  const auto log = [&clock, start = clock.now()](const std::string& job, const std::string& event) {
    const auto seconds = (clock.now() - start) / 1s;
    std::cout << std::setfill('0') << std::setw(2) << seconds / 60 << ':' << std::setw(2) << seconds % 60
              << "  " << job << "  " << event << '\n';
  };

  knell::sqlite_store store{":memory:"};
  knell::offers jobs{store, "repairs", nearest_untried, {.clock = clock, .window = 15min, .max_offers = 3}};
  jobs.on(offer_event::offered, "ask",
          [&](const knell::offer_effect& offer) { log(offer.key, "offered to " + offer.contractor); });
  jobs.on(offer_event::missed, "tell",
          [&](const knell::offer_effect& offer) { log(offer.key, offer.contractor + " missed it"); });
  jobs.on(offer_event::accepted, "tell the customer", [&](const knell::offer_effect& job) {
    log(job.key, "to the customer: " + job.contractor + " is coming");
  });
  jobs.on(offer_event::exhausted, "tell the customer",
          [&](const knell::offer_effect& job) { log(job.key, "to the customer: nobody is free"); });

  log("sink", "opened: " + to_string(jobs.open("sink")));
  knell::testing::run_for(clock, 15min + 1s, jobs);
  const knell::verdict too_late = jobs.accept("sink", "plumber-1");
  log("sink", "plumber-1 accepts: " + to_string(too_late));
  log("sink", "plumber-2 accepts: " + to_string(jobs.accept("sink", "plumber-2")));
  knell::testing::run_for(clock, 5min - 1s, jobs);

  log("roof", "opened: " + to_string(jobs.open("roof")));
  knell::testing::run_for(clock, 2min, jobs);
  log("roof", "plumber-1 declines: " + to_string(jobs.decline("roof", "plumber-1")));
  knell::testing::run_for(clock, 1h, jobs);

  const knell::job roof = jobs.find("roof").value_or(knell::job());
  return too_late == knell::verdict::late && roof.state == knell::job_state::exhausted &&
                 roof.tried.size() == 3
             ? 0
             : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
