// The rules that apply to every record of a topic, and what one instance declares. Everything here is pure.
// rule_book.hpp says how declarations become rules.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/types/microseconds.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// What causes a handler to run, and an effect as it is declared. The order of the enumerators and the fields
// are part of the stored format.
//
// What causes a handler to run. `last_check` and `pick` are called questions, because their handlers return
// an answer that changes the record. The rest trigger effects.
enum class trigger {
  settled,
  cancelled,
  expired,
  refused,
  reminder,
  last_check,
  offered,
  missed,
  declined,
  accepted,
  exhausted,
  withdrawn,
  pick,
};
constexpr trigger last_of(trigger /*any*/) noexcept { return trigger::pick; }

constexpr std::string_view name_of(trigger on) noexcept {
  constexpr auto names = std::to_array<std::string_view>(
      {"settled", "cancelled", "expired", "refused", "reminder", "last_check", "offered", "missed",
       "declined", "accepted", "exhausted", "withdrawn", "pick"});
  return names[static_cast<std::size_t>(on)];
}

constexpr bool is_question(trigger on) noexcept { return on == trigger::last_check || on == trigger::pick; }

// Whether a task is pointless once its record has changed state, and so is dropped at that point.
constexpr bool is_perishable(trigger on) noexcept {
  return on == trigger::reminder || on == trigger::offered;
}

// Whether somebody has just asked for the event, or waits to hear of it. Its effects are then due at once,
// whatever the clock says. The other events are caused by the clock, and may come in thousands.
constexpr bool is_prompt(trigger on) noexcept {
  return on != trigger::expired && on != trigger::missed && on != trigger::exhausted;
}

// Returns the name that users see, retire and select by: the effect's name, or "last_check" or "pick".
inline std::string_view name_of(trigger on, const std::string& name) noexcept {
  return is_question(on) ? name_of(on) : name;
}

inline std::string describe(trigger on, const std::string& name) {
  if (is_question(on)) return on == trigger::pick ? "pick" : "the last check";
  if (name.empty()) return "a refund";
  return std::string("the ").append(name_of(on)).append(" effect ").append(in_quotes(name));
}

// An effect, a reminder or a question. A trigger and a name identify it.
struct effect_spec {
  trigger on{};
  std::string name{};  // empty for a question
  duration lead{};     // for a reminder, how long before the deadline it runs
  bool is_skipped_if_late = false;
  std::string first_name{};  // if it has been renamed; its idempotency keys follow from this name

  [[nodiscard]] const std::string& name_in_keys() const noexcept {
    return first_name.empty() ? name : first_name;
  }

  [[nodiscard]] bool is(trigger same, const std::string& called) const {
    return on == same && name == called;
  }

  static void fields(auto& archive, auto& self) {
    archive(self.on, self.name, self.lead, self.is_skipped_if_late);
    if (archive.format >= 3) archive(self.first_name);
  }
  friend bool operator==(const effect_spec&, const effect_spec&) = default;
};

// The limits of one name. The fields are part of the stored format.
struct effect_limit {
  std::string name;
  std::uint32_t concurrency = 0;  // 0 for none; it is only shown, since each instance has its own
  std::uint32_t starts = 0;       // 0 for no rate
  duration per{};

  static void fields(auto& archive, auto& self) {
    archive(self.name, self.concurrency, self.starts, self.per);
  }
  friend bool operator==(const effect_limit&, const effect_limit&) = default;
};

// The last time for which a handler has had its name held back. The fields are part of the stored format.
struct throttling {
  std::string name{};
  time_point since{};
  time_point until{};

  static void fields(auto& archive, auto& self) { archive(self.name, self.since, self.until); }
  friend bool operator==(const throttling&, const throttling&) = default;
};

// Which store has the topic while it is copied. The order is part of the stored format.
enum class custody {
  here,
  leaving,   // requests are taken, but workers only finish what they have begun
  moved,     // it can only be read
  arriving,  // it is a copy that has not been verified, and cannot even be read
};
constexpr custody last_of(custody /*any*/) noexcept { return custody::arriving; }

struct renaming {
  std::string from;
  std::string to;

  friend bool operator==(const renaming&, const renaming&) = default;
};

// The last time for which a copy turned the topic's requests away. The fields are part of the stored format.
struct outage {
  time_point began = never;
  time_point ended = never;  // the first use of the topic since

  // A deadline that passed during the outage is given as long again, counted from its end.
  [[nodiscard]] time_point excuse(time_point expiry) const noexcept {
    if (expiry < began || expiry > ended) return expiry;
    return ended == never ? ended : round_up(saturating_add(ended, time_until(ended, began)));
  }

  static void fields(auto& archive, auto& self) { archive(self.began, self.ended); }
  friend bool operator==(const outage&, const outage&) = default;
};

struct topic_rules {
  std::vector<effect_spec> effects{};  // without the retired ones; a last check is among them
  std::vector<std::string> retired{};
  duration grace{};
  duration retention = std::chrono::days(30);
  std::optional<duration> max_search{};
  // This rises whenever a change may give a waiting record an earlier wake-up, as a new reminder does.
  // Edition 0 stands for the rules of format 1, which were each record's own.
  std::uint32_t edition = 1;
  detail::custody custody = custody::here;
  std::vector<std::string> paused{};
  std::uint32_t resumes = 0;        // how often something may have stopped being paused
  std::vector<renaming> renamed{};  // each to its latest name
  detail::outage outage{};
  // A name stays here once it has had a limit or been throttled, so that nothing is left behind in its queue.
  std::vector<effect_limit> limits{};
  std::vector<throttling> throttled{};

  [[nodiscard]] bool has_queue(std::string_view name) const {
    return std::ranges::count(limits, name, &effect_limit::name) > 0;
  }

  [[nodiscard]] const throttling* throttling_of(std::string_view name) const {
    const auto found = std::ranges::find(throttled, name, &throttling::name);
    return found == throttled.end() ? nullptr : &*found;
  }

  [[nodiscard]] bool is_fenced() const noexcept {
    return custody == custody::moved || custody == custody::arriving;
  }
  [[nodiscard]] bool has(trigger on) const { return std::ranges::count(effects, on, &effect_spec::on) > 0; }
  [[nodiscard]] bool is_retired(std::string_view name) const { return std::ranges::count(retired, name) > 0; }
  [[nodiscard]] bool is_paused(std::string_view name) const { return std::ranges::count(paused, name) > 0; }

  // Whether a record that was opened with this time may have been closed and erased since.
  [[nodiscard]] bool may_have_erased(time_point due, time_point now) const noexcept {
    return retention != (duration::max)() && saturating_add(due, retention) <= now;
  }

  // Whether a task must wait for a resume. No offer is made that could not be announced.
  [[nodiscard]] bool holds_back(trigger on, const std::string& name) const {
    const auto is_silenced = [this](const effect_spec& each) {
      return each.on == trigger::offered && is_paused(each.name);
    };
    return !paused.empty() && (is_paused(name_of(on, name)) ||
                               (on == trigger::pick && std::ranges::any_of(effects, is_silenced)));
  }

  [[nodiscard]] const std::string& latest_name(const std::string& name) const {
    const auto found = std::ranges::find(renamed, name, &renaming::from);
    return found == renamed.end() ? name : found->to;  // NOLINT(bugprone-return-const-ref-from-parameter)
  }
};

// Everything that a transition may depend on besides the record and the request.
struct transition_context {
  time_point now;
  const topic_rules& rules;
};

struct declaration {
  std::vector<effect_spec> handled{};  // what the instance has a handler for
  std::vector<std::string> retired{};
  std::optional<duration> grace{};
  std::optional<duration> retention{};
  std::optional<duration> max_search{};
  std::vector<renaming> renamed{};
  std::vector<effect_limit> limits{};

  [[nodiscard]] effect_limit limit_of(std::string_view name) const {
    const auto found = std::ranges::find(limits, name, &effect_limit::name);
    return found == limits.end() ? effect_limit{std::string(name)} : *found;
  }

  [[nodiscard]] bool has(trigger on) const { return std::ranges::count(handled, on, &effect_spec::on) > 0; }

  [[nodiscard]] bool handles(trigger on, const std::string& name) const {
    return std::ranges::any_of(handled, [&](const effect_spec& each) { return each.is(on, name); });
  }

  // An instance with no handler leaves outcomes alone, because the topic's workers may not have started yet.
  [[nodiscard]] bool takes_up_outcomes() const noexcept { return !handled.empty(); }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
