// Jobs that are offered to one contractor at a time, each for a window, until one accepts.
//
// Threads: declare handlers first, from one thread. After that every member is thread-safe, if the store is.
// `pick` and the handlers run only inside poll(), under no lock, and may call anything on the offers.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/model/offer_record.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/worker/administration.hpp>
#include <knell/detail/worker/entropy.hpp>
#include <knell/detail/worker/handlers.hpp>
#include <knell/detail/worker/requests.hpp>
#include <knell/detail/worker/worker.hpp>
#include <knell/job.hpp>
#include <knell/state.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline v1 {

// The window and the cap that count are those of the instance that makes the offer.
struct offer_options {
  std::optional<any_clock> clock{};  // default: the store's own
  detail::saturating_duration window = std::chrono::minutes(15);
  int max_offers = 5;  // 1 to 1,000
  worker_options worker{};
};

// A bad argument throws std::invalid_argument or std::length_error, and a failing store throws store_error.
// poll(), parked(), stats() and the other members that it shares with a ledger are in
// detail/worker/worker.hpp.
class offers : public detail::worker<detail::offer_record> {
 public:
  // `pick` names the next contractor, or nobody. It may be called more than once for one turn. If it throws
  // or names one of `job.tried`, it is retried and parked like an effect. An instance that makes no offers
  // may leave it empty.
  offers(store& where, std::string topic, std::function<std::optional<std::string>(const job&)> pick,
         offer_options options = {})
      : worker(where, std::move(topic), options.clock, std::move(options.worker)),
        pick_(std::move(pick)),
        window_(options.window.get()),
        max_offers_(static_cast<std::size_t>(options.max_offers)) {
    detail::require(window_ > duration::zero(), "the window must be positive");
    detail::require(options.max_offers >= 1 && options.max_offers <= 1000,
                    "max_offers must be from 1 to 1000");
    if (!pick_) return;
    context().declared.declare({trigger::pick, {}}, [this](const assignment& work) { return choose(work); });
  }

  // The next poll() makes the first offer. On an existing key it changes nothing, and is `duplicate` with the
  // same payload, else `conflict`.
  verdict open(std::string_view key, std::string_view payload = {}) {
    const auto make = [](std::size_t /*index*/, detail::incarnation id, const transition_context& here) {
      return offer_record::open(id, here);
    };
    return apply_opens(context(), {&key, 1}, {&payload, 1}, detail::new_incarnation(), make).front();
  }

  // Both win for the contractor who holds the offer, before it is due. One who missed it is `late` for good.
  verdict accept(std::string_view key, std::string_view contractor) {
    return answer_offer(key, contractor, &offer_record::accept);
  }

  verdict decline(std::string_view key, std::string_view contractor) {
    return answer_offer(key, contractor, &offer_record::decline);
  }

  verdict withdraw(std::string_view key) {
    return apply_request(context(), key, [](offer_record& found, const transition_context& here) {
      return found.withdraw(here);
    });
  }

  [[nodiscard]] std::optional<job> find(std::string_view key) { return find_by_key(context(), key, show); }

  [[nodiscard]] page<job> list(job_state state, std::string_view after = {}, std::size_t limit = 100) {
    return list_by_state(context(), state, after, limit, show);
  }

  // As ledger::on. An `offered` effect runs only while its offer stands.
  void on(offer_event event, std::string name, std::function<void(const offer_effect&)> handler) {
    detail::require(event >= offer_event::offered && event <= offer_event::withdrawn,
                    "there is no such event");
    detail::require(handler != nullptr, "an effect's handler is empty");
    const auto call = [this, event, run = std::move(handler)](assignment work) {
      const offer_record& found = work.record;
      run({std::move(work.key), found.contractor_of(work.id), std::move(work.payload), event,
           event == offer_event::offered ? found.due : time_point(never), work.attempt,
           found.owed.idempotency_key(work.id), context().place.topic, work.id.name});
      return amendment();
    };
    context().declared.declare({detail::trigger_of(event), std::move(name)}, call);
  }

 private:
  using offer_record = detail::offer_record;
  using transition_context = detail::transition_context;
  using trigger = detail::trigger;
  using assignment = detail::assignment<offer_record>;
  using amendment = detail::amendment<offer_record>;

  static job show(std::string key, std::string payload, offer_record found) {
    job shown{std::move(key), found.state, std::move(payload), std::move(found.contractor), found.offered_at,
              found.due,      {},          found.opened_at};
    for (detail::ended_offer& each : found.tried) shown.tried.push_back(std::move(each.contractor));
    return shown;
  }

  verdict answer_offer(std::string_view key, std::string_view contractor,
                       verdict (offer_record::*answer)(std::string_view, const transition_context&)) {
    detail::check_text("the contractor", contractor);
    return apply_request(context(), key, [&](offer_record& found, const transition_context& here) {
      return (found.*answer)(contractor, here);
    });
  }

  amendment choose(const assignment& work) const {
    std::optional<std::string> next;
    if (work.record.tried.size() < max_offers_) next = pick_(show(work.key, work.payload, work.record));
    if (!next) return &offer_record::exhaust;

    detail::check_text("the contractor", *next);
    if (work.record.offer_to(*next) != nullptr) {
      detail::fail<std::logic_error>("it named " + detail::in_quotes(*next) + ", who was already tried");
    }
    return [to = std::move(*next), window = window_](offer_record& found, const transition_context& here) {
      found.offer(to, window, here);
    };
  }

  std::function<std::optional<std::string>(const job&)> pick_;
  duration window_;
  std::size_t max_offers_;
};

}  // namespace knell::inline v1
