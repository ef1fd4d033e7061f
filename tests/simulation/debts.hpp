// The effects that one record owes, worked out from what happened to it rather than read from its outbox, and
// the runs of handlers that pay them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>

#include <knell/worker.hpp>

#include "simulation/plan.hpp"
#include "simulation/stage.hpp"

namespace simulation {

// One run of a handler. `occasion` tells apart the times that an event happens: an event id, or a contractor.
struct effect_run {
  std::string key;
  std::string event;
  std::string occasion;
  std::string name;
  std::string idempotency_key;
  int attempt;
};

class debts {
 public:
  void raise(const std::string& event, const std::string& occasion) {
    happened_.emplace(event, occasion);
    waiting_.emplace(event, occasion);
  }

  [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }

  // A worker has taken the events up, so they owe `declared`, and nothing else.
  void take_up(const names& declared) {
    for (const auto& [event, occasion] : std::exchange(waiting_, {})) {
      for (const std::string& name : declared) owed_[{event, name}].insert(occasion);
    }
  }

  // For an event whose effects are dropped once it is stale.
  void allow(const std::string& event, const std::string& occasion) { happened_.emplace(event, occasion); }

  void begun(stage& world, const effect_run& run) {
    world.expect(happened_.contains({run.event, run.occasion}), run.key, "an effect follows only its event");
    world.expect(run.event == "reminder" || run.event == "offered" ||
                     owed_[{run.event, run.name}].contains(run.occasion),
                 run.key, "an outcome owes only what the topic declared when it was taken up");
    const std::string identity = run.event + '/' + run.occasion + '/' + run.name;
    // A deadline that is moved back to a former time reminds of it again.
    const bool is_stable =
        key_of_.try_emplace(identity, run.idempotency_key).first->second == run.idempotency_key;
    world.expect(is_stable || run.event == "reminder", run.key, "an effect keeps its idempotency key");
    history& past = runs_.try_emplace(run.idempotency_key, history{identity}).first->second;
    world.expect(past.identity == identity, run.key, "no two effects share an idempotency key");

    world.expect(run.attempt <= world.script.max_attempts, run.key, "an effect has at most max_attempts");
    const bool is_new = past.attempts.insert(run.attempt).second;
    if (!retried_.contains(run.idempotency_key)) {
      world.expect(is_new, run.key, "each attempt is counted first");
      world.expect(!world.script.calm || std::cmp_equal(run.attempt, past.attempts.size()), run.key,
                   "without faults only a failure or a timeout costs an attempt");
    }
    world.expect(!past.done || !world.script.calm, run.key, "without faults no effect runs twice");
    if (past.done) world.count("an effect that was done runs again");
  }

  // One that has outlasted its timeout or its driver has done the work, but may be asked to again.
  void done(const effect_run& run, bool in_time) {
    runs_.at(run.idempotency_key).done |= in_time;
    succeeded_.insert(run.idempotency_key);
    done_[{run.event, run.name}].insert(run.occasion);
  }

  [[nodiscard]] bool has_succeeded(const std::string& idempotency_key) const {
    return succeeded_.contains(idempotency_key);
  }

  // The handler's own transaction has been committed.
  void completed(stage& world, const effect_run& run, bool in_time) {
    world.count("an effect is completed in a transaction");
    world.expect(completed_.insert(run.idempotency_key).second, run.key,
                 "what complete() guards happens once");
    done(run, in_time);
  }

  void refund(const effect_run& run) { runs_.at(run.idempotency_key).attempts.erase(run.attempt); }

  void retried(const std::string& idempotency_key) { retried_.insert(idempotency_key); }

  // It is parked at the end, or an operator has dropped it.
  void excuse(const knell::parked_effect& parked) {
    excused_[{parked.event, parked.name}].insert(parked.idempotency_key);
  }

  void close(stage& world, const std::string& key) {
    for (const auto& [effect, occasions] : owed_) {
      const names& paid = done_[effect];
      const auto left =
          std::ranges::count_if(occasions, [&](const auto& each) { return !paid.contains(each); });
      world.expect(std::cmp_less_equal(left, excused_[effect].size()), key,
                   "every owed effect is run or parked: " + effect.first + ' ' + effect.second);
    }
  }

 private:
  using pair = std::pair<std::string, std::string>;

  struct history {
    std::string identity;
    std::set<int> attempts{};
    bool done = false;
  };

  std::set<pair> happened_;
  std::set<pair> waiting_;      // these two are by event and occasion
  std::map<pair, names> owed_;  // these three are by event and name
  std::map<pair, names> done_;
  std::map<pair, names> excused_;
  std::map<std::string, std::string> key_of_;
  std::map<std::string, history> runs_;
  names retried_;
  names succeeded_;
  names completed_;
};

}  // namespace simulation
