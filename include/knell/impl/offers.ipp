// The bodies of the members of knell::offers. They turn its requests into transitions of an offer_record, and
// its handlers into task handlers for the worker.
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

#include <knell/detail/base/access.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/model/offer_record.hpp>
#include <knell/detail/records/topic/reads.hpp>
#include <knell/detail/records/topic/requests.hpp>
#include <knell/detail/records/topic/timeline.hpp>
#include <knell/detail/records/types/limits.hpp>
#include <knell/detail/records/worker/handlers.hpp>
#include <knell/impl/worker.ipp>
#include <knell/offers.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail {

inline job show_job(std::string key, std::string payload, any_record stored, const transition_context& here) {
  stored = foreseen(std::move(stored), here);
  auto& found = stored.as<offer_record>();
  std::vector<history_entry> past = show_history(found);
  job shown{std::move(key), found.state, std::move(payload), std::move(found.contractor), found.offered_at,
            found.due,      {},          found.opened_at,    show_tasks(found.owed),      std::move(past)};
  for (ended_offer& each : found.tried) {
    if (each.how != ending::forgiven) shown.tried.push_back(std::move(each.contractor));
  }
  return shown;
}

inline keyed_request<verdict> answer_offer(std::string_view key, std::string_view contractor,
                                           verdict (offer_record::*answer)(std::string_view,
                                                                           const transition_context&)) {
  check_text("the contractor", contractor);
  return deciding(key, [contractor, answer](entry& stored, const transition_context& here) {
    return (stored.as<offer_record>().*answer)(contractor, here);
  });
}

KNELL_DETAIL_INLINE keyed_request<verdict> offer_requests::open(std::string_view key,
                                                                std::string_view payload) {
  const auto make = [](incarnation id, const transition_context& here, const topic_id& /*place*/) {
    return offer_record::open(id, here);
  };
  return opening_of(key, payload, random_incarnation(), make);
}

KNELL_DETAIL_INLINE keyed_request<verdict> offer_requests::accept(std::string_view key,
                                                                  std::string_view contractor) {
  return answer_offer(key, contractor, &offer_record::accept);
}

KNELL_DETAIL_INLINE keyed_request<verdict> offer_requests::decline(std::string_view key,
                                                                   std::string_view contractor) {
  return answer_offer(key, contractor, &offer_record::decline);
}

KNELL_DETAIL_INLINE keyed_request<verdict> offer_requests::release(std::string_view key,
                                                                   std::string_view contractor) {
  return answer_offer(key, contractor, &offer_record::release);
}

KNELL_DETAIL_INLINE keyed_request<verdict> offer_requests::withdraw(std::string_view key) {
  return deciding(key, [](entry& stored, const transition_context& here) {
    return stored.as<offer_record>().withdraw(here);
  });
}

KNELL_DETAIL_INLINE keyed_request<std::optional<job>> offer_requests::find(std::string_view key) {
  return finding(key, show_job);
}

// Throws if the answer names somebody who may not be offered the job.
inline amendment take_in(pick_answer given, const job& asked, duration window) {
  if (given.contractor) {
    check_text("the contractor", *given.contractor);
    if (std::ranges::count(asked.tried, *given.contractor) > 0) {
      fail<std::logic_error>("it named " + in_quotes(*given.contractor) + ", who was already tried");
    }
  }
  return [answer = std::move(given), window](any_record& stored, const transition_context& here) {
    auto& found = stored.as<offer_record>();
    found.lapse(here);
    if (found.is_final()) return;
    if (here.rules.holds_back(trigger::pick, {})) {
      found.pick_at(here.now);
    } else if (answer.contractor) {
      found.offer(*answer.contractor, answer.span.value_or(window), here);
    } else if (answer.span) {
      found.pick_at(stored_after(here.now, *answer.span));
    } else {
      found.find_nobody(here);
    }
  };
}

// Wraps `pick` so that it is not called for a job that has had all its offers, or whose offers reach nobody.
inline task_handler within_limits(task_handler pick, std::size_t most_offers, int most_unannounced) {
  const auto at_limit = [=](const assignment& work) -> amendment {
    const auto& asked = work.record->as<offer_record>();
    const bool is_exhausted = asked.announced_offers() >= most_offers;
    if (!is_exhausted && asked.unannounced_in_a_row < most_unannounced) return nullptr;
    return [is_exhausted](any_record& stored, const transition_context& here) {
      auto& found = stored.as<offer_record>();
      is_exhausted ? found.exhaust(here) : found.park(here);
    };
  };
  if (pick.blocking) {
    return {.blocking = [at_limit, ask = std::move(pick.blocking)](assignment work) {
      if (amendment answer = at_limit(work)) return answer;
      return ask(std::move(work));
    }};
  }
  return {.asynchronous = [at_limit, ask = std::move(pick.asynchronous)](
                              assignment work, std::shared_ptr<result_receiver> to) {
    amendment answer = at_limit(work);
    answer ? to->succeed(std::move(answer)) : ask(std::move(work), std::move(to));
  }};
}

}  // namespace detail

KNELL_DETAIL_INLINE offers::offers(store& where, std::string topic,
                                   detail::any_handler<job, pick_result> pick, offer_options options)
    : worker_base(where, {std::string(detail::offer_record::kind), std::move(topic)}, options.clock,
                  std::move(options.worker), std::nullopt, options.max_search) {
  detail::require(options.window.get() > duration::zero(), "the window must be positive");
  detail::require(options.max_offers >= 1 && options.max_offers <= 1000, "max_offers must be from 1 to 1000");
  if (pick.empty()) return;
  const auto show = [](detail::assignment work) {
    return show_job(std::move(work.key), *work.payload, *work.record, {never, *work.rules});
  };
  const auto answer = [window = options.window.get()](const job& asked, pick_result given) {
    return take_in(std::move(detail::access::inside(given)), asked, window);
  };
  engine().declare({detail::trigger::pick}, within_limits(adapt(std::move(pick), show, answer),
                                                          static_cast<std::size_t>(options.max_offers),
                                                          engine().options.retry.max_attempts));
}

KNELL_DETAIL_INLINE offers::offers(store& borrowed, const offers& origin) : worker_base(borrowed, origin) {}

KNELL_DETAIL_INLINE offers offers::in(store& borrowed) const { return {borrowed, *this}; }

KNELL_DETAIL_INLINE verdict offers::open(std::string_view key, std::string_view payload) {
  return perform(context(), detail::offer_requests::open(key, payload));
}

KNELL_DETAIL_INLINE verdict offers::accept(std::string_view key, std::string_view contractor) {
  return perform(context(), detail::offer_requests::accept(key, contractor));
}

KNELL_DETAIL_INLINE verdict offers::decline(std::string_view key, std::string_view contractor) {
  return perform(context(), detail::offer_requests::decline(key, contractor));
}

KNELL_DETAIL_INLINE verdict offers::release(std::string_view key, std::string_view contractor) {
  return perform(context(), detail::offer_requests::release(key, contractor));
}

KNELL_DETAIL_INLINE verdict offers::withdraw(std::string_view key) {
  return perform(context(), detail::offer_requests::withdraw(key));
}

KNELL_DETAIL_INLINE bool offers::complete(const offer_effect& done) {
  return complete_effect(context(), done);
}

KNELL_DETAIL_INLINE std::optional<job> offers::find(std::string_view key) {
  return std::move(find_by_keys(context(), {&key, 1}, detail::show_job).front());
}

KNELL_DETAIL_INLINE page<job> offers::list(job_state state, std::string_view after, std::size_t limit) {
  return list_by_state(context(), state, after, limit, detail::if_run_out::record, detail::show_job);
}

KNELL_DETAIL_INLINE std::optional<job> offers::peek(std::string_view key) const {
  return peek_by_key(context(), key, detail::show_job);
}

KNELL_DETAIL_INLINE page<job> offers::peek(job_state state, std::string_view after, std::size_t limit) const {
  return list_by_state(context(), state, after, limit, detail::if_run_out::leave, detail::show_job);
}

KNELL_DETAIL_INLINE void offers::on(offer_event event, std::string name,
                                    detail::any_handler<offer_effect> handler,
                                    const effect_options& options) {
  detail::require(event >= offer_event::offered && event <= offer_event::withdrawn, "there is no such event");
  const auto show = [topic = context().place.topic, event](detail::assignment work) -> offer_effect {
    const auto& found = work.record->as<detail::offer_record>();
    return {std::move(work.key),
            found.contractor_of(work.id),
            *work.payload,
            event,
            event == offer_event::offered ? found.due : time_point(never),
            work.attempt,
            idempotency_key_of(work),
            topic,
            work.id.name,
            std::move(work.stop)};
  };
  engine().declare({detail::trigger_of(event), std::move(name)}, adapt(std::move(handler), show), options);
}

}  // namespace knell::inline KNELL_DETAIL_ABI
