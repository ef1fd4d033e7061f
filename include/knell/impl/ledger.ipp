// The bodies of a ledger's members. They turn its requests into transitions of a deadline_record, and its
// handlers into task handlers for the worker.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/detail/base/access.hpp>
#include <knell/detail/records/admin/administration.hpp>
#include <knell/detail/records/model/deadline_record.hpp>
#include <knell/detail/records/topic/reads.hpp>
#include <knell/detail/records/topic/requests.hpp>
#include <knell/detail/records/topic/timeline.hpp>
#include <knell/detail/records/types/limits.hpp>
#include <knell/detail/records/worker/handlers.hpp>
#include <knell/impl/worker.ipp>
#include <knell/ledger.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail {

inline record show_record(std::string key, std::string payload, any_record stored,
                          const transition_context& here) {
  stored = foreseen(std::move(stored), here);
  auto& found = stored.as<deadline_record>();
  std::vector<history_entry> past = show_history(found);
  record shown{std::move(key),
               found.state,
               found.opened_at,
               found.due,
               std::move(payload),
               std::move(found.event_id),
               found.grace_under(here.rules),
               found.decided_at};
  for (refusal& each : found.refused) shown.refused.push_back(std::move(each.event_id));
  shown.effects = show_tasks(found.owed);
  shown.history = std::move(past);
  for (task& each : found.owed.tasks) {
    if (!each.id.name.empty()) shown.owed.push_back(std::move(each.id.name));
  }
  return shown;
}

inline keyed_request<verdict> open_deadline(std::string_view key, timeout_or_time due,
                                            std::string_view payload, incarnation drawn) {
  const auto make = [key, due](incarnation id, const transition_context& here, const topic_id& place) {
    // A key whose time is older than the retention may have been erased, and opening it again would expire
    // it.
    if (due.is_time() && here.rules.may_have_erased(due.from(here.now), here.now)) {
      fail<std::invalid_argument>(
          about(place, key) + "its deadline, " + in_words(due.from(here.now)) +
          ", is older than the retention of " + in_words(here.rules.retention) +
          ", so it may have been closed and erased already; leave it out, or if it is "
          "new, open it with a timeout of 0s or lengthen the retention");
    }
    deadline_record made = deadline_record::open(id, due.from(here.now), here);
    if (due.is_time() && made.due != never) made.owed.opened_until = made.due;
    return made;
  };
  return opening_of(key, payload, drawn, make);
}

inline void declare_effect(worker& engine, const effect_spec& what, any_handler<effect> users,
                           const effect_options& options) {
  const auto show = [topic = engine.context.place.topic](assignment work) -> effect {
    const auto& found = work.record->as<deadline_record>();
    const bool is_refund = work.id.on == trigger::refused;
    const std::optional<time_point> paid_at = found.state == state::settled ? found.decided_at : std::nullopt;
    return {std::move(work.key),
            *work.payload,
            is_refund ? found.refused.at(work.id.number).event_id : found.event_id,
            work.attempt,
            idempotency_key_of(work),
            topic,
            work.id.name,
            found.state,
            found.due,
            std::move(work.stop),
            is_refund ? found.refused.at(work.id.number).happened_at : paid_at};
  };
  engine.declare(what, adapt(std::move(users), show), options);
}

inline amendment take_in(check_answer given, const retry_policy& retry) {
  return [answer = std::move(given), retry](any_record& stored, const transition_context& here) {
    auto& found = stored.as<deadline_record>();
    if (answer.is == check_answer::kind::paid) {
      found.found_paid(answer.event_id, answer.time, here);
    } else if (answer.is == check_answer::kind::unpaid) {
      found.expire(here);
    } else if (answer.is == check_answer::kind::extend && answer.time > found.due) {
      found.move(answer.time, here);
      // Without a pause, a check that always extends the deadline only slightly would keep the worker busy.
      if (found.has_run_out(here)) found.ask_at(stored_after(here.now, retry.first_delay.get()));
    } else {
      const duration overdue = time_until(here.now, found.expiry(here.rules));
      const duration usual = std::clamp(overdue, retry.first_delay.get(), retry.max_delay.get());
      found.ask_at(stored_after(here.now, answer.pause.value_or(usual)));
    }
  };
}

KNELL_DETAIL_INLINE keyed_request<verdict> ledger_requests::open(std::string_view key,
                                                                 const timeout_or_time& due,
                                                                 std::string_view payload) {
  return open_deadline(key, due, payload, random_incarnation());
}

KNELL_DETAIL_INLINE keyed_request<verdict> ledger_requests::settle(
    std::string_view key, std::string_view event_id, std::optional<saturating_time> happened_at) {
  static constexpr std::size_t most_refusals = 1000;
  check_text("the event id", event_id);
  const std::optional<time_point> paid_at = happened_at ? std::optional(happened_at->get()) : std::nullopt;
  return deciding(key, [event_id, paid_at](entry& found, const transition_context& here) {
    auto& order = found.as<deadline_record>();
    const std::size_t known = order.refused.size();
    const verdict answer = order.settle(event_id, paid_at, here);
    if (order.refused.size() > known) check_size("the record", known + 1, most_refusals, "refused event ids");
    return answer;
  });
}

KNELL_DETAIL_INLINE keyed_request<verdict> ledger_requests::cancel(std::string_view key) {
  return deciding(key, [](entry& found, const transition_context& here) {
    return found.as<deadline_record>().cancel(here);
  });
}

KNELL_DETAIL_INLINE keyed_request<verdict> ledger_requests::reschedule(
    std::string_view key, saturating_time due, std::optional<saturating_time> expected_due) {
  const auto expected = expected_due ? std::optional(round_up(expected_due->get())) : std::nullopt;
  return deciding(key, [due, expected](entry& found, const transition_context& here) {
    return found.as<deadline_record>().reschedule(round_up(due.get()), expected, here);
  });
}

KNELL_DETAIL_INLINE keyed_request<verdict> ledger_requests::amend(std::string_view key,
                                                                  std::string_view payload) {
  check_payload(payload);
  const auto amend = [payload](entry& found, const transition_context& here) {
    const verdict answer = found.as<deadline_record>().amend(found.stored.payload == payload, here);
    found.stored.has_new_payload = answer == verdict::won;
    if (answer == verdict::won) found.stored.payload = payload;
    return answer;
  };
  return deciding(key, amend, payload.size());
}

KNELL_DETAIL_INLINE keyed_request<std::optional<record>> ledger_requests::find(std::string_view key) {
  return finding(key, show_record);
}

}  // namespace detail

KNELL_DETAIL_INLINE ledger::ledger(store& where, std::string topic, ledger_options options)
    : worker_base(where, {std::string(detail::deadline_record::kind), std::move(topic)}, options.clock,
                  std::move(options.worker), options.grace, std::nullopt) {}

KNELL_DETAIL_INLINE ledger::ledger(store& borrowed, const ledger& origin) : worker_base(borrowed, origin) {}

KNELL_DETAIL_INLINE ledger ledger::in(store& borrowed) const { return {borrowed, *this}; }

KNELL_DETAIL_INLINE verdict ledger::open(std::string_view key, detail::timeout_or_time due,
                                         std::string_view payload) {
  return perform(context(), detail::ledger_requests::open(key, due, payload));
}

KNELL_DETAIL_INLINE std::vector<verdict> ledger::open_many(std::span<const opening> openings) {
  constexpr std::size_t most_openings = 100'000;
  detail::check_size("open_many's list", openings.size(), most_openings, "keys");
  std::vector<std::string_view> keys;
  std::vector<detail::keyed_request<verdict>> requests;
  for (detail::incarnation id = detail::random_incarnation(); const opening& each : openings) {
    keys.emplace_back(each.key);
    requests.push_back(detail::open_deadline(each.key, each.due, each.payload, id));
    ++id.low;
  }
  std::vector<verdict> answers(keys.size(), verdict::unknown);
  const auto open = [&](std::size_t index, detail::entry& found, const detail::request_try& loaded) {
    answers[index] = requests[index].transition(found, loaded.here(), loaded);
  };
  change_many(context(), keys, open,
              {.opens = true, .assumes_new = context().storage.capabilities().inserts_unread});
  for (verdict& answer : answers) answer = context().counters.count(answer);
  return answers;
}

KNELL_DETAIL_INLINE verdict ledger::settle(std::string_view key, std::string_view event_id,
                                           std::optional<detail::saturating_time> happened_at) {
  detail::topic_context& at = context();
  detail::keyed_request<verdict> asked = detail::ledger_requests::settle(key, event_id, happened_at);
  if (!at.storage.in_transaction()) return perform(at, std::move(asked));

  std::optional<detail::row> note;
  const auto settle_and_note = [&](detail::entry& found, const detail::transition_context& here,
                                   const detail::request_try& loaded) {
    note.reset();
    const bool is_new = found.record && !found.as<detail::deadline_record>().has_answered(event_id);
    const verdict answer = asked.transition(found, here, loaded);
    if (!is_new || succeeded(answer) || answer == verdict::unknown) return answer;
    const auto& order = found.as<detail::deadline_record>();
    note = detail::refusal_note{std::string(key), order, order.owed.finished_at.has_value(),
                                detail::round_down(here.now)}
               .to_row(detail::random_incarnation(), found.stored.payload);
    return answer;
  };
  const verdict stored = perform(at, detail::keyed_request<verdict>{{key}, settle_and_note});
  if (note) keep_refusal(at, engine().context, std::move(*note));
  return stored;
}

KNELL_DETAIL_INLINE verdict ledger::cancel(std::string_view key) {
  return perform(context(), detail::ledger_requests::cancel(key));
}

KNELL_DETAIL_INLINE verdict ledger::reschedule(std::string_view key, detail::saturating_time due) {
  return perform(context(), detail::ledger_requests::reschedule(key, due, std::nullopt));
}

KNELL_DETAIL_INLINE verdict ledger::reschedule(std::string_view key, detail::saturating_time due,
                                               detail::saturating_time expected_due) {
  return perform(context(), detail::ledger_requests::reschedule(key, due, expected_due));
}

KNELL_DETAIL_INLINE verdict ledger::amend(std::string_view key, std::string_view payload) {
  return perform(context(), detail::ledger_requests::amend(key, payload));
}

KNELL_DETAIL_INLINE std::size_t ledger::extend_pending(detail::saturating_time until) {
  detail::extension all{detail::round_up(until.get()), now()};
  all.carry_out(context());
  for (const std::string& key : all.missed)
    context().port.errors.report(detail::failure(about(context().place, key) +
                                                 "its deadline passed before extend_pending() reached it"));
  return all.moved;
}

KNELL_DETAIL_INLINE bool ledger::complete(const effect& done) { return complete_effect(context(), done); }

KNELL_DETAIL_INLINE std::optional<record> ledger::find(std::string_view key) {
  return std::move(find_by_keys(context(), {&key, 1}, detail::show_record).front());
}

KNELL_DETAIL_INLINE page<record> ledger::list(knell::state state, std::string_view after, std::size_t limit) {
  return list_by_state(context(), state, after, limit, detail::if_run_out::record, detail::show_record);
}

KNELL_DETAIL_INLINE std::optional<record> ledger::peek(std::string_view key) const {
  return peek_by_key(context(), key, detail::show_record);
}

KNELL_DETAIL_INLINE page<record> ledger::peek(knell::state state, std::string_view after,
                                              std::size_t limit) const {
  return list_by_state(context(), state, after, limit, detail::if_run_out::leave, detail::show_record);
}

KNELL_DETAIL_INLINE void ledger::on(knell::state outcome, std::string name,
                                    detail::any_handler<effect> handler, const effect_options& options) {
  detail::require(outcome != state::pending, "on(pending) is not an outcome; for a reminder, use remind()");
  declare_effect(engine(), {detail::trigger_of(outcome), std::move(name)}, std::move(handler), options);
}

KNELL_DETAIL_INLINE void ledger::on_refused(std::string name, detail::any_handler<effect> handler,
                                            const effect_options& options) {
  declare_effect(engine(), {detail::trigger::refused, std::move(name)}, std::move(handler), options);
}

KNELL_DETAIL_INLINE void ledger::remind(detail::saturating_duration before_due, std::string name,
                                        detail::any_handler<effect> handler, late_reminder if_late,
                                        const effect_options& options) {
  detail::require(before_due.get() > duration::zero(),
                  "a reminder's time before the deadline must be positive");
  declare_effect(engine(),
                 {detail::trigger::reminder, std::move(name), detail::round_up(before_due.get()),
                  if_late == late_reminder::skip},
                 std::move(handler), options);
}

KNELL_DETAIL_INLINE void ledger::last_check(detail::any_handler<record, check_result> ask,
                                            const effect_options& options) {
  detail::require(!ask.empty(), "the last check's function is empty");
  const auto show = [](detail::assignment work) {
    return show_record(std::move(work.key), *work.payload, *work.record, {never, *work.rules});
  };
  const auto answer = [retry = changed(engine().options.retry, options.retry)](const record& /*asked*/,
                                                                               check_result given) {
    return take_in(std::move(detail::access::inside(given)), retry);
  };
  engine().declare({detail::trigger::last_check}, adapt(std::move(ask), show, answer), options);
}

}  // namespace knell::inline KNELL_DETAIL_ABI
