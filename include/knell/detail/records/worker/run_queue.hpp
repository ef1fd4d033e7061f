// Tracks the runs that wait for a slot and the runs that have one. A slot is one unit of the worker's
// concurrency, or of a name's own. The queue starts, ends, times out and stops runs, and estimates how many
// more are worth claiming. It does no I/O and reads no clock. Its times are on the steady clock.
//
// Invariants: a run that is over has a result. The runs that are not hung, and those of any one name, are
// within the concurrency.
// Threads: the monitor's mutex guards the queue.
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/worker/claim_budget.hpp>
#include <knell/detail/records/worker/leased_record.hpp>
#include <knell/detail/records/worker/limiter.hpp>
#include <knell/detail/records/worker/task_run.hpp>
#include <knell/detail/records/worker/worker_reports.hpp>
#include <knell/detail/records/worker/worker_setup.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class run_queue {
 public:
  run_queue(const worker_setup& setup, worker_reports& reports) noexcept : setup_(setup), reports_(reports) {}

  limiter limits;

  [[nodiscard]] bool has_waiting() const noexcept { return !waiting_.empty(); }
  [[nodiscard]] bool has_answer() const noexcept { return answers_ > 0; }
  [[nodiscard]] bool is_low() const noexcept { return shared_.is_low(); }
  [[nodiscard]] std::size_t in_flight() const noexcept { return active_.size() - answers_; }
  [[nodiscard]] time_point next_tick() const noexcept { return next_tick_; }

  // The time of the first result since forget_results(), or `never`.
  [[nodiscard]] time_point first_result() const noexcept { return first_result_; }
  void forget_results() noexcept { first_result_ = never; }

  [[nodiscard]] duration longest_running(time_point now) const noexcept {
    const auto oldest = std::ranges::find(active_, task_run::stage::running, &task_run::is);
    return oldest == active_.end() ? duration::zero() : time_until(now, (*oldest)->since);
  }

  [[nodiscard]] bool any_active(const std::predicate<const task_run&> auto& test) const {
    return std::ranges::any_of(active_, [&](const task_run* run) { return test(*run); });
  }

  // Returns the run that would start next, or null if none can start now.
  [[nodiscard]] const task_run* next(const driver_status* driver) const noexcept {
    if (driver != nullptr && driver->stopped) return nullptr;
    const auto first = first_to_start(driver);
    return first != waiting_.end() ? first->get() : nullptr;
  }

  // The names that cannot run here, because one of their runs is hung, and with their slow ones it fills the
  // concurrency. A slow run has lasted as long as another may wait for it in the queue.
  [[nodiscard]] const std::vector<std::string>& stalled() const noexcept { return stalled_; }

  // Since when the same runs have kept a poll from claiming anything, or `never` if there is room.
  [[nodiscard]] time_point full_since() const noexcept {
    const auto blocks_driver = [](const task_run* run) { return run->is_inline && run->driver != nullptr; };
    if (shared_.active - hung_.size() < setup_.options.concurrency &&
        std::ranges::none_of(active_, blocks_driver))
      return never;
    const auto is_in_the_way = [this](const task_run* run) {
      return run->pool == &shared_ || run->is_inline;
    };
    return (*std::ranges::find_if(active_.rbegin(), active_.rend(), is_in_the_way))->since;
  }

  claim_budget budget(const driver_status* driver, time_point now) {
    const auto is_recent_suspect = [&](const task_run& run) {
      return run.is_suspect && time_until(now, run.since) < setup_.renewal_interval();
    };
    const bool has_suspect =
        any_active(is_recent_suspect) || std::ranges::any_of(waiting_, &task_run::is_suspect);
    claim_budget left{budget_of(shared_, driver, now), runs_inline(driver), !has_suspect, {}, stalled_};
    for (const auto& [name, each] : limits.names) {
      name_budget& added = left.names.emplace_back(
          each.budget(count(name, [](const task_run& run) { return !run.has_outlasted_lease; }), now));
      slot_pool& pool = pool_of(name);
      if (pool.own == 0) continue;
      slot_budget& own = added.own.emplace(budget_of(pool, driver, now));
      if (!pool.is_low()) own.queue = 0;
    }
    return left;
  }

  // Takes in the topic's limits, and withdraws the runs whose names are held back.
  void follow(const draft_terms& terms) {
    limits.follow(terms);
    withdraw_held(terms.now.steady);
  }

  void withdraw_held(time_point now) {
    for (const auto& each : limits.names) {
      if (each.second.held.until > now)
        withdraw([&](const task_run& run) { return name_of(run.id) == each.first; }, now);
    }
  }

  [[nodiscard]] std::size_t unused_permits(std::string_view name) const {
    return count(name, [](const task_run& run) { return run.permit_end.has_value(); });
  }

  // Call this just before the handler. Returns false if the run's rate no longer allows it to start.
  bool use_permit(task_run& run, time_point now) {
    const std::optional<time_point> end = std::exchange(run.permit_end, std::nullopt);
    if (!end || now > *end || run.is != task_run::stage::running) return !end;
    limits.names.at(std::string(name_of(run.id))).starts.push_back(now);
    return true;
  }

  // When the store should next be told of a hold, or of a reservation that has no more starts to come.
  [[nodiscard]] time_point next_report() const {
    time_point next = never;
    for (const auto& [name, each] : limits.names) {
      if (each.is_untold) next = (time_point::min)();
      if (is_spent(each)) next = (std::min)(next, each.report_at);
    }
    return limits.is_here ? next : time_point(never);
  }

  [[nodiscard]] std::vector<std::string> unreported() const {
    std::vector<std::string> names;
    for (const auto& [name, each] : limits.names) {
      if (limits.is_here && is_spent(each)) names.push_back(name);
    }
    return names;
  }

  [[nodiscard]] std::map<std::string, time_point> untold_holds() const {
    std::map<std::string, time_point> ends;
    for (const auto& [name, each] : limits.names) {
      if (each.is_untold) ends.emplace(name, each.held.until);
    }
    return ends;
  }

  // Queues a run. An `offered` effect goes ahead of other runs, because the window of its offer has already
  // begun. So does one that has a rate, because the next window's starts wait for it.
  void push(std::shared_ptr<task_run> run, time_point start_by) {
    if (name_limiter* const limited = limits.find(name_of(run->id));
        limited != nullptr && limited->permits > 0) {
      --limited->permits;
      run->permit_end = limited->permits_end;
    }
    run->pool = &pool_of(name_of(run->id));
    run->start_by = (std::min)(start_by, run->permit_end.value_or(never));
    next_tick_ = (std::min)(next_tick_, run->start_by);
    const auto is_urgent = [](const auto& each) {
      return each->id.on == trigger::offered || each->permit_end;
    };
    const auto place = is_urgent(run) ? std::ranges::find_if_not(waiting_, is_urgent) : waiting_.end();
    ++(*waiting_.insert(place, std::move(run)))->pool->waiting;
  }

  // Starts the run that next() returned.
  std::shared_ptr<task_run> start(const driver_status* driver, time_point now) {
    const auto first = first_to_start(driver);
    std::shared_ptr<task_run> run = *first;
    active_.push_back(run.get());
    waiting_.erase(first);
    --run->pool->waiting;
    ++run->pool->active;
    run->is = task_run::stage::running;
    run->since = now;
    run->driver = driver;
    run->is_inline = runs_inline(driver) && run->handler.blocking;
    if (run->is_inline) ++inline_;
    next_tick_ = (std::min)(next_tick_, next_check(*run));
    run->of->tried.push_back(run->id);
    return run;
  }

  void finish(task_run& run, run_result result, time_point now) {
    if (run.is != task_run::stage::running) return;
    if (result.ran) {
      const duration took = time_until(now, run.since);
      std::optional<duration>& pace = run.pool->pace;
      pace = pace ? *pace + ((took - *pace) / 4) : took;
      check(run, now);
    }
    const bool is_stopping = run.driver != nullptr && run.driver->stopped;
    // What complete() has committed is done, whatever the handler has seen.
    const bool may_be_complete = result.is == run_result::outcome::done && run.stop.is_guarded;
    result.saw_stop = run.stop.was_shown;
    if ((is_stopping && result.is == run_result::outcome::failed) ||
        (result.saw_stop && !may_be_complete && result.is != run_result::outcome::postponed))
      result.is = run_result::outcome::stopped;
    const bool is_answer =
        !run.result && result.is == run_result::outcome::done && run.id.on == trigger::pick;
    if (!run.result) tell_limits(run, result, now);
    if (!run.result) record(run, std::move(result), now);
    if (!is_answer || !setup_.declared.has(trigger::offered)) {
      end(run, now);
      return;
    }
    leave_thread(run);
    run.is = task_run::stage::answered;
    ++answers_;
    if (run.has_outlasted_lease || !stalled_.empty()) count_hung(now);
    if (is_stopping || run.of->is == leased_record::standing::gone) discard_answer(run, now);
  }

  // Fails the runs that have timed out, and withdraws the runs that have waited too long for a slot.
  void tick(time_point now) {
    if (!is_due(next_tick_, now)) return;
    for (task_run* const run : std::vector(active_)) {
      if (run->is != task_run::stage::running) continue;
      check(*run, now);
      if (run->result && !run->handler.blocking) end(*run, now);
    }
    const auto is_late = [now](const task_run& run) { return is_due(run.start_by, now); };
    for (const auto& run : waiting_) {
      if (is_late(*run)) run->pool->pace.reset();
    }
    withdraw(is_late, now);
    if (!hung_.empty()) count_hung(now);
    plan_tick();
  }

  void plan_tick() noexcept {
    next_tick_ = never;
    for (const task_run* const run : active_) next_tick_ = (std::min)(next_tick_, next_check(*run));
    for (const auto& run : waiting_) next_tick_ = (std::min)(next_tick_, run->start_by);
  }

  // Ends the chosen runs that have not started, so that their attempts are refunded.
  void withdraw(const std::predicate<const task_run&> auto& chosen, time_point now) {
    const auto is_withdrawn = [&](const std::shared_ptr<task_run>& run) {
      if (!chosen(*run)) return false;
      record(*run, {.ran = false}, now);
      run->is = task_run::stage::over;
      --run->pool->waiting;
      return true;
    };
    std::erase_if(waiting_, is_withdrawn);
  }

  // Raises the stop signal of the chosen runs that have started. If one is a pick that has already answered,
  // its answer is discarded and the pick will run again.
  void interrupt(const std::predicate<const task_run&> auto& chosen, time_point now) {
    for (task_run* const run : std::vector(active_)) {
      if (!chosen(*run)) continue;
      run->stop.request();
      discard_answer(*run, now);
    }
  }

  // Stops waiting for the chosen asynchronous runs. Their attempts are refunded.
  void abandon(const std::predicate<const task_run&> auto& chosen, time_point now) {
    for (task_run* const run : std::vector(active_)) {
      if (chosen(*run) && !run->handler.blocking) finish(*run, {}, now);
    }
  }

  void discard_answer(task_run& run, time_point now) {
    if (run.is != task_run::stage::answered) return;
    run.result = run_result{.at = now};
    end(run, now);
  }

  // Marks the run as over, and frees its slot.
  void end(task_run& run, time_point now) {
    if (run.is == task_run::stage::answered) --answers_;
    leave_thread(run);
    run.is = task_run::stage::over;
    active_.erase(std::ranges::find(active_, &run));
    --run.pool->active;
    if (run.has_outlasted_lease || !stalled_.empty()) count_hung(now);
    first_result_ = (std::min)(first_result_, now);
  }

 private:
  // A handler that calls poll() runs the next handler on its own stack, so the nesting needs a bound.
  static constexpr std::size_t most_inline = 64;

  static bool runs_inline(const driver_status* driver) noexcept {
    return driver == nullptr || !driver->has_threads;
  }

  slot_pool& pool_of(std::string_view name) {
    for (const effect_limit& each : setup_.declared.limits) {
      if (each.name == name && each.concurrency > 0)
        return own_.try_emplace(each.name, slot_pool{each.concurrency}).first->second;
    }
    return shared_;
  }

  [[nodiscard]] std::size_t taken(const slot_pool& pool) const noexcept {
    return pool.active - (pool.own == 0 ? hung_.size() : 0);
  }

  // Counts the name's runs that are queued or have a slot.
  [[nodiscard]] std::size_t count(std::string_view name,
                                  const std::predicate<const task_run&> auto& test) const {
    const auto is_counted = [&](const auto& run) { return name_of(run->id) == name && test(*run); };
    return static_cast<std::size_t>(std::ranges::count_if(active_, is_counted) +
                                    std::ranges::count_if(waiting_, is_counted));
  }

  [[nodiscard]] bool is_spent(const name_limiter& each) const {
    return (each.reservation != 0 || !each.starts.empty()) && each.permits == 0 &&
           unused_permits(each.rule.name) == 0;
  }

  void tell_limits(const task_run& run, const run_result& result, time_point now) {
    if (result.holds_name) {
      limits.hold(name_of(run.id), result.pause, now);
      withdraw_held(now);
    } else if (name_limiter* const limited = limits.find(name_of(run.id)); limited != nullptr && result.ran) {
      limited->held.note_done(now);
    }
  }

  [[nodiscard]] std::list<std::shared_ptr<task_run>>::const_iterator first_to_start(
      const driver_status* driver) const noexcept {
    const auto has_room = [&](const slot_pool& pool) {
      return pool.waiting > 0 && taken(pool) < slots(pool, driver);
    };
    if (!has_room(shared_) &&
        std::ranges::none_of(own_, [&](const auto& each) { return has_room(each.second); }))
      return waiting_.end();
    return std::ranges::find_if(waiting_, [&](const std::shared_ptr<task_run>& run) {
      const auto is_namesake = [&](const task_run* other) { return name_of(other->id) == name_of(run->id); };
      return has_room(*run->pool) &&
             (std::ranges::none_of(hung_, is_namesake) ||
              std::cmp_less(std::ranges::count_if(active_, is_namesake), setup_.options.concurrency));
    });
  }

  // The oldest run of a name comes first, so a name is counted from its first hung run on.
  void count_hung(time_point now) {
    hung_.clear();
    stalled_.clear();
    std::map<std::string_view, std::size_t> by_name;
    for (const task_run* const run : active_) {
      const std::string_view name = name_of(run->id);
      const bool is_slow = run->is == task_run::stage::running && !run->is_inline &&
                           time_until(now, run->since) >= setup_.longest_in_queue();
      if (run->is_hung()) {
        hung_.push_back(run);
      } else if (!is_slow || !by_name.contains(name)) {
        continue;
      }
      if (++by_name[name] == setup_.options.concurrency) stalled_.emplace_back(name);
    }
  }

  // Each thread that polls may run a blocking handler, whatever the concurrency.
  [[nodiscard]] std::size_t slots(const slot_pool& pool, const driver_status* driver) const noexcept {
    const std::size_t concurrency = pool.own > 0 ? pool.own : setup_.options.concurrency;
    if (!runs_inline(driver)) return concurrency;
    if (inline_ >= most_inline) return 0;
    return pool.own > 0 ? concurrency : (std::max)(concurrency, inline_ + 1);
  }

  slot_budget budget_of(slot_pool& pool, const driver_status* driver, time_point now) {
    const std::size_t all = slots(pool, driver);
    const std::size_t claimed = taken(pool) + pool.waiting;
    const std::size_t ahead = lookahead(pool, driver, now);
    pool.low_mark = ahead / 2;
    return {all - (std::min)(claimed, all), all + ahead - std::clamp(claimed, all, all + ahead)};
  }

  // Estimates how many runs will start within worker_setup::horizon(), from the recent average duration of a
  // run. Slots held by unusually slow runs are not counted.
  [[nodiscard]] std::size_t lookahead(const slot_pool& pool, const driver_status* driver,
                                      time_point now) const {
    if (!pool.pace) return 0;
    const duration pace = *pool.pace;
    const auto is_stuck = [&](const task_run* run) {
      const duration age = time_until(now, run->since);
      return run->pool == &pool && !run->is_hung() && age > setup_.horizon() && age / 2 > pace;
    };
    const std::size_t all = slots(pool, driver);
    std::size_t moving =
        all - (std::min)(all, static_cast<std::size_t>(std::ranges::count_if(active_, is_stuck)));
    if (runs_inline(driver) && setup_.code.any_blocks()) moving = (std::min)(moving, std::size_t{1});
    const double turns = std::chrono::duration<double>(setup_.horizon()) / (std::max)(pace, duration(1));
    return static_cast<std::size_t>(
        (std::min)(static_cast<double>(moving) * turns, static_cast<double>(setup_.options.batch_size)));
  }

  [[nodiscard]] time_point next_check(const task_run& run) const noexcept {
    if (run.is != task_run::stage::running) return never;
    const time_point times_out =
        run.result ? time_point(never) : saturating_add(run.since, setup_.timeout_of(run.handler));
    return run.has_outlasted_lease ? times_out
                                   : (std::min)(times_out, saturating_add(run.since, setup_.lease()));
  }

  void check(task_run& run, time_point now) {
    if (!run.result && is_due(saturating_add(run.since, setup_.timeout_of(run.handler)), now)) {
      record(run, {.is = run_result::outcome::timed_out, .error = "it did not end within the timeout"}, now);
      run.stop.request();
    }
    if (is_due(saturating_add(run.since, setup_.lease()), now) &&
        !std::exchange(run.has_outlasted_lease, true)) {
      reports_.hangs(run);
      count_hung(now);
    }
  }

  void record(task_run& run, run_result result, time_point now) {
    result.at = now;
    first_result_ = (std::min)(first_result_, now);
    run.stop.set_timeout(nullptr);
    result.is_in_doubt = result.is == run_result::outcome::done && run.stop.is_guarded;
    if (!run.result.emplace(std::move(result)).is_in_doubt) reports_.ended(run, *run.result);
  }

  void leave_thread(task_run& run) noexcept {
    if (std::exchange(run.is_inline, false)) --inline_;
  }

  const worker_setup& setup_;
  worker_reports& reports_;
  std::list<std::shared_ptr<task_run>> waiting_;
  // The runs that are running or answered, in the order in which they started.
  std::vector<task_run*> active_;
  std::vector<const task_run*> hung_;  // those among them
  std::vector<std::string> stalled_;
  std::size_t answers_ = 0;
  std::size_t inline_ = 0;
  slot_pool shared_;
  std::map<std::string, slot_pool, std::less<>> own_;
  time_point next_tick_ = never;
  time_point first_result_ = never;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
