// Collects the reports for on_error and on_attempt. They are made under a lock, but the hooks must be called
// under none, so the executor delivers them later.
//
// Threads: the monitor's mutex guards worker_reports.
#pragma once

#include <exception>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/metrics/metrics.hpp>
#include <knell/detail/util/failure.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/detail/worker/leased_record.hpp>
#include <knell/detail/worker/task_run.hpp>
#include <knell/detail/worker/worker_rules.hpp>
#include <knell/statistics.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Returns the prefix of an error message about one key.
inline std::string about(const topic_id& place, std::string_view key) {
  return "knell: key " + in_quotes(key) + " of topic " + in_quotes(place.topic) + ": ";
}

inline store_error corruption(const topic_id& place, std::string_view key,
                              std::string_view consequence = {}) {
  return {store_fault::corrupt, about(place, key).append("its stored record is corrupt").append(consequence)};
}

inline std::exception_ptr untold_offer(const topic_id& place, std::string_view key) {
  return failure(about(place, key) + "an offer ran out before its announcement had succeeded");
}

class worker_reports {
 public:
  struct batch {
    std::vector<attempt_report> attempts;
    std::vector<std::exception_ptr> errors;
  };

  worker_reports(const worker_rules& rules, metrics& counters) noexcept
      : rules_(rules), counters_(counters) {}

  batch take() noexcept { return std::exchange(gathered_, {}); }

  void add(std::exception_ptr error) { gathered_.errors.push_back(std::move(error)); }

  void ended(const task_run& run, const run_result& result) {
    using enum run_result::outcome;
    if (!result.ran) return;
    if (rules_.options.on_attempt) {
      gathered_.attempts.push_back({rules_.topic.topic, run.of->key, std::string(name_of(run.id)),
                                    run.attempt, time_until(result.at, run.since), result.is, result.cause});
    }
    if (result.is == done || result.is == postponed || result.is == stopped) return;
    counters_.add(&statistics::failures);
    tell(*run.of, run.id, " failed on attempt " + std::to_string(run.attempt) + ": " + result.error,
         result.cause);
  }

  void hangs(const task_run& run) {
    tell(*run.of, run.id, " has been running for a whole lease, and may be hung");
  }

  void lost(const leased_record& record) {
    counters_.add(&statistics::leases_lost);
    add(failure(about(rules_.topic, record.key) +
                "this worker's lease ran out and another took over, so an effect may run twice"));
  }

  // Reports what a successful write changed. Call it before leased_record::accept(), which replaces the old
  // record that this compares with.
  void written(const lease_draft& draft) {
    leased_record& before = *draft.of;
    if (!before.record || !draft.record) {
      counters_.add(&statistics::parked);
      add(std::make_exception_ptr(
          corruption(rules_.topic, before.key, ", and is set aside among the parked")));
      return;
    }
    counters_.count_expiry(*before.record, *draft.record, draft.at);
    if (draft.offer_was_untold) add(untold_offer(rules_.topic, before.key));
    if (!has_met_unchecked_ && rules_.declared.find(trigger::last_check, {}) != nullptr &&
        !before.record->as<deadline_record>().needs_check) {
      has_met_unchecked_ = true;
      add(failure(about(rules_.topic, before.key) +
                  "it was opened by a ledger with no last check, so it gets none; open orders through "
                  "this ledger's in(), or declare the check there too. This is reported only once"));
    }
    for (const task& owed : draft.record->owed().tasks) {
      const task* const was = owed.is == phase::parked ? before.record->owed().find(owed.id) : nullptr;
      if (was == nullptr || was->is == phase::parked) continue;
      counters_.add(&statistics::parked);
      tell(before, owed.id, " is parked after attempt " + std::to_string(owed.attempts) + ": " + owed.error);
    }
    for (const task_id& id : draft.lacking) lacks(before, id, draft.at);
  }

 private:
  void tell(const leased_record& record, const task_id& id, const std::string& what,
            const std::exception_ptr& cause = nullptr) {
    add(failure(about(rules_.topic, record.key) + describe(id.on, id.name) + what, cause));
  }

  // Reports each missing handler at most once in a lease period, because a backlog would otherwise repeat the
  // report for every record.
  void lacks(const leased_record& record, const task_id& id, time_point now) {
    const auto [last, is_new] = lacking_.try_emplace(describe(id.on, id.name), now);
    if (!is_new && time_until(now, last->second) < rules_.lease()) return;
    last->second = now;
    add(failure(about(rules_.topic, record.key) + "this instance has no handler for " + last->first +
                ", which stays owed until one that has it polls"));
  }

  const worker_rules& rules_;
  metrics& counters_;
  batch gathered_;
  std::map<std::string, time_point> lacking_;
  bool has_met_unchecked_ = false;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
