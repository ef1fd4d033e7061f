// Deadlines by business key, kept in a store, with the effects that follow from each outcome.
//
// Threads: declare handlers first, from one thread. After that every member is thread-safe, if the store is.
// Handlers run only inside poll(), under no lock, and may call anything on the ledger.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/model/deadline_record.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/worker/administration.hpp>
#include <knell/detail/worker/entropy.hpp>
#include <knell/detail/worker/handlers.hpp>
#include <knell/detail/worker/requests.hpp>
#include <knell/detail/worker/worker.hpp>
#include <knell/record.hpp>
#include <knell/state.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline v1 {

struct ledger_options {
  // Default: the store's own clock, so that instances with skewed clocks agree.
  std::optional<any_clock> clock{};
  // How long after `due` news of an on-time payment is still taken. Stored at open.
  detail::saturating_duration grace{};
  worker_options worker{};
};

// A bad argument throws std::invalid_argument or std::length_error, and a failing store throws store_error.
// poll(), parked(), stats() and the other members that it shares with offers are in
// detail/worker/worker.hpp.
class ledger : public detail::worker<detail::deadline_record> {
 public:
  // Does not touch the store.
  ledger(store& where, std::string topic, ledger_options options = {})
      : worker(where, std::move(topic), options.clock, std::move(options.worker)),
        grace_(options.grace.get()) {
    detail::require(grace_ >= duration::zero(), "grace must not be negative");
  }

  // `due` is a timeout or a time. On an existing key it changes nothing, and is `duplicate` with the same
  // payload, else `conflict`.
  verdict open(std::string_view key, detail::timeout_or_time due, std::string_view payload = {}) {
    return open_keys({&key, 1}, {&payload, 1}, {&due, 1}).front();
  }

  // Opens up to 100,000 keys in one commit, and answers as open() would for each in turn. If any is invalid,
  // none is opened.
  std::vector<verdict> open_many(std::span<const opening> openings) {
    detail::check_size("open_many's list", openings.size(), most_openings, "keys");
    std::vector<std::string_view> keys;
    std::vector<std::string_view> payloads;
    std::vector<detail::timeout_or_time> dues;
    for (const opening& each : openings) {
      keys.emplace_back(each.key);
      payloads.emplace_back(each.payload);
      dues.push_back(each.due);
    }
    return open_keys(keys, payloads, dues);
  }

  // Wins if `min(happened_at, now) < due` and the record has not expired. An event id gets one answer for
  // good, and one that is refused owes on_refused. `unknown` means "not here yet: try again". A record
  // remembers 1,000 refused ids; one more throws std::length_error.
  verdict settle(std::string_view key, std::string_view event_id,
                 std::optional<detail::saturating_time> happened_at = {}) {
    detail::check_text("the event id", event_id);
    const time_point paid_at = happened_at.value_or(never).get();
    return apply_request(context(), key, [&](deadline_record& found, const transition_context& here) {
      const std::size_t known = found.refused.size();
      const verdict answer = found.settle(event_id, paid_at, here);
      detail::check_size("the record", found.refused.size(), (std::max)(known, most_refusals),
                         "refused event ids");
      return answer;
    });
  }

  verdict cancel(std::string_view key) {
    return apply_request(context(), key, [](deadline_record& found, const transition_context& here) {
      return found.cancel(here);
    });
  }

  // Arms the reminders again.
  verdict reschedule(std::string_view key, detail::saturating_time due) {
    return apply_request(
        context(), key,
        [to = detail::round_up(due.get())](deadline_record& found, const transition_context& here) {
          return found.reschedule(to, here);
        });
  }

  [[nodiscard]] std::optional<record> find(std::string_view key) { return find_by_key(context(), key, show); }

  // A record that has run out is listed as expired once a poll, a request or the pending list has seen it.
  [[nodiscard]] page<record> list(knell::state state, std::string_view after = {}, std::size_t limit = 100) {
    return list_by_state(context(), state, after, limit, show);
  }

  // Each handler runs at least once for each record that owes it, and is tried again if it throws. Declare
  // all before the first request, poll or driver; later is a std::logic_error.
  void on(knell::state outcome, std::string name, std::function<void(const effect&)> handler) {
    detail::require(outcome != state::pending, "on(pending) is not an outcome; for a reminder, use remind()");
    declare({detail::trigger_of(outcome), std::move(name)}, std::move(handler));
  }

  // For a payment that lost: refund it.
  void on_refused(std::string name, std::function<void(const effect&)> handler) {
    declare({trigger::refused, std::move(name)}, std::move(handler));
  }

  // Dropped if the record is decided, or its deadline comes, before it is sent.
  void remind(detail::saturating_duration before_due, std::string name,
              std::function<void(const effect&)> handler) {
    detail::require(before_due.get() > duration::zero(),
                    "a reminder's time before the deadline must be positive");
    declare({trigger::reminder, std::move(name), detail::round_up(before_due.get())}, std::move(handler));
  }

  // Records that this ledger opens stay pending past their time, until `ask` has said that they are unpaid.
  void last_check(std::function<check_result(const record&)> ask) {
    detail::require(ask != nullptr, "the last check's function is empty");
    context().declared.declare({trigger::last_check, {}}, [this, check = std::move(ask)](assignment work) {
      return take_in(check(show(std::move(work.key), std::move(work.payload), std::move(work.record))));
    });
  }

 private:
  using deadline_record = detail::deadline_record;
  using transition_context = detail::transition_context;
  using trigger = detail::trigger;
  using assignment = detail::assignment<deadline_record>;
  using amendment = detail::amendment<deadline_record>;

  static constexpr std::size_t most_openings = 100'000;
  static constexpr std::size_t most_refusals = 1000;

  static record show(std::string key, std::string payload, deadline_record found) {
    record shown{std::move(key), found.state,        found.opened_at,
                 found.due,      std::move(payload), std::move(found.event_id),
                 found.grace,    found.decided_at};
    for (detail::refusal& each : found.refused) shown.refused.push_back(std::move(each.event_id));
    for (detail::task& each : found.owed.tasks) {
      if (!is_question(each.id.on)) shown.owed.push_back(std::move(each.id.name));
    }
    return shown;
  }

  std::vector<verdict> open_keys(std::span<const std::string_view> keys,
                                 std::span<const std::string_view> payloads,
                                 std::span<const detail::timeout_or_time> dues) {
    const bool needs_check = context().declared.find(trigger::last_check, {}) != nullptr;
    return apply_opens(context(), keys, payloads, detail::new_incarnation(),
                       [&](std::size_t index, detail::incarnation id, const transition_context& here) {
                         return deadline_record::open(id, dues[index].from(here.now), grace_, needs_check,
                                                      here);
                       });
  }

  void declare(detail::effect_spec what, std::function<void(const effect&)> handler) {
    detail::require(handler != nullptr, "an effect's handler is empty");
    context().declared.declare(std::move(what), [this, run = std::move(handler)](assignment work) {
      const deadline_record& found = work.record;
      const bool is_refund = work.id.on == trigger::refused;
      run({std::move(work.key), std::move(work.payload),
           is_refund ? found.refused.at(work.id.number).event_id : found.event_id, work.attempt,
           found.owed.idempotency_key(work.id), context().place.topic, work.id.name, found.state, found.due});
      return amendment();
    });
  }

  amendment take_in(check_result given) {
    return [result = std::move(given), retry = context().options.retry](deadline_record& found,
                                                                        const transition_context& here) {
      if (result.answer_ == check_result::answer::paid) {
        found.found_paid(result.event_id_, result.happened_at_, here);
      } else if (result.answer_ == check_result::answer::unpaid) {
        found.expire(here);
      } else {
        const duration overdue = detail::time_until(here.now, found.expiry());
        const duration usual = std::clamp(overdue, retry.first_delay.get(), retry.max_delay.get());
        found.ask_at(detail::stored_after(here.now, result.pause_.value_or(usual)));
      }
    };
  }

  duration grace_;
};

}  // namespace knell::inline v1
