// Where the instances' calls run: each on a fiber, one step at a time, in an order that the seed decides.
// A step ends before and after every operation of the store, inside every handler, at a locked mutex, and at
// a condition variable.
//
// A process that has crashed still runs to its end, to free its memory, but its every step throws.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iostream>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/store.hpp>

#include "simulation/plan.hpp"
#include "support/fiber.hpp"

namespace simulation {

// How often each thing happened, so that a set of runs can show that it met them all.
using tally = std::map<std::string, std::size_t, std::less<>>;

struct process {
  const role* is;
  bool dead = false;
  bool has_polled = false;
};

// Who made a call, and the span of what the clock has shown since it began.
struct caller {
  const process* from;
  const role* is;
  time_point earliest;
  time_point latest;
  bool retries_all = false;
  bool only_reads = false;
  bool only_finds = false;
  bool drops = false;                   // which takes up the events of the record
  bool is_operator = false;             // it retires a name, or undoes that, as the tool does
  bool rolls_back = false;              // its transaction will not be committed
  std::string key{};                    // of a request, which another call of its process may carry out
  std::function<void()> with_commit{};  // what else is in its transaction; empty if it has none open
};

class stage {
 public:
  static constexpr time_point start{1'700'000'000s};

  stage(std::uint64_t seed, std::optional<std::size_t> crash_at, tally& seen, std::ostream* trace)
      : luck(seed), script(luck), faults(script.faults), crash_at_(crash_at), seen_(seen), trace_(trace) {}

  dice luck;
  const plan script;
  odds faults;
  std::optional<duration> stepped_ahead_after;  // the last time, on the steady clock
  bool storm_is_over = false;
  bool push_is_down = false;  // every announcement fails

  // The one whose call is running, if any.
  static inline stage* active = nullptr;

  [[nodiscard]] time_point now() const { return now_; }
  [[nodiscard]] time_point high_water() const { return high_water_; }
  [[nodiscard]] duration elapsed() const { return elapsed_; }  // as by a steady clock
  [[nodiscard]] std::size_t steps() const { return steps_; }
  [[nodiscard]] std::size_t calls() const { return actors_.size(); }
  [[nodiscard]] const std::string& violation() const { return violation_; }
  [[nodiscard]] caller& current() const { return running_->call; }

  // The earliest time of the requests for which the running call may be writing this key.
  [[nodiscard]] time_point earliest_request(std::string_view key) const {
    time_point earliest = knell::never;
    for (const actor& each : actors_) {
      if (is_alive() && &each.owner == &running_->owner && each.call.key == key && !current().key.empty())
        earliest = std::min(earliest, each.call.earliest);
    }
    return earliest;
  }

  void say(const auto&... words) {
    if (trace_ == nullptr) return;
    *trace_ << (now_ - start) / 1s << " s  " << (running_ != nullptr ? current().is->name + ": " : "");
    (*trace_ << ... << words) << '\n';
  }

  void count(std::string_view what) {
    const auto found = seen_.find(what);
    ++(found != seen_.end() ? found->second : seen_[std::string(what)]);
    say('(', what, ')');
  }

  // It does not throw, since the library would take that for a handler's failure.
  void expect(bool holds, std::string_view key, std::string_view promise) {
    if (holds || !violation_.empty()) return;
    violation_.append(key).append(": broken: ").append(promise);
    say(violation_);
  }

  void move_clock(duration by) {
    elapsed_ += by;
    step_clock(by);
  }

  // No time passes.
  void step_clock(duration by) {
    now_ += by;
    high_water_ = std::max(high_water_, now_);
    for (actor& each : actors_) {
      // A request is judged at the clock's time less what it has waited.
      const duration waited = each.call.key.empty() ? duration() : elapsed_ - each.began;
      each.call.earliest = std::min(each.call.earliest, now_ - waited);
      each.call.latest = std::max(each.call.latest, now_);
    }
  }

  // A store_error ends the call.
  void begin(process& owner, std::function<void()> call) {
    actors_.emplace_back(owner, now_, elapsed_, [this, body = std::move(call)] {
      try {
        body();
      } catch (const knell::store_error& error) {
        say("the call fails: ", error.what());
        expect(error.fault() == knell::store_fault::unavailable, error.what(), "no record is corrupt");
      }
    });
  }

  // Gives one of the calls that are neither stalled nor waiting a step. False if there is none.
  bool resume_one() {
    std::vector<actor*> ready;
    for (actor& each : actors_) {
      const bool is_stalled = each.stalled_until > high_water_ && !each.owner.dead;
      if (!is_stalled && (!each.awaits || each.awaits())) ready.push_back(&each);
    }
    if (ready.empty()) return false;
    running_ = ready[luck.below(ready.size())];
    active = this;
    running_->work.resume();
    active = nullptr;
    running_ = nullptr;
    actors_.remove_if([](const actor& each) { return each.work.done(); });
    return true;
  }

  // From inside a call: lets others run. Only the destructors of the dead come from outside one.
  void step() {
    if (is_alive()) {
      if (luck.one_in(faults.stall)) {
        count("a call stalls past the lease");
        running_->stalled_until = high_water_ + script.lease + 1s;
      }
      running_->work.yield();
      if (steps_++ == crash_at_ || luck.one_in(faults.crash)) crash();
    }
    if (!is_alive()) throw knell::store_error(knell::store_fault::unavailable, "it has crashed", true);
  }

  // From inside a call: lets others run until `holds` does, even in a process that has crashed.
  void block_until(std::function<bool()> holds) {
    actor& self = *running_;
    self.awaits = std::move(holds);
    self.work.yield();
    self.awaits = nullptr;
    ++steps_;
  }

  // It ends early if the process crashes.
  void sleep(duration span, const std::function<bool()>& is_woken) {
    block_until([&, &owner = running_->owner, since = elapsed_] {
      return owner.dead || elapsed_ - since >= span || is_woken();
    });
  }

  // A wait with a limit ends as soon as any time has passed.
  void wait_on(const void* condition, bool has_limit) {
    count("a request waits for its turn");
    running_->condition = condition;
    block_until([this, &self = *running_, has_limit, since = elapsed_] {
      return self.condition == nullptr || (has_limit && elapsed_ != since);
    });
  }

  void notify(const void* condition) {
    for (actor& each : actors_) {
      if (each.condition == condition) each.condition = nullptr;
    }
  }

  void crash() {
    if (!std::exchange(running_->owner.dead, true)) count("an instance crashes");
  }

  [[nodiscard]] bool is_alive() const { return running_ != nullptr && !running_->owner.dead; }

 private:
  struct actor {
    actor(process& of, time_point now, duration elapsed, std::function<void()> body)
        : owner(of), call{&of, of.is, now, now}, began(elapsed), work(std::move(body)) {}

    process& owner;
    caller call;
    duration began;
    time_point stalled_until;
    std::function<bool()> awaits;
    const void* condition = nullptr;
    support::fiber work;
  };

  std::optional<std::size_t> crash_at_;
  tally& seen_;
  std::ostream* trace_;
  time_point now_ = start;
  time_point high_water_ = start;
  duration elapsed_{};
  std::size_t steps_ = 0;
  std::list<actor> actors_;
  actor* running_ = nullptr;
  std::string violation_;
};

}  // namespace simulation
