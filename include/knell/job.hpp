// A job that is offered to one contractor at a time, as users see it.
#pragma once

#include <concepts>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/util/access.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/handler.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// The last two are final. So is `accepted`, unless the contractor backs out.
enum class job_state { searching, offered, accepted, exhausted, withdrawn };

enum class offer_event { offered, missed, declined, accepted, exhausted, withdrawn };

struct job {
  std::string key{};
  job_state state = job_state::searching;
  std::string payload{};
  // Who holds the offer, has accepted it, or held it when it was withdrawn. If nobody, it is empty and the
  // two times are `never`.
  std::string contractor{};
  time_point offered_at = never;
  time_point due = never;
  std::vector<std::string> tried{};  // those who declined it, missed it or backed out, in order
  time_point opened_at{};
  std::vector<owed_effect> effects{};  // what is not yet done, and the pick if one is owed
};

struct offer_effect {
  std::string key{};
  std::string contractor{};  // whom the event concerns; empty if nobody
  std::string payload{};
  offer_event event = offer_event::offered;
  time_point due = never;         // of an `offered` event: when the offer ends
  int attempt = 1;                // from 1
  std::string idempotency_key{};  // the same on every attempt, and for no other effect
  std::string topic{};
  std::string name{};
  stop_signal stop{};
};

namespace detail {

struct pick_answer {
  std::optional<std::string> contractor{};
  std::optional<duration> span{};  // the window of that contractor; with none, the pause before the next pick
};

}  // namespace detail

// What a `pick` answers.
class pick_result {
 public:
  // A contractor, who gets the usual window, or std::nullopt for nobody.
  template <std::convertible_to<std::optional<std::string>> Contractor>
  pick_result(Contractor next) : inside_{std::move(next)} {}

  static pick_result offer(std::string who, detail::saturating_duration window) {
    detail::require(window.get() > duration::zero(), "the window must be positive");
    return pick_result(detail::pick_answer{std::move(who), window.get()});
  }

  // Nobody is free now. It costs no attempt and no offer, so give the search a `max_search`.
  static pick_result later(detail::saturating_duration pause) {
    detail::require(detail::is_positive_and_finite(pause.get()), "later's pause must be positive and finite");
    return pick_result(detail::pick_answer{std::nullopt, pause.get()});
  }

  // The job is exhausted.
  static pick_result nobody() { return std::nullopt; }

 private:
  friend detail::access;

  explicit pick_result(detail::pick_answer given) noexcept : inside_(std::move(given)) {}

  detail::pick_answer inside_;
};

[[nodiscard]] inline std::string to_string(job_state value) {
  switch (value) {
    case job_state::searching: return "searching";
    case job_state::offered: return "offered";
    case job_state::accepted: return "accepted";
    case job_state::exhausted: return "exhausted";
    case job_state::withdrawn: return "withdrawn";
  }
  return "invalid";
}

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
