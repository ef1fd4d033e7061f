// The bodies of offers' members: its requests as transitions of an offer_record, and its handlers as tasks.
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

#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/model/offer_record.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/worker/adapt_handler.hpp>
#include <knell/detail/worker/administration.hpp>
#include <knell/detail/worker/entropy.hpp>
#include <knell/detail/worker/handlers.hpp>
#include <knell/detail/worker/requests.hpp>
#include <knell/detail/worker/worker_base.ipp>
#include <knell/offers.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail {

inline job show_job(std::string key, std::string payload, any_record stored) {
  auto& found = stored.as<offer_record>();
  job shown{std::move(key), found.state, std::move(payload), std::move(found.contractor), found.offered_at,
            found.due,      {},          found.opened_at};
  for (ended_offer& each : found.tried) shown.tried.push_back(std::move(each.contractor));
  return shown;
}

inline verdict answer_offer(worker_context& at, std::string_view key, std::string_view contractor,
                            verdict (offer_record::*answer)(std::string_view, const transition_context&)) {
  check_text("the contractor", contractor);
  return apply_request(at, key, [&](any_record& stored, const transition_context& here) {
    return (stored.as<offer_record>().*answer)(contractor, here);
  });
}

// Throws if `next` may not be offered the job.
inline amendment take_in(std::optional<std::string> next, const job& asked, duration window) {
  if (next) {
    check_text("the contractor", *next);
    if (std::ranges::count(asked.tried, *next) > 0) {
      fail<std::logic_error>("it named " + in_quotes(*next) + ", who was already tried");
    }
  }
  return [to = std::move(next), window](any_record& stored, const transition_context& here) {
    auto& found = stored.as<offer_record>();
    to ? found.offer(*to, window, here) : found.exhaust(here);
  };
}

// Once a job has had `most` offers, the answer is nobody and `pick` is not asked.
inline any_handler<job, std::optional<std::string>> up_to(std::size_t most,
                                                          any_handler<job, std::optional<std::string>> pick) {
  if (pick.blocking) {
    return [most, ask = std::move(pick.blocking)](const job& asked) {
      return asked.tried.size() < most ? ask(asked) : std::nullopt;
    };
  }
  return [most, ask = std::move(pick.asynchronous)](
             const job& asked, const basic_completion<std::optional<std::string>>& done) {
    asked.tried.size() < most ? ask(asked, done) : done(std::nullopt);
  };
}

}  // namespace detail

KNELL_DETAIL_INLINE offers::offers(store& where, std::string topic,
                                   detail::any_handler<job, std::optional<std::string>> pick,
                                   offer_options options)
    : worker_base(std::make_shared<detail::worker>(
          where, detail::topic_id{std::string(detail::offer_record::kind), std::move(topic)}, options.clock,
          std::move(options.worker))) {
  const duration window = options.window.get();
  detail::require(window > duration::zero(), "the window must be positive");
  detail::require(options.max_offers >= 1 && options.max_offers <= 1000, "max_offers must be from 1 to 1000");
  if (pick.empty()) return;
  const auto show = [](detail::assignment work) {
    return show_job(std::move(work.key), *work.payload, std::move(work.record));
  };
  const auto answer = [window](const job& asked, std::optional<std::string> next) {
    return detail::take_in(std::move(next), asked, window);
  };
  engine().context.declared.declare(
      {detail::trigger::pick, {}},
      adapt(up_to(static_cast<std::size_t>(options.max_offers), std::move(pick)), show, answer));
}

KNELL_DETAIL_INLINE verdict offers::open(std::string_view key, std::string_view payload) {
  const auto make = [](std::size_t /*index*/, detail::incarnation id,
                       const detail::transition_context& here) {
    return detail::offer_record::open(id, here);
  };
  return apply_opens(engine().context, {&key, 1}, {&payload, 1}, detail::new_incarnation(), make).front();
}

KNELL_DETAIL_INLINE verdict offers::accept(std::string_view key, std::string_view contractor) {
  return answer_offer(engine().context, key, contractor, &detail::offer_record::accept);
}

KNELL_DETAIL_INLINE verdict offers::decline(std::string_view key, std::string_view contractor) {
  return answer_offer(engine().context, key, contractor, &detail::offer_record::decline);
}

KNELL_DETAIL_INLINE verdict offers::withdraw(std::string_view key) {
  return apply_request(engine().context, key,
                       [](detail::any_record& stored, const detail::transition_context& here) {
                         return stored.as<detail::offer_record>().withdraw(here);
                       });
}

KNELL_DETAIL_INLINE std::optional<job> offers::find(std::string_view key) {
  return find_by_key(engine().context, key, detail::show_job);
}

KNELL_DETAIL_INLINE page<job> offers::list(job_state state, std::string_view after, std::size_t limit) {
  return list_by_state(engine().context, to_string(state), after, limit, detail::show_job);
}

KNELL_DETAIL_INLINE void offers::on(offer_event event, std::string name,
                                    detail::any_handler<offer_effect> handler) {
  detail::require(event >= offer_event::offered && event <= offer_event::withdrawn, "there is no such event");
  detail::worker_context& at = engine().context;
  const auto show = [topic = at.place.topic, event](detail::assignment work) -> offer_effect {
    const auto& found = work.record.as<detail::offer_record>();
    return {std::move(work.key),
            found.contractor_of(work.id),
            *work.payload,
            event,
            event == offer_event::offered ? found.due : time_point(never),
            work.attempt,
            found.owed.idempotency_key(work.id),
            topic,
            work.id.name,
            std::move(work.stop)};
  };
  at.declared.declare({detail::trigger_of(event), std::move(name)}, adapt(std::move(handler), show));
}

}  // namespace knell::inline KNELL_DETAIL_ABI
