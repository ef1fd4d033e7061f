// Holds one topic's workers to docs/effects.md: what they run at once, what they claim first, how long work
// waits, and what a stop leaves behind.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/model/task_planner.hpp>
#include <knell/handler.hpp>

#include "simulation/faulty_store.hpp"
#include "simulation/rules_judge.hpp"
#include "simulation/stage.hpp"

namespace simulation {

// A handler that has been called and has not ended.
struct handler_run {
  const process* at;
  std::string key;
  std::string task;  // an idempotency key, or a question's name
  bool is_asynchronous;
  knell::stop_signal stop;
  std::function<void()> refund{};  // tells the judges that this attempt must cost nothing
  time_point began{};
  duration began_after{};     // the same, on the steady clock
  bool is_stopped = false;    // its driver has been told to stop
  bool is_abandoned = false;  // its driver has ended
  std::string name{};
  bool is_of_acceptance = false;

  // Asking `stop` would count as the handler's having seen it.
  [[nodiscard]] bool is_signalled() const {
    const auto& state = knell::detail::access::inside(stop);
    return state && state->requested();
  }
};

class worker_judge final : public witness {
 public:
  using running = std::list<handler_run>::iterator;

  worker_judge(stage& world, std::string kind, const rules_judge& topic)
      : world_(world), kind_(std::move(kind)), topic_(topic) {}

  running begin(handler_run run) {
    check_rate(run);
    const role& is = *run.at->is;
    std::size_t in_flight = 1;
    std::size_t namesakes = 1;
    for (const handler_run& other : runs_) {
      if (other.at != run.at || !holds_slot(other)) continue;
      // Only in a calm run is it known when an attempt has outlasted its lease.
      const bool may_be_hung =
          !world_.script.calm || world_.elapsed() - other.began_after >= world_.script.lease;
      if (world_.script.punctual && may_be_hung && other.name != run.name)
        world_.count("a hung attempt is passed");
      if (!may_be_hung && !is.own_slots.contains(other.name)) ++in_flight;
      if (other.name == run.name) ++namesakes;
      world_.expect(other.key != run.key || other.task != run.task, run.key,
                    "nothing runs twice at once in one worker");
    }
    const auto own = is.own_slots.find(run.name);
    if (own != is.own_slots.end() && namesakes > is.concurrency)
      world_.count("a name fills slots of its own");
    const bool has_slot = own != is.own_slots.end() ? namesakes <= own->second
                                                    : std::max(in_flight, namesakes) <= is.concurrency;
    world_.expect(!is.has_driver || has_slot, run.key, "the concurrency holds");
    if (in_flight > 2) world_.count("three handlers are in flight in one worker");
    // If it is owed again within this second, that is a new wait.
    std::erase_if(waits_[run.key], [&](const auto& wait) { return wait.first.second == run.task; });
    run.began = world_.now();
    run.began_after = world_.elapsed();
    return runs_.insert(runs_.end(), std::move(run));
  }

  void end(running run) { runs_.erase(run); }

  // It is exact only in a calm run. In others it is false.
  [[nodiscard]] bool has_timed_out(const handler_run& run) const {
    return world_.script.calm && world_.now() - run.began >= run.at->is->timeout;
  }

  void stopping(const process& at) {
    for (handler_run& run : runs_) {
      if (run.at != &at) continue;
      run.is_stopped = true;
      world_.expect(run.is_signalled() || (!run.is_asynchronous && !run.refund), run.key,
                    "stopping signals all that is in flight");
    }
  }

  void abandoned(const process& at) {
    for (handler_run& run : runs_) {
      if (run.at != &at || std::exchange(run.is_abandoned, true)) continue;
      if (run.refund && !has_timed_out(run)) run.refund();
    }
  }

  void stopped_cleanly(const process& at) {
    for (const auto& [key, kept] : rows_) {
      world_.expect(kept.lease == lease_id::none || holders_.at(kept.lease) != &at, key,
                    "a clean stop leaves nothing claimed");
    }
  }

  // In a punctual run, when all have done what they can. `driven` are those whose drivers are at work.
  void second_passes(const std::vector<const process*>& driven) {
    std::map<std::string, waits> still_waiting;
    for (const process* const at : driven) {
      const auto occupies = [&](const handler_run& run) { return run.at == at && holds_slot(run); };
      if (!at->is->has_handlers(kind_ == "offers")) continue;
      if (std::cmp_greater_equal(std::ranges::count_if(runs_, occupies), at->is->concurrency)) continue;
      for (const auto& [key, kept] : rows_) {
        if (!kept.record) continue;
        for (const std::string& task : waiting_for(*at, key, *kept.record, kept.in)) {
          const duration waited = still_waiting[key][{at, task}] = waits_[key][{at, task}] + 1s;
          if (waited > 1s) world_.count("work waits beside a free slot");
          world_.expect(waited <= (world_.script.lease / 4) + plan::max_idle + 1s, key,
                        "with a slot free, work waits only until it is given back and found");
        }
      }
    }
    waits_ = std::move(still_waiting);
  }

  void written(const row& stored, const caller& by) override {
    // What an instance has left for lack of a handler, or for a pause, is searched for a batch at a time,
    // which has no bound.
    const bool is_left = !stored.wants.empty() && stored.wants != "recovery";
    if (stored.wants.ends_with("resume")) world_.count("a record waits for a resume");
    if (is_queued(stored)) world_.count("a record waits for a limit");
    if (is_left) waits_.erase(stored.key);
    kept_row& kept = rows_[stored.key];
    if (kept.lease == lease_id::none && stored.lease != lease_id::none && !kept.is_queued)
      check_claim(stored.key, kept, by);
    overtaken_.erase(kept.in);
    if (is_of_other_rules(kept.in)) world_.count("a record is scheduled anew");
    if (kept.in == lane::leased && stored.lease == kept.lease && holders_.at(kept.lease) != by.from &&
        stored.wake_at < kept.wake_at)
      world_.count("a lease is shortened");
    holders_.try_emplace(stored.lease, by.from);
    kept = {stored.lease,
            stored.in,
            stored.wake_at,
            world_.now(),
            is_left ? std::nullopt : knell::detail::decode_unchecked(kind_, stored),
            is_queued(stored)};
  }

  // A row in the timed lane sleeps until its wake-up, whereas one of other rules is scheduled anew at once.
  void ruled(const std::string& /*body*/, const caller& /*by*/) override {
    for (const auto& [key, kept] : rows_) {
      if (!kept.record || kept.in != timed_lane() || kept.wake_at <= world_.high_water()) continue;
      const knell::detail::transition_context here{world_.high_water(), topic_.rules};
      knell::detail::any_record ruled_anew = *kept.record;
      ruled_anew.follow_rules(here);
      const auto is_missed = [&, wake = kept.wake_at](const knell::detail::task& owed) {
        return owed.id.on == knell::detail::trigger::reminder && owed.ready_at < wake &&
               owed.ready_at > here.now && owed.is != knell::detail::phase::parked &&
               !topic_.rules.is_paused(owed.id.name);
      };
      world_.expect(std::ranges::none_of(ruled_anew.owed().tasks, is_missed) &&
                        kept.wake_at <= kept.record->next_lapse(topic_.rules),
                    key, "new rules wake what is pending in time");
    }
  }

  void erased(const row& stored, const caller& /*by*/) override {
    overtaken_.erase(rows_[stored.key].in);
    rows_.erase(stored.key);
  }

  std::function<void()> back_up() override {
    return [this, saved = rows_] {
      rows_ = saved;
      starts_.clear();
    };
  }

  // An instance that first looks after the clock has stepped ahead cannot know of the step, and takes the
  // recent starts and reservations for old ones.
  void logged_starts(const caller& by) override {
    const auto step = world_.stepped_ahead_after;
    const duration first_look = first_logged_after_.try_emplace(by.from, world_.elapsed()).first->second;
    if (!step || first_look < *step || world_.elapsed() > *step + world_.script.lease + 20s) return;
    starts_.clear();
    unjudged_until_ = world_.elapsed() + world_.script.lease;
  }

  // A claim that another instance has won was still a lane's turn.
  void refused(const row& sent, const caller& by) override {
    const auto kept = rows_.find(sent.key);
    if (sent.lease == lease_id::none || (kept != rows_.end() && kept->second.lease == sent.lease)) return;
    for (auto& [passed_by, in_a_row] : overtaken_) in_a_row.erase(by.from);
  }

 private:
  using lane = knell::detail::lane;
  using lease_id = knell::detail::lease_id;
  using waits = std::map<std::pair<const process*, std::string>, duration>;  // by who is free, and task

  struct kept_row {
    lease_id lease = lease_id::none;
    lane in = lane::none;
    time_point wake_at = knell::never;
    time_point written_at{};
    std::optional<knell::detail::any_record> record{};
    bool is_queued = false;
  };

  // The worker forgets an asynchronous attempt at its timeout, and when its driver ends.
  [[nodiscard]] bool holds_slot(const handler_run& run) const {
    const bool may_have_timed_out = world_.script.calm
                                        ? has_timed_out(run)
                                        : run.at->is->timeout != (duration::max)() && run.is_signalled();
    return !run.is_asynchronous || !(run.is_abandoned || may_have_timed_out);
  }

  void check_rate(const handler_run& run) {
    const auto rate = world_.script.rates.find(run.name);
    if (rate == world_.script.rates.end() || world_.elapsed() < unjudged_until_) return;
    const auto [most, per] = rate->second;
    std::vector<duration>& recent = starts_[run.name];
    std::erase_if(recent, [&, window = per](duration each) { return world_.elapsed() - each > window; });
    recent.push_back(world_.elapsed());
    if (recent.size() == most) world_.count("a rate is used up");
    world_.expect(recent.size() <= most, run.key, "no window has more starts than the rate allows");
  }

  // A row that was written this very second may have come after the worker's read.
  void check_claim(const std::string& key, const kept_row& claimed, const caller& by) {
    const auto was_waiting = [&](const kept_row& kept) {
      return (kept.in == lane::prompt || kept.in == timed_lane()) && kept.written_at < world_.now() &&
             kept.wake_at <= world_.now();
    };
    if (!world_.script.punctual || !was_waiting(claimed)) return;
    const lane other_lane = claimed.in == lane::prompt ? timed_lane() : lane::prompt;
    bool overtakes = false;
    for (const auto& [other, kept] : rows_) {
      if (!was_waiting(kept)) continue;
      overtakes = overtakes || kept.in == other_lane;
      world_.expect(kept.in != claimed.in || kept.wake_at >= claimed.wake_at, key,
                    "the oldest of a lane is claimed first");
    }
    if (overtakes) world_.count("both lanes have work waiting");
    int& in_a_row = overtaken_[other_lane][by.from];
    in_a_row = overtakes ? in_a_row + 1 : 0;
    world_.expect(in_a_row <= 2, key, "no lane waits for another's backlog");
  }

  [[nodiscard]] lane timed_lane() const { return knell::detail::timed_lane(topic_.rules.edition); }
  [[nodiscard]] bool is_of_other_rules(lane in) const { return in >= lane::timed && in != timed_lane(); }

  // A lease is on a whole record, so one with a handler running can be helped only by that worker.
  [[nodiscard]] std::vector<std::string> waiting_for(const process& at, const std::string& key,
                                                     const knell::detail::any_record& record, lane in) const {
    names started;
    bool holds_up_release = false;
    for (const handler_run& run : runs_) {
      if (run.key != key) continue;
      holds_up_release = holds_up_release || (run.at == &at && run.is_of_acceptance && !run.is_abandoned);
      if (!holds_slot(run)) continue;
      if (run.at != &at) return {};
      started.insert(run.task);
    }
    std::vector<std::string> waiting;
    const bool is_erasable = started.empty() && erasable_at(record.owed(), topic_.rules) <= world_.now();
    if (is_erasable || record.next_lapse(topic_.rules) <= world_.now()) waiting.push_back(key);
    if (is_of_other_rules(in))
      waiting.push_back("scheduling under edition " + std::to_string(static_cast<int>(in)));
    for (const knell::detail::event& each : record.owed().unseen)
      waiting.push_back(std::string(name_of(each.on)) + std::to_string(each.number));
    for (const knell::detail::task& owed : record.owed().tasks) {
      const std::string task = record.owed().idempotency_key(owed);
      // What follows a release waits for a handler that is still telling of the acceptance.
      using knell::detail::trigger;
      if (holds_up_release && (owed.id.on == trigger::accepted || owed.id.on == trigger::declined)) continue;
      const bool is_ready = owed.is != knell::detail::phase::parked && owed.ready_at <= world_.now();
      if (is_ready && at.is->effects.contains(owed.id.name) && !started.contains(task) &&
          !topic_.rules.has_queue(owed.id.name) && !topic_.rules.is_paused(owed.id.name) &&
          !topic_.rules.is_retired(owed.id.name))
        waiting.push_back(task);
    }
    return waiting;
  }

  stage& world_;
  std::string kind_;
  const rules_judge& topic_;
  std::map<lane, std::map<const process*, int>> overtaken_;  // how many claims in a row have passed a lane by
  std::list<handler_run> runs_;
  std::map<std::string, kept_row> rows_;
  std::map<lease_id, const process*> holders_;
  std::map<std::string, waits> waits_;                   // by key
  std::map<std::string, std::vector<duration>> starts_;  // by name, on the steady clock
  std::map<const process*, duration> first_logged_after_;
  duration unjudged_until_{};
};

}  // namespace simulation
