// Collects the reports for on_error and on_attempt. They are made under a lock, but the hooks must be called
// under none, so the dispatcher delivers them later.
//
// Threads: the monitor's mutex guards worker_reports.
#pragma once

#include <algorithm>
#include <exception>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/topic/messages.hpp>
#include <knell/detail/records/topic/metrics.hpp>
#include <knell/detail/records/worker/leased_record.hpp>
#include <knell/detail/records/worker/task_run.hpp>
#include <knell/detail/records/worker/worker_setup.hpp>
#include <knell/statistics.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class worker_reports {
 public:
  struct batch {
    std::vector<attempt_report> attempts;
    std::vector<std::exception_ptr> errors;
  };

  worker_reports(const worker_setup& setup, metrics& counters) noexcept
      : setup_(setup), counters_(counters) {}

  batch take() noexcept { return std::exchange(gathered_, {}); }

  void add(std::exception_ptr error) { gathered_.errors.push_back(std::move(error)); }

  void ended(const task_run& run, const run_result& result) {
    using enum attempt_report::outcome;
    if (!result.ran) return;
    if (setup_.options.on_attempt) {
      gathered_.attempts.push_back({setup_.topic.topic, run.of->key, std::string(name_of(run.id)),
                                    run.attempt, time_until(result.at, run.since), result.is, result.cause});
    }
    if (result.is == done || result.is == postponed || result.is == stopped) return;
    counters_.add(&statistics::failures);
    tell(*run.of, run.id, " failed on attempt " + std::to_string(run.attempt) + ": " + result.error,
         result.cause);
  }

  // Reports an attempt whose result was in doubt.
  void resolved(task_run& run, bool was_rolled_back) {
    if (run.result && std::exchange(run.result->is_in_doubt, false))
      ended(run, was_rolled_back ? run.result->rolled_back() : *run.result);
  }

  void hangs(const task_run& run) {
    tell(*run.of, run.id, " has been running for a whole lease, and may be hung");
  }

  void lost(const leased_record& record) {
    counters_.add(&statistics::leases_lost);
    add(failure(about(setup_.topic, record.key) +
                "this worker's lease ran out and another took over, so an effect may run twice"));
  }

  // Reports what a successful write changed. Call it before leased_record::accept(), which replaces the old
  // record that this compares with.
  void written(const lease_draft& draft) {
    const leased_record& before = *draft.of;
    for (task_run* const run : draft.applied) resolved(*run, std::ranges::count(draft.rolled_back, run) > 0);
    if (!before.record || !draft.record) {
      counters_.add(&statistics::parked);
      const std::string aside = ", and is set aside among the parked";
      add(draft.too_large.empty() ? std::make_exception_ptr(corruption(setup_.topic, before.key, aside))
                                  : failure(about(setup_.topic, before.key) + "it is too large" + aside +
                                            "; " + draft.too_large));
      return;
    }
    counters_.count_expiry(*before.record, *draft.record, draft.terms.here());
    for (std::exception_ptr& each :
         mishaps(setup_.topic, before.key, *before.record, *draft.record, *draft.terms.topic))
      add(std::move(each));
    for (const task& owed : draft.record->owed().tasks) {
      const task* const was = owed.is == phase::parked ? before.record->owed().find(owed.id) : nullptr;
      if (was == nullptr || was->is == phase::parked) continue;
      counters_.add(&statistics::parked);
      tell(before, owed.id, " is parked after attempt " + std::to_string(owed.attempts) + ": " + owed.error);
    }
    for (const task& owed : draft.lacking) lacks(before, owed, draft.terms.now);
  }

 private:
  void tell(const leased_record& record, const task_id& id, const std::string& what,
            const std::exception_ptr& cause = nullptr) {
    add(failure(about(setup_.topic, record.key) + describe(id.on, id.name) + what, cause));
  }

  // Instances may well divide the handlers between them. So after the first time, a missing handler is
  // reported only for a task that has waited a whole lease, and at most once in that time.
  void lacks(const leased_record& record, const task& owed, moment now) {
    const auto [last, is_new] = lacking_.try_emplace(describe(owed.id.on, owed.id.name), now.steady);
    const duration quiet =
        (std::min)(time_until(now.steady, last->second), time_until(now.wall, owed.ready_at));
    if (!is_new && quiet < setup_.lease()) return;
    last->second = now.steady;
    add(failure(about(setup_.topic, record.key) + "this instance has no handler for " + last->first +
                ", which stays owed until one that has it polls"));
  }

  const worker_setup& setup_;
  metrics& counters_;
  batch gathered_;
  std::map<std::string, time_point> lacking_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
