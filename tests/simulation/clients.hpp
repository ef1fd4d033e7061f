// Customers, contractors and an operator. A request is a value, so it can be sent again, to any instance and
// at any later time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/detail/records/admin/administration.hpp>
#include <knell/detail/records/topic/key_waits.hpp>
#include <knell/record.hpp>
#include <knell/worker.hpp>

#include "../../tools/operations.hpp"
#include "simulation/instance.hpp"

namespace simulation {

using request = std::function<void(instance&)>;

class long_poll final : public knell::detail::key_watcher {
 public:
  long_poll(order_judge& judge, std::string key, time_point since)
      : judge_(judge), key_(std::move(key)), since_(since), existed_(judge.exists(key_)) {}

  void finish(std::optional<std::string_view> name) override {
    std::optional<knell::state> outcome = name ? std::optional(knell::state::pending) : std::nullopt;
    for (const knell::state each : knell::detail::deadline_record::states) {
      if (name == to_string(each)) outcome = each;
    }
    judge_.waited(key_, outcome, since_, existed_);
  }

 private:
  order_judge& judge_;
  std::string key_;
  time_point since_;
  bool existed_;
};

class clients {
 public:
  explicit clients(setting& place) : place_(place), world_(place.world), luck_(place.world.luck) {}

  [[nodiscard]] std::size_t sent() const { return sent_.size(); }

  // The requests that came after the first `kept` are sent again, in any order.
  void repeat_from(std::size_t kept) {
    to_repeat_.assign(sent_.begin() + static_cast<std::ptrdiff_t>(kept), sent_.end());
  }

  request next() {
    if (!to_repeat_.empty()) {
      std::swap(to_repeat_[luck_.below(to_repeat_.size())], to_repeat_.back());
      request again = std::move(to_repeat_.back());
      to_repeat_.pop_back();
      return again;
    }
    if (!sent_.empty() && luck_.one_in(4)) {
      world_.count("a request is repeated");
      return sent_[luck_.below(sent_.size())];
    }
    if (luck_.one_in(12)) return [this](instance& at) { operate(at); };
    if (luck_.one_in(60)) return [this](instance& at) { retire(at); };
    if (luck_.one_in(25)) return [this](instance& at) { pause(at); };
    if (luck_.one_in(10))
      return sent_.emplace_back(luck_.one_in(2)
                                    ? of_either(&instance::orders, place_.of_orders, any_key("order"))
                                    : of_either(&instance::jobs, place_.of_jobs, any_key("job")));
    const bool is_order = luck_.one_in(2);
    const std::string key = any_key(is_order ? "order" : "job");
    return sent_.emplace_back([this, key, send = is_order ? of_an_order(key) : of_a_job(key)](instance& at) {
      world_.current().key = key;
      send(at);
    });
  }

 private:
  // More keys come into use as the run goes on.
  std::string any_key(const std::string& kind) {
    const std::size_t in_use =
        std::min(world_.script.keys, 1 + (sent_.size() / (world_.script.is_rushed ? 3 : 10)));
    return kind + ' ' + std::to_string(luck_.one_in(3) ? luck_.below(in_use) : in_use - 1);
  }

  std::string any_payload() { return luck_.one_in(8) ? "other" : "usual"; }
  duration any_timeout() { return luck_.any_of({0s, 10s, 20s, 20s, 40s}); }

  verdict told(const char* what, const std::string& key, verdict answer) {
    world_.say(what, ' ', key, ": ", answer);
    return answer;
  }

  request of_an_order(const std::string& key) {
    order_judge& judge = place_.of_orders;
    const std::size_t kind = judge.exists(key) ? luck_.below(17) : luck_.below(4);
    if (kind < 3 && (kind == 0 || !judge.exists(key))) return open_orders(key);
    if (kind < 7) return pay(key);
    if (kind == 7) {
      return [this, &judge, key](instance& at) {
        const bool existed = judge.exists(key);
        judge.cancelled(key, told("cancel", key, at.orders.cancel(key)), existed);
      };
    }
    if (kind < 11) return reschedule(key);
    if (kind < 13) {
      return [this, &judge, key, payload = "amended " + std::to_string(luck_.below(2))](instance& at) {
        const bool existed = judge.exists(key);
        judge.amended(key, payload, told("amend", key, at.orders.amend(key, payload)), existed);
      };
    }
    if (kind == 13) {
      return [this, until = world_.now() + any_timeout()](instance& at) {
        if (at.orders.extend_pending(until) > 0) world_.count("pending orders are extended");
      };
    }
    if (kind == 14) {
      return [&judge, key, this](instance& at) {
        at.orders.engine().context.waits.add(key, std::make_shared<long_poll>(judge, key, world_.now()));
      };
    }
    return [this, &judge, key](instance& at) {
      const bool existed = judge.exists(key);
      world_.current().only_finds = true;
      judge.found(key, at.orders.find(key), existed);
    };
  }

  request reschedule(const std::string& key) {
    order_judge& judge = place_.of_orders;
    std::optional<time_point> expected;
    const auto* const page = judge.open_book(key);
    if (page != nullptr && luck_.one_in(2)) expected = page->record().due + luck_.any_of({0s, 0s, 1s});
    return [this, &judge, key, expected, due = world_.now() + any_timeout()](instance& at) {
      const bool existed = judge.exists(key);
      const verdict answer =
          expected ? at.orders.reschedule(key, due, *expected) : at.orders.reschedule(key, due);
      judge.rescheduled(key, due, expected, told("reschedule", key, answer), existed);
    };
  }

  // The requests that a ledger and offers both have.
  request of_either(auto instance::* worker, auto& judge, const std::string& key) {
    return [this, worker, &judge, key, kind = luck_.below(4)](instance& at) {
      if (kind == 0) {
        world_.current().retries_all = true;
        if ((at.*worker).retry_all(luck_.any_of({"", "a", "pick"})) > 0)
          world_.count("an operator retries all");
      } else if (kind == 1) {
        const auto* const page = judge.open_book(key);
        const std::size_t versions = page != nullptr ? page->versions : 0;
        world_.current().only_reads = true;
        judge.peeked(key, (at.*worker).peek(key), versions);
      } else if ((at.*worker).run_now(key)) {
        world_.count("an operator hurries an effect");
      }
    };
  }

  request open_orders(const std::string& key) {
    std::vector<knell::opening> all{{key, any_timeout(), any_payload()}};
    while (luck_.one_in(4)) all.push_back({any_key("order"), any_timeout(), any_payload()});
    return [this, all](instance& at) {
      const auto& [first, due, payload] = all.front();
      std::vector<bool> was_closed;
      was_closed.reserve(all.size());
      for (const knell::opening& each : all) was_closed.push_back(place_.of_orders.is_closed(each.key));
      const auto answers =
          all.size() == 1 ? std::vector{at.orders.open(first, due, payload)} : at.orders.open_many(all);
      for (std::size_t i = 0; i < all.size(); ++i) {
        place_.of_orders.opened(all[i].key, all[i].payload, told("open", all[i].key, answers[i]),
                                was_closed[i]);
      }
    };
  }

  // The news may come long after the payment.
  request pay(const std::string& key) {
    order_judge& judge = place_.of_orders;
    const payment made{"payment " + std::to_string(sent_.size()), world_.now() - luck_.any_of({0s, 0s, 5s}),
                       !luck_.one_in(3)};
    if (auto* const page = judge.open_book(key)) page->payments.push_back(made);
    return [this, &judge, key, made](instance& at) {
      const bool existed = judge.exists(key);
      // A restore makes the judge forget the payment, but not the provider.
      auto* const page = judge.open_book(key);
      if (page != nullptr && std::ranges::count(page->payments, made.id, &payment::id) == 0)
        page->payments.push_back(made);
      const time_point called_at = world_.now();
      const verdict answer = made.webhook_has_time ? at.orders.settle(key, made.id, made.made_at)
                                                   : at.orders.settle(key, made.id);
      judge.settled(key, made, told(made.id.c_str(), key, answer), existed);
      if (existed && answer == verdict::late) judge.was_late(key, called_at);
    };
  }

  request of_a_job(const std::string& key) {
    job_judge& judge = place_.of_jobs;
    if (!luck_.one_in(8) != judge.exists(key)) {
      return [this, &judge, key, payload = any_payload()](instance& at) {
        const bool was_closed = judge.is_closed(key);
        judge.opened(key, payload, told("open", key, at.jobs.open(key, payload)), was_closed);
      };
    }
    if (luck_.one_in(12)) {
      return [this, &judge, key](instance& at) {
        const bool existed = judge.exists(key);
        judge.withdrew(key, told("withdraw", key, at.jobs.withdraw(key)), existed);
      };
    }
    const std::string who = contractor(luck_.below(plan::max_offers));
    if (luck_.one_in(4)) {
      return [this, &judge, key, who](instance& at) {
        const bool existed = judge.exists(key);
        if (auto* const page = judge.open_book(key)) page->backing_out.insert(who);
        judge.released(key, who, told("release", key, at.jobs.release(key, who)), existed);
      };
    }
    return [this, &judge, key, who, accepts = luck_.one_in(2)](instance& at) {
      const bool existed = judge.exists(key);
      const verdict answer = accepts ? at.jobs.accept(key, who) : at.jobs.decline(key, who);
      const auto wanted = accepts ? knell::offer_event::accepted : knell::offer_event::declined;
      judge.replied(key, who, wanted, told(accepts ? "accept" : "decline", key, answer), existed);
    };
  }

  void retire(instance& at) {
    world_.current().is_operator = true;
    const bool holds = luck_.one_in(2);
    const std::string name = luck_.any_of({"a", "a", "nudge", "last_check"});
    if (world_.script.renames && name == "a") return;
    if (set_retired(luck_.one_in(3) ? at.jobs.engine().context : at.orders.engine().context, name, holds) &&
        !holds)
      world_.count("an operator undoes a retirement");
  }

  void pause(instance& at) {
    world_.current().is_operator = true;
    const bool of_jobs = luck_.one_in(3);
    const knell::detail::topic_rules& rules = (of_jobs ? place_.job_rules : place_.order_rules).rules;
    const bool holds = rules.paused.empty() || luck_.one_in(3);
    const std::string name =
        holds ? luck_.any_of({"a", "a", "b", "nudge", "last_check", "pick"}) : rules.paused.front();
    try {
      if (set_paused(of_jobs ? at.jobs.engine().context : at.orders.engine().context, name, holds))
        world_.count(holds ? "an operator pauses" : "an operator resumes");
    } catch (const std::invalid_argument&) {
      world_.count("a pause names what is not declared");
    }
  }

  void operate(instance& at) {
    world_.current().drops = true;
    remedy(place_.of_orders, at.orders);
    remedy(place_.of_jobs, at.jobs);
  }

  void remedy(auto& judge, auto& worker) {
    for (const knell::parked_effect& failing : worker.retrying().items) {
      auto* const page = judge.open_book(failing.key);
      if (page == nullptr || failing.name.empty() || !luck_.one_in(4)) continue;
      page->owed.excuse(world_, failing);
      if (worker.drop(failing.key, failing.idempotency_key))
        world_.count("an operator drops an effect that waits for a retry");
    }
    for (const knell::parked_effect& parked : worker.parked().items) {
      auto* const page = judge.open_book(parked.key);
      if (page == nullptr) continue;
      if (!luck_.one_in(4)) {
        page->owed.retried(parked.idempotency_key);
        if (worker.retry(parked.key, parked.idempotency_key)) world_.count("an operator retries an effect");
        continue;
      }
      page->owed.excuse(world_, parked);
      if constexpr (requires { page->check_is_over; }) page->check_is_over |= parked.event == "last_check";
      if constexpr (requires { page->nobody_is_left; }) page->nobody_is_left |= parked.event == "pick";
      if (worker.drop(parked.key, parked.idempotency_key)) world_.count("an operator drops an effect");
    }
  }

  setting& place_;
  stage& world_;
  dice& luck_;
  std::vector<request> sent_;
  std::vector<request> to_repeat_;
};

}  // namespace simulation
