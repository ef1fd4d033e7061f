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

}  // namespace detail

KNELL_DETAIL_INLINE offers::offers(store& where, std::string topic,
                                   std::function<std::optional<std::string>(const job&)> pick,
                                   offer_options options)
    : worker_base(std::make_shared<detail::worker>(
          where, detail::topic_id{std::string(detail::offer_record::kind), std::move(topic)}, options.clock,
          std::move(options.worker))) {
  const duration window = options.window.get();
  detail::require(window > duration::zero(), "the window must be positive");
  detail::require(options.max_offers >= 1 && options.max_offers <= 1000, "max_offers must be from 1 to 1000");
  if (!pick) return;
  const auto most = static_cast<std::size_t>(options.max_offers);
  engine().context.declared.declare(
      {detail::trigger::pick, {}}, [ask = std::move(pick), window, most](detail::assignment work) {
        const job asked = show_job(std::move(work.key), std::move(work.payload), std::move(work.record));
        return detail::take_in(asked.tried.size() < most ? ask(asked) : std::nullopt, asked, window);
      });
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
                                    std::function<void(const offer_effect&)> handler) {
  detail::require(event >= offer_event::offered && event <= offer_event::withdrawn, "there is no such event");
  detail::require(handler != nullptr, "an effect's handler is empty");
  detail::worker_context& at = engine().context;
  const auto call = [topic = at.place.topic, event, run = std::move(handler)](detail::assignment work) {
    const auto& found = work.record.as<detail::offer_record>();
    run({std::move(work.key), found.contractor_of(work.id), std::move(work.payload), event,
         event == offer_event::offered ? found.due : time_point(never), work.attempt,
         found.owed.idempotency_key(work.id), topic, work.id.name});
    return detail::amendment();
  };
  at.declared.declare({detail::trigger_of(event), std::move(name)}, call);
}

}  // namespace knell::inline KNELL_DETAIL_ABI
