// One life of one process: a real ledger and real offers, with handlers that take time, fail and hang, and
// report to the judges.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <list>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include <knell/detail/base/scope_exit.hpp>
#include <knell/ledger.hpp>
#include <knell/offers.hpp>

#include "simulation/debts.hpp"
#include "simulation/driver.hpp"
#include "simulation/faulty_store.hpp"
#include "simulation/job_judge.hpp"
#include "simulation/order_judge.hpp"
#include "simulation/stage.hpp"
#include "simulation/worker_judge.hpp"

namespace simulation {

// All that outlasts a process.
struct setting {
  stage& world;
  rules_judge order_rules{world, false};
  rules_judge job_rules{world, true};
  order_judge of_orders{world, order_rules};
  job_judge of_jobs{world, job_rules};
  worker_judge of_order_workers{world, "ledger", order_rules};
  worker_judge of_job_workers{world, "offers", job_rules};
  faulty_store store{
      world, {&order_rules, &of_orders, &of_order_workers}, {&job_rules, &of_jobs, &of_job_workers}};
};

inline std::string contractor(std::size_t number) { return "contractor " + std::to_string(number); }

inline constexpr const char* reason_to_give_up = "the card is closed";

// The drivers that one ledger or offers has had. Only the last may be at work.
struct driving {
  knell::detail::worker* worker = nullptr;
  worker_judge& judge;
  std::list<driver> drivers{};

  [[nodiscard]] bool has_driver() const { return !drivers.empty() && !drivers.back().has_ended(); }
  [[nodiscard]] bool is_stopping() const { return has_driver() && drivers.back().is_stopped(); }
};

template <std::derived_from<knell::detail::worker_base> Worker>
struct with_engine : Worker {
  using Worker::engine;
  using Worker::Worker;
};

class instance {
 public:
  instance(setting& place, const role& is)
      : life{&is},
        orders(place.store, "orders", {.grace = is.grace, .worker = worker_options(place.world, is)}),
        jobs(place.store, "jobs", is.picks ? picker() : nullptr,
             {.window = plan::window,
              .max_offers = plan::max_offers,
              .worker = worker_options(place.world, is),
              .max_search = is.max_search}),
        of_orders{&orders.engine(), place.of_order_workers},
        of_jobs{&jobs.engine(), place.of_job_workers},
        place_(place),
        world_(place.world) {
    for (const std::string& name : is.effects) declare(name);
    for (const std::string& name : is.retires) {
      orders.retire(name);
      jobs.retire(name);
    }
    if (is.renames) {
      orders.rename(is.renames->first, is.renames->second);
      jobs.rename(is.renames->first, is.renames->second);
    }
    if (is.checks) orders.last_check(checker(), options_of("check"));
    if (!is.reminds) return;
    orders.remind(plan::reminder_lead, "nudge",
                  of_an_order("nudge",
                              [this](const knell::effect& e) {
                                place_.of_orders.reminded(e.key, e.due);
                                return std::pair("reminder",
                                                 std::to_string(e.due.time_since_epoch().count()));
                              }),
                  is.skips_late_reminders ? knell::late_reminder::skip : knell::late_reminder::send,
                  options_of("nudge"));
  }

  process life;
  with_engine<knell::ledger> orders;
  with_engine<knell::offers> jobs;
  driving of_orders;
  driving of_jobs;
  std::size_t polls = 0;  // under way

 private:
  template <class Subject, class... Answer>
  using handler = knell::detail::any_handler<Subject, Answer...>;
  using running = worker_judge::running;

  static knell::worker_options worker_options(stage& world, const role& is) {
    return {.lease = world.script.lease,
            .max_idle = plan::max_idle,
            .retention = is.retention,
            .retry = {world.script.max_attempts, 1s, 5s},
            .on_error = [](const std::exception_ptr& /*expected*/) {},
            .batch_size = is.batch_size,
            .concurrency = is.concurrency,
            .timeout = is.timeout,
            .on_attempt =
                [&world](const knell::attempt_report& ended) {
                  world.count("an attempt ends " + to_string(ended.result));
                }};
  }

  [[nodiscard]] knell::effect_options options_of(const std::string& name) const {
    knell::effect_options options;
    if (life.is->own_slots.contains(name)) options.concurrency = life.is->own_slots.at(name);
    if (const auto rate = world_.script.rates.find(name); rate != world_.script.rates.end())
      options.rate = {rate->second.first, rate->second.second};
    return options;
  }

  // The handler is blocking or asynchronous, as the role says. `announce` tells the judges that it has been
  // called, and `work` is its body.
  template <class Subject, class... Answer>
  handler<Subject, Answer...> make(driving& part, const std::string& name, const auto& announce,
                                   const auto& work) {
    const auto begin = [this, &part, name, announce](const Subject& subject,
                                                     const std::optional<knell::stop_signal>& stop) {
      if (!world_.is_alive()) world_.step();
      handler_run run{&life, subject.key, "", stop.has_value(), stop.value_or(knell::stop_signal())};
      run.is_stopped = part.is_stopping();
      run.name = name;
      if constexpr (std::same_as<Subject, knell::offer_effect>)
        run.is_of_acceptance = subject.event == knell::offer_event::accepted;
      (&part == &of_jobs ? place_.job_rules : place_.order_rules)
          .starts(name == "check" ? "last_check" : name,
                  part.worker->context.cache.cached(knell::detail::use::looking).get());
      announce(subject, run);
      return part.judge.begin(std::move(run));
    };
    const auto perform = [&part, work](const Subject& subject, running run) {
      const knell::detail::scope_exit end([&] { part.judge.end(run); });
      return work(subject, *run);
    };
    if (!life.is->asynchronous.contains(name)) {
      return
          [begin, perform](const Subject& subject) { return perform(subject, begin(subject, std::nullopt)); };
    }
    return [this, begin, perform](const Subject& subject, const knell::basic_completion<Answer...>& done) {
      world_.begin(life, [this, perform, &subject, done, run = begin(subject, done.stop())] {
        try {
          if constexpr (sizeof...(Answer) == 0) {
            perform(subject, run);
            done();
          } else {
            done(perform(subject, run));
          }
        } catch (const std::domain_error&) {
          world_.count("a completion is dropped");
        } catch (...) {
          done(std::current_exception());
        }
      });
    };
  }

  // `cause` gives an effect's event and occasion.
  template <class Effect>
  handler<Effect> effect_handler(auto& worker, driving& part, auto& judge, const std::string& name,
                                 const auto& cause) {
    const auto describe = [this, cause](const Effect& e) {
      auto [event, occasion] = cause(e);
      return effect_run{e.key,    event, occasion, world_.script.effect_of(e.name), e.idempotency_key,
                        e.attempt};
    };
    const auto announce = [this, &judge, describe](const Effect& e, handler_run& run) {
      if (world_.script.poison && e.name == "b" && e.key.ends_with('1')) {
        world_.crash();
        world_.step();
      }
      const effect_run effect = describe(e);
      world_.say("runs ", e.name, " for ", e.key, ' ', effect.event, ", attempt ", e.attempt);
      judge.services.called(world_, effect);
      if (auto* const page = judge.open_book(e.key)) page->owed.begun(world_, effect);
      if (effect.event != "reminder" && effect.event != "refused") judge.ran_with(e.key, e.payload);
      run.task = e.idempotency_key;
      run.stop = e.stop;
      run.refund = [&judge, effect] {
        if (auto* const page = judge.open_book(effect.key)) page->owed.refund(effect);
      };
    };
    return make<Effect>(part, name, announce,
                        [this, &worker, &part, &judge, describe](const Effect& e, handler_run& run) {
                          if (!call_out_for(e, part, judge, run)) return;
                          // Only a run with faults has commits that land after their handler has ended.
                          const auto in_time = [&, calm = world_.script.calm] {
                            return !calm || (!run.is_abandoned && !part.judge.has_timed_out(run));
                          };
                          if (e.name == guarded_effect) {
                            complete(worker, e, part, run, [this, &judge, effect = describe(e), in_time] {
                              if (auto* const page = judge.open_book(effect.key))
                                page->owed.completed(world_, effect, in_time());
                            });
                          } else if (auto* const page = judge.open_book(e.key)) {
                            page->owed.done(describe(e), in_time());
                          }
                          world_.say("has done ", e.name, " for ", e.key);
                          if (!world_.script.calm) world_.step();
                        });
  }

  [[nodiscard]] bool is_poison(const auto& e) const {
    return world_.script.poison && e.name == "a" && e.key.ends_with('0');
  }

  bool call_out_for(const knell::effect& e, driving& part, auto& /*judge*/, handler_run& run) {
    return call_out(part, run, is_poison(e), nullptr);
  }

  bool call_out_for(const knell::offer_effect& e, driving& part, auto& judge, handler_run& run) {
    const bool is_unheard = world_.push_is_down && e.event == knell::offer_event::offered;
    return call_out(part, run, is_poison(e) || is_unheard, [&] {
      if (auto* const page = judge.open_book(e.key)) page->unreachable.insert(e.contractor);
    });
  }

  // `work` is what the handler does in its transaction.
  void complete(const auto& worker, const auto& effect, driving& part, const handler_run& run,
                std::function<void()> work) {
    caller& call = world_.current();
    call.with_commit = std::move(work);
    // The handler then returns as if all were well.
    call.rolls_back = !world_.script.calm && world_.luck.one_in(world_.faults.handler_error);
    if (call.rolls_back) world_.count("a transaction is rolled back");
    const std::exception_ptr error = knell::detail::attempt([&] {
      if (!worker.in(place_.store).complete(effect)) world_.count("an effect is found to be complete");
    });
    call.with_commit = nullptr;
    call.rolls_back = false;
    if (error && run.is_stopped) refund(part, run);
    if (error) std::rethrow_exception(error);
  }

  // The handler is about to throw, in a way that should cost nothing.
  static void refund(const driving& part, const handler_run& run) {
    if (run.refund && !run.is_abandoned && !part.judge.has_timed_out(run)) run.refund();
  }

  handler<knell::effect> of_an_order(const std::string& name, const auto& cause) {
    return effect_handler<knell::effect>(orders, of_orders, place_.of_orders, name, cause);
  }

  void declare(const std::string& name) {
    using knell::state;
    const auto after = [&](const std::string& event) {
      return of_an_order(name, [event](const knell::effect& e) { return std::pair(event, e.event_id); });
    };
    for (const state outcome : {state::settled, state::cancelled, state::expired})
      orders.on(outcome, name, after(to_string(outcome)), options_of(name));
    orders.on_refused(name, after("refused"), options_of(name));
    using enum knell::offer_event;
    const auto cause = [](const knell::offer_effect& e) {
      return std::pair(to_string(e.event),
                       e.event == offered ? job_judge::occasion_of(e.contractor, e.due) : e.contractor);
    };
    for (const knell::offer_event event : {offered, missed, declined, accepted, exhausted, withdrawn})
      jobs.on(event, name, effect_handler<knell::offer_effect>(jobs, of_jobs, place_.of_jobs, name, cause),
              options_of(name));
  }

  // The call to another service that every handler makes. Returns false if the handler has heeded its signal,
  // and is to return without doing its work.
  bool call_out(driving& part, const handler_run& run, bool is_poison = false,
                const std::function<void()>& on_giving_up = nullptr) {
    dice& luck = world_.luck;
    const bool heeds_stop = luck.one_in(2);
    const auto is_cut_short = [&] { return heeds_stop && run.stop.requested(); };
    const auto is_woken = [&] { return world_.storm_is_over || is_cut_short(); };
    if (luck.one_in(world_.faults.hung_handler)) {
      world_.count("a handler hangs");
      world_.sleep((duration::max)(), is_woken);
    } else if (luck.one_in(world_.faults.slow_handler)) {
      world_.sleep(luck.any_of({1s, 1s, 3s, 12s}), is_woken);
    }
    world_.step();
    if (luck.one_in(10))
      knell::detail::attempt([&] { part.worker->maintain(knell::detail::worker::urgency::when_worn); });
    if (is_cut_short()) {
      refund(part, run);
      if (luck.one_in(2)) throw std::runtime_error("it was told to stop");
      world_.count("a handler returns at its signal");
      return false;
    }
    if (!is_poison && !luck.one_in(world_.faults.handler_error)) return true;

    const std::size_t how = is_poison ? 0 : luck.below(12);
    if (how == 1 && on_giving_up) on_giving_up();
    if (how == 1) throw knell::give_up(reason_to_give_up);
    const bool postpones = how > 8;
    if (postpones || run.is_stopped) refund(part, run);
    if (postpones && world_.script.is_throttled && luck.one_in(2))
      throw knell::throttled(luck.any_of({0s, 10s}));
    if (postpones) throw knell::retry_after(luck.any_of({0s, 5s}));
    if (how == 2) throw std::domain_error("the reply is lost");
    throw std::runtime_error("the service is down");
  }

  handler<knell::record, knell::check_result> checker() {
    const auto announce = [](const knell::record& /*order*/, handler_run& run) { run.task = "check"; };
    const auto check = [this](const knell::record& order, const handler_run& run) {
      if (!call_out(of_orders, run)) return knell::check_result::unpaid();
      world_.count("a last check is asked");
      place_.of_orders.asked(order.key, order.due);
      if (world_.luck.one_in(world_.faults.handler_error)) return knell::check_result::ask_later();
      auto* const page = place_.of_orders.open_book(order.key);
      if (page != nullptr && world_.luck.one_in(4)) {
        const time_point due = order.due + world_.luck.any_of({-5s, 5s, 20s});
        page->extensions.insert(due);
        return knell::check_result::extend(due);
      }
      if (page != nullptr) page->check_is_over = true;
      if (page == nullptr || page->payments.empty()) return knell::check_result::unpaid();
      return knell::check_result::paid(page->payments.front().id, page->payments.front().made_at);
    };
    return make<knell::record, knell::check_result>(of_orders, "check", announce, check);
  }

  // A careless one: it sometimes names a contractor who was tried.
  handler<knell::job, knell::pick_result> picker() {
    const auto announce = [](const knell::job& /*job*/, handler_run& run) { run.task = "pick"; };
    const auto pick = [this](const knell::job& job, const handler_run& run) -> knell::pick_result {
      if (!call_out(of_jobs, run)) return std::nullopt;
      if (world_.luck.one_in(6)) return knell::pick_result::later(world_.luck.any_of({5s, 40s}));
      std::size_t untried = 0;
      while (std::ranges::count(job.tried, contractor(untried)) > 0) ++untried;
      if (world_.luck.one_in(12) || std::cmp_greater(untried, plan::max_offers)) {
        if (auto* const page = place_.of_jobs.open_book(job.key)) page->nobody_is_left = true;
        return std::nullopt;
      }
      const bool is_careless = world_.luck.one_in(world_.faults.handler_error);
      const std::string next = contractor(is_careless ? world_.luck.below(untried + 1) : untried);
      return world_.luck.one_in(4) ? knell::pick_result::offer(next, plan::window + 5s) : next;
    };
    return make<knell::job, knell::pick_result>(of_jobs, "pick", announce, pick);
  }

  setting& place_;
  stage& world_;
};

}  // namespace simulation
