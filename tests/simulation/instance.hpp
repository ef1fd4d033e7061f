// One life of one process: a real ledger and real offers, with handlers that fail, and report to the judges.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include <knell/ledger.hpp>
#include <knell/offers.hpp>

#include "simulation/debts.hpp"
#include "simulation/faulty_store.hpp"
#include "simulation/job_judge.hpp"
#include "simulation/order_judge.hpp"
#include "simulation/stage.hpp"

namespace simulation {

// All that outlasts a process.
struct setting {
  stage& world;
  order_judge of_orders{world};
  job_judge of_jobs{world};
  faulty_store store{world, of_orders, of_jobs};
};

inline std::string contractor(std::size_t number) { return "contractor " + std::to_string(number); }

class instance {
 public:
  instance(setting& place, const role& is)
      : life{&is},
        orders(place.store, "orders", {.grace = is.grace, .worker = worker_options(place.world, is)}),
        jobs(place.store, "jobs",
             is.picks ? picker([this](const knell::job& job) { return pick(job); }) : nullptr,
             {.window = plan::window,
              .max_offers = plan::max_offers,
              .worker = worker_options(place.world, is)}),
        place_(place),
        world_(place.world) {
    for (const std::string& name : is.effects) declare(name);
    if (is.checks) orders.last_check([this](const knell::record& order) { return check(order); });
    if (!is.reminds) return;
    orders.remind(plan::reminder_lead, "nudge", [this](const knell::effect& e) {
      place_.of_orders.reminded(e.key, e.due);
      const std::string due = std::to_string(e.due.time_since_epoch().count());
      run(place_.of_orders, orders, {e.key, "reminder", due, e.name, e.idempotency_key, e.attempt});
    });
  }

  process life;
  knell::ledger orders;
  knell::offers jobs;
  // A worker holds its own locks across the store's operations, which a second fiber could not wait for.
  bool polling = false;

 private:
  using picker = std::function<std::optional<std::string>(const knell::job&)>;

  static knell::worker_options worker_options(const stage& world, const role& is) {
    return {.lease = world.script.lease,
            .retention = world.script.retention,
            .retry = {world.script.max_attempts, 1s, 5s},
            .on_error = [](const std::exception_ptr& /*expected*/) {},
            .batch_size = is.batch_size};
  }

  void declare(const std::string& name) {
    using knell::state;
    for (const state outcome : {state::settled, state::cancelled, state::expired}) {
      orders.on(outcome, name, [this, outcome](const knell::effect& e) {
        run(place_.of_orders, orders,
            {e.key, to_string(outcome), e.event_id, e.name, e.idempotency_key, e.attempt});
      });
    }
    orders.on_refused(name, [this](const knell::effect& e) {
      run(place_.of_orders, orders, {e.key, "refused", e.event_id, e.name, e.idempotency_key, e.attempt});
    });
    using enum knell::offer_event;
    for (const knell::offer_event event : {offered, missed, declined, accepted, exhausted, withdrawn}) {
      jobs.on(event, name, [this](const knell::offer_effect& e) {
        run(place_.of_jobs, jobs,
            {e.key, to_string(e.event), e.contractor, e.name, e.idempotency_key, e.attempt});
      });
    }
  }

  void call_out() {
    world_.step();
    if (!world_.luck.one_in(world_.faults.handler_error)) return;
    world_.count("a handler throws");
    throw std::runtime_error("the service is down");
  }

  void run(auto& judge, auto& worker, const effect_run& effect) {
    if (world_.script.poison && effect.name == "b" && effect.key.ends_with('1')) world_.crash();
    if (!world_.is_alive()) world_.step();
    world_.say("runs ", effect.name, " for ", effect.key, ' ', effect.event, ", attempt ", effect.attempt);
    if (auto* const page = judge.open_book(effect.key)) page->owed.begun(world_, effect);
    call_out();
    if (world_.script.poison && effect.name == "a" && effect.key.ends_with('0'))
      throw std::runtime_error("poison");
    if (world_.luck.one_in(10)) worker.keep_alive();
    if (auto* const page = judge.open_book(effect.key)) page->owed.done(effect);
    world_.step();
  }

  knell::check_result check(const knell::record& order) {
    call_out();
    world_.count("a last check is asked");
    place_.of_orders.asked(order.key, order.due + order.grace);
    if (world_.luck.one_in(world_.faults.handler_error)) return knell::check_result::ask_later();
    auto* const page = place_.of_orders.open_book(order.key);
    if (page != nullptr) page->check_is_over = true;
    if (page == nullptr || page->payments.empty()) return knell::check_result::unpaid();
    return knell::check_result::paid(page->payments.front().id, page->payments.front().made_at);
  }

  // A careless one: it sometimes names a contractor who was tried.
  std::optional<std::string> pick(const knell::job& job) {
    call_out();
    if (world_.luck.one_in(12)) return std::nullopt;
    const bool is_careless = world_.luck.one_in(world_.faults.handler_error);
    return contractor(is_careless ? world_.luck.below(job.tried.size() + 1) : job.tried.size());
  }

  setting& place_;
  stage& world_;
};

}  // namespace simulation
