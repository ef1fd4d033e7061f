// Holds offers to docs/offers.md: each commit against the clock, and each answer against the commits.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>

#include <knell/detail/model/offer_record.hpp>
#include <knell/job.hpp>

#include "simulation/judge.hpp"

namespace simulation {

struct job_notes {
  std::map<std::string, knell::offer_event> fates;  // of each who was asked: the last thing that happened
};

class job_judge final : public judge<knell::detail::offer_record, job_notes> {
 public:
  using judge::judge;
  using event = knell::offer_event;

  // `wanted` is accepted or declined.
  void replied(const std::string& key, const std::string& who, event wanted, verdict answer, bool existed) {
    const book* const page = answered(key, to_string(wanted) + who, answer, existed);
    if (page == nullptr) return;
    const auto fate = page->fates.find(who);
    const auto is = [&](event what) { return fate != page->fates.end() && fate->second == what; };
    world.expect(!succeeded(answer) || is(wanted), key, "a reply that holds is stored");
    world.expect(answer != verdict::late || is(event::missed), key, "only one who missed the offer is late");
  }

  void withdrew(const std::string& key, verdict answer, bool existed) {
    const book* const page = answered(key, "withdraw", answer, existed);
    if (page == nullptr) return;
    const job_state refused_by = answer == verdict::late ? job_state::exhausted : job_state::accepted;
    world.expect(page->record().state == (succeeded(answer) ? job_state::withdrawn : refused_by), key,
                 "a withdrawal is answered by the stored outcome");
  }

 private:
  using offer_record = knell::detail::offer_record;
  using job_state = knell::job_state;

  void changed(const std::string& key, book& page, const offer_record& before, const offer_record& after,
               const caller& by) override {
    const auto happens = [&](event what, const std::string& who) {
      page.fates[who] = what;
      page.owed.raise(to_string(what), who, *page.opener, *by.is);
    };
    const bool offer_ended = after.tried.size() > before.tried.size();
    world.expect(after.tried.size() == before.tried.size() + (offer_ended ? 1 : 0), key,
                 "offers end one by one");
    if (offer_ended) {
      const auto& [who, declined] = after.tried.back();
      world.expect(before.state == job_state::offered && who == before.contractor, key, "one offer stands");
      world.expect(declined ? by.earliest < before.due : by.latest >= before.due, key,
                   "an offer is declined before it is due, and missed no sooner");
      world.count(declined ? "an offer is declined" : "an offer is missed");
      happens(declined ? event::declined : event::missed, who);
    }

    if (after.state == job_state::offered && (offer_ended || before.state != job_state::offered)) {
      world.expect(page.fates.emplace(after.contractor, event::offered).second, key, "nobody is asked twice");
      world.expect(std::cmp_less_equal(page.fates.size(), plan::max_offers), key, "max_offers holds");
      world.expect(after.due >= by.earliest + plan::window, key, "an offer has its whole window");
      page.owed.allow("offered", after.contractor);
    } else if (!offer_ended) {
      world.expect(after.contractor == before.contractor && after.due == before.due, key,
                   "an offer is fixed");
    }

    if (before.is_final() || !after.is_final()) return;
    if (after.state == job_state::accepted) {
      world.expect(before.state == job_state::offered && by.earliest < before.due, key,
                   "only an offer that stands is accepted");
      happens(event::accepted, after.contractor);
    } else {
      happens(after.state == job_state::withdrawn ? event::withdrawn : event::exhausted, after.contractor);
    }
  }
};

}  // namespace simulation
