// The public types of knell::offers: a job that is offered to one contractor at a time, the argument of its
// handlers, and the result of picking a contractor.
#pragma once

#include <concepts>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/checks.hpp>
#include <knell/detail/records/types/job_state.hpp>
#include <knell/handler.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

enum class offer_event { offered, missed, declined, accepted, exhausted, withdrawn };

struct job {
  std::string key{};
  job_state state = job_state::searching;
  std::string payload{};
  // The contractor who holds the offer, has accepted it, or held it when the job was withdrawn. If there is
  // none, this is empty, and `offered_at` and `due` are `never`.
  std::string contractor{};
  time_point offered_at = never;
  time_point due = never;
  std::vector<std::string> tried{};  // the contractors who declined, missed the offer or backed out, in order
  time_point opened_at{};
  std::vector<owed_effect> effects{};    // the effects not yet done, and the pick if one is owed
  std::vector<history_entry> history{};  // oldest first
};

struct offer_effect {
  std::string key{};
  std::string contractor{};  // whom the event concerns; empty if nobody
  std::string payload{};
  offer_event event = offer_event::offered;
  time_point due = never;         // for an `offered` event, when the offer ends
  int attempt = 1;                // counted from 1
  std::string idempotency_key{};  // the same on every attempt, and unique to this effect
  std::string topic{};
  std::string name{};
  stop_signal stop{};
};

namespace detail {

struct pick_answer {
  std::optional<std::string> contractor{};
  // With a contractor, this is the window of the offer. Without one, it is the pause before the next pick.
  std::optional<duration> span{};
};

}  // namespace detail

// The result of `pick`, the function that chooses which contractor is offered the job next.
class pick_result {
 public:
  // Offers the job to `next` for the window in offer_options. std::nullopt is the same as nobody().
  template <std::convertible_to<std::optional<std::string>> Contractor>
  pick_result(Contractor next) : inside_{std::move(next)} {}

  // Offers the job to `who` for `window`, which must be positive.
  static pick_result offer(std::string who, detail::saturating_duration window) {
    detail::require(window.get() > duration::zero(), "the window must be positive");
    return pick_result(detail::pick_answer{std::move(who), window.get()});
  }

  // Nobody is free now, so `pick` is called again after `pause`. This uses up neither an attempt nor an
  // offer, so set `max_search` to bound the search.
  static pick_result later(detail::saturating_duration pause) {
    detail::require(detail::is_positive_and_finite(pause.get()), "later's pause must be positive and finite");
    return pick_result(detail::pick_answer{std::nullopt, pause.get()});
  }

  // Nobody is left to ask, so the job becomes exhausted.
  static pick_result nobody() { return std::nullopt; }

 private:
  friend detail::access;

  explicit pick_result(detail::pick_answer given) noexcept : inside_(std::move(given)) {}

  detail::pick_answer inside_;
};

[[nodiscard]] inline std::string to_string(offer_event value) {
  switch (value) {
    case offer_event::offered: return "offered";
    case offer_event::missed: return "missed";
    case offer_event::declined: return "declined";
    case offer_event::accepted: return "accepted";
    case offer_event::exhausted: return "exhausted";
    case offer_event::withdrawn: return "withdrawn";
  }
  return "invalid";
}

inline std::ostream& operator<<(std::ostream& out, job_state value) { return out << to_string(value); }
inline std::ostream& operator<<(std::ostream& out, offer_event value) { return out << to_string(value); }

}  // namespace knell::inline KNELL_DETAIL_ABI
