// One run. In the storm, requests, polls, drivers, faults and the clock take turns at random. Then the faults
// and the drivers stop, and the instances must finish all that is owed.
//
// What goes wrong:
//  - The store fails before or after a commit, lets one land after its timeout, or has a row locked.
//  - An instance crashes at any step, stalls past its lease, or stops its driver with or without waiting. The
//  instances' declarations differ, some start late, and releases retire or rename effects and are rolled
//  back.
//  - The store is restored from a backup, and the requests since are repeated in another order.
//  - The clock jumps forward and back. Requests of every kind are repeated, reordered and sent anywhere. An
//  operator retries, hurries, drops, pauses and resumes effects.
//  - Handlers take time, hang, ignore `stop`, throw, postpone, are throttled, give up, drop their completion
//  or kill their process. They return at their signal. Every announcement fails for a while. A pick names a
//  contractor again.
//
// The judges are written independently of the library's rule. They check that:
//  - A key has one outcome and a payment one answer, which is what is stored and what a waiter is told.
//  - Nothing expires, is missed, reminds or is erased early, and no request wins after its deadline.
//  A worker does not expire a key while its own instance has a payment for it that came in time.
//  - An outcome owes exactly what its topic declared, with the last payload. Each effect is run or parked
//  under one idempotency key, and without a fault it runs once. What complete() guards is committed once.
//  - Each refused payment is refunded under exactly one key, even across a restore or a rename.
//  - No contractor is asked twice, an offer lasts its window, and a search ends at its limit.
//  - Nobody misses an offer that was never announced.
//  - A history agrees with what happened, a peek never writes, and a pause holds until its resume.
//  - A worker keeps to its concurrency, runs nothing twice at once, and leaves no claim after a clean stop.
//  Without a fault, only a failure or a timeout uses up an attempt.
//  - A name keeps to its own slots, to a hold, and to its rate in every window, among all instances.
//  - The oldest record of a lane is claimed first, no lane starves, and work does not wait long beside a free
//  slot. Every poll ends, and every record is finished or has something parked.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/worker.hpp>

#include "simulation/clients.hpp"
#include "simulation/instance.hpp"
#include "simulation/stage.hpp"

namespace simulation {

struct result {
  std::string violation;  // empty if every promise held
  std::size_t storm_steps;
};

class run {
 public:
  // With `crash_at`, whoever takes that step of the storm crashes.
  run(std::uint64_t seed, std::optional<std::size_t> crash_at, tally& seen, std::ostream* trace)
      : world_(seed, crash_at, seen, trace) {
    for (const role& each : world_.script.roles) live_.push_back(&lives_.emplace_back(place_, each));
  }

  result play() {
    for (int turn = 0; turn < storm_turns && is_sound(); ++turn) take_turn(turn);
    const std::size_t storm_steps = world_.steps();

    world_.say("the faults stop");
    world_.faults = {};
    world_.storm_is_over = true;
    world_.push_is_down = false;
    for (instance* const each : live_) {
      for (driving* const part : {&each->of_orders, &each->of_jobs}) {
        if (part->has_driver() && !each->life.dead) part->drivers.back().stop(1h);
      }
    }
    finish_calls();
    while (place_.store.land_one()) {
    }
    // Whatever has ever been declared gets an instance that can run it.
    for (std::size_t i = 0, count = live_.size(); i < count; ++i)
      live_.push_back(&lives_.emplace_back(place_, other_release(i)));
    resume_all();
    poll_until_idle();
    world_.move_clock(plan::longest_retention);
    poll_until_idle();
    audit();

    for (instance& each : lives_) each.life.dead = true;
    while (world_.resume_one()) {
    }
    return {world_.violation(), storm_steps};
  }

 private:
  static constexpr int storm_turns = 1200;
  static constexpr std::size_t most_requests = 5;
  static constexpr std::size_t most_steps = 500'000;

  bool is_sound() {
    world_.expect(world_.steps() < most_steps, "the run", "work comes to an end");
    return world_.violation().empty();
  }

  instance& revived(std::size_t which) {
    if (live_[which]->life.dead) live_[which] = &lives_.emplace_back(place_, *live_[which]->life.is);
    return *live_[which];
  }

  [[nodiscard]] const role& other_release(std::size_t which) const {
    const role& first = world_.script.roles[which];
    return live_[which]->life.is == &first ? world_.script.releases[which] : first;
  }

  void deploy(std::size_t which) {
    const role& next = other_release(which);
    world_.count(&next == &world_.script.roles[which] ? "an instance is rolled back"
                                                      : "an instance is deployed");
    live_[which]->life.dead = true;
    live_[which] = &lives_.emplace_back(place_, next);
  }

  void back_up_or_restore() {
    if (!restore_) {
      restore_ = place_.store.back_up();
      sent_at_backup_ = clients_.sent();
      return;
    }
    world_.count("the store is restored");
    for (instance* const each : live_) each->life.dead = true;
    finish_calls();
    std::exchange(restore_, nullptr)();
    clients_.repeat_from(sent_at_backup_);
  }

  void take_turn(int turn) {
    dice& luck = world_.luck;
    disturb(luck);
    if ((requests_ >= most_requests || !luck.one_in(10)) && world_.resume_one()) return;

    const std::size_t which = luck.below(live_.size());
    if (turn == live_[which]->life.is->first_turn && turn > 0) world_.count("an instance starts late");
    instance& at = revived(turn < live_[which]->life.is->first_turn ? 0 : which);
    if (at.life.is->has_driver) {
      for (driving* const part : {&at.of_orders, &at.of_jobs}) {
        if (!part->has_driver()) part->drivers.emplace_back(world_, at.life, *part->worker, part->judge);
      }
    } else if (at.polls < 2 && luck.one_in(3)) {
      at.life.has_polled = true;
      const auto limit = luck.any_of<std::size_t>({1, 2, knell::no_limit});
      begin(at, at.polls, [&at, limit, of_jobs = luck.one_in(2)] {
        of_jobs ? at.jobs.poll(limit) : at.orders.poll(limit);
      });
      return;
    }
    for (int burst = luck.one_in(10) ? 5 : 1; burst > 0; --burst)
      begin(at, requests_, [&at, send = clients_.next()] { send(at); });
  }

  void disturb(dice& luck) {
    if (luck.one_in(world_.script.punctual ? 80 : 50)) pass(luck.any_of({1s, 5s, 5s, 10s}));
    if (luck.one_in(world_.faults.clock_step) && luck.one_in(4)) {
      const duration step = luck.any_of({-20s, -5s, 60s});
      world_.step_clock(step);
      if (step > 0s) world_.stepped_ahead_after = world_.elapsed();
      world_.count(step < 0s ? "the clock steps back" : "the clock steps forward");
    }
    if (luck.one_in(30)) place_.store.land_one();
    if (luck.one_in(world_.faults.deploy)) deploy(luck.below(live_.size()));
    if (luck.one_in(world_.faults.stop)) stop_a_driver();
    if (luck.one_in(world_.faults.restore)) back_up_or_restore();
    if (luck.one_in(world_.faults.push_outage)) world_.push_is_down = !world_.push_is_down;
  }

  void begin(instance& at, std::size_t& under_way, std::function<void()> call) {
    ++under_way;
    world_.begin(at.life, [&under_way, body = std::move(call)] {
      const knell::detail::scope_exit done([&] { --under_way; });
      body();
    });
  }

  void stop_a_driver() {
    instance& at = *live_[world_.luck.below(live_.size())];
    driving& part = world_.luck.one_in(2) ? at.of_orders : at.of_jobs;
    if (part.has_driver() && !at.life.dead) part.drivers.back().stop(world_.luck.any_of({0s, 5s, 60s}));
  }

  void pass(duration span) {
    if (!world_.script.punctual) {
      world_.move_clock(span);
      return;
    }
    for (; span > 0s; span -= 1s) {
      while (is_sound() && world_.resume_one()) {
      }
      place_.of_order_workers.second_passes(driven(&instance::of_orders));
      place_.of_job_workers.second_passes(driven(&instance::of_jobs));
      world_.move_clock(1s);
    }
  }

  [[nodiscard]] std::vector<const process*> driven(driving instance::* part) const {
    std::vector<const process*> at_work;
    for (const instance* const each : live_) {
      if ((each->*part).has_driver() && !(each->*part).is_stopping()) at_work.push_back(&each->life);
    }
    return at_work;
  }

  // A calm run's long lease must not pass here, where nobody polls the instances that have no driver.
  void finish_calls() {
    while (world_.calls() > 0 && is_sound()) {
      if (!world_.resume_one()) world_.move_clock(std::min<duration>(world_.script.lease, 30s));
    }
  }

  void resume_all() {
    for (const bool of_jobs : {false, true}) {
      for (const std::string& name :
           std::vector((of_jobs ? place_.job_rules : place_.order_rules).rules.paused)) {
        instance& at = revived(0);
        world_.begin(at.life, [&] {
          world_.current().is_operator = true;
          set_paused(of_jobs ? at.jobs.engine().context : at.orders.engine().context, name, false);
        });
        finish_calls();
      }
    }
  }

  // Idle is when a round of polls did nothing, and nothing but retention is left to wait for.
  void poll_until_idle() {
    for (bool idle = false; !idle && is_sound();) {
      const bool had_work_in_hand = std::ranges::any_of(live_, has_work_in_hand);
      std::size_t idle_instances = 0;
      for (std::size_t i = 0; i < live_.size(); ++i) {
        instance& at = revived(i);
        at.life.has_polled = true;
        world_.begin(at.life, [&] {
          const bool orders_are_idle = is_idle(at.orders, *at.life.is);
          if (is_idle(at.jobs, *at.life.is) && orders_are_idle) ++idle_instances;
        });
      }
      finish_calls();
      idle = !had_work_in_hand && idle_instances == live_.size();
      // What was left for another instance before the clock went back is not due yet, and has no wake-up.
      if (idle && world_.now() < world_.high_water()) {
        world_.move_clock(world_.high_water() - world_.now());
        idle = false;
      }
      if (std::ranges::none_of(live_, has_work_in_hand))
        world_.move_clock(std::max<duration>(world_.script.lease, 30s));
    }
  }

  // Without a driver, an asynchronous handler's result waits for the next poll.
  static bool has_work_in_hand(instance* at) {
    const auto is_empty = [](knell::detail::worker_state& state) { return state.empty(); };
    return !at->orders.engine().shared.with(is_empty) || !at->jobs.engine().shared.with(is_empty);
  }

  // A poll may stop at a batch of records that want a handler it lacks, so it takes several to pass them all.
  bool is_idle(auto& worker, const role& is) {
    for (std::size_t passed = 0; passed <= world_.script.keys; passed += is.batch_size) {
      if (worker.poll() > 0) return false;
    }
    return worker.next_wake().value_or(knell::never) > world_.now() + 48h;
  }

  void audit() {
    if (!is_sound()) return;
    instance& at = revived(0);
    world_.begin(at.life, [&] {
      audit(place_.of_orders, at.orders);
      audit(place_.of_jobs, at.jobs);
    });
    finish_calls();
  }

  void audit(auto& judge, auto& worker) {
    for (const knell::parked_effect& parked : worker.parked().items) {
      world_.count("an effect ends parked");
      world_.expect(parked.attempts >= world_.script.max_attempts || parked.error == reason_to_give_up,
                    parked.key, "only the last attempt or give_up parks");
      if (auto* const page = judge.open_book(parked.key)) {
        page->owed.excuse(world_, parked);
        page->has_parked = true;
      }
    }
    judge.close_all();
  }

  stage world_;
  setting place_{world_};
  clients clients_{place_};
  std::list<instance> lives_;  // those that crashed too, since their calls may still be unwinding
  std::vector<instance*> live_;
  std::size_t requests_ = 0;  // under way
  std::function<void()> restore_;
  std::size_t sent_at_backup_ = 0;
};

}  // namespace simulation
