// What a topic's row holds: every effect that its instances have declared, the names that are retired or
// paused, and its settings. Everything here is pure. The fields are part of the stored format.
//
// An instance merges its declaration into the book each time that it reads the book. So it never has to know
// whether an earlier write was committed, or survived a failover. To keep two instances from undoing each
// other's changes for ever, an instance replaces only the entries that are as it first saw them.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/model/topic_rules.hpp>
#include <knell/detail/model/trigger.hpp>
#include <knell/detail/util/checks.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

inline constexpr std::size_t most_effects = 1000;  // that a topic declares; it may have as many retired names

// Formats a span for a message, in its largest whole unit.
inline std::string in_words(duration span) {
  using namespace std::chrono_literals;
  if (span == (duration::max)()) return "never";
  for (const auto& [unit, name] :
       {std::pair<duration, const char*>{24h, " d"}, {1h, " h"}, {1min, " min"}, {1s, " s"}, {1ms, " ms"}}) {
    if (span >= unit && span % unit == 0s) return std::to_string(span / unit) + name;
  }
  return std::to_string(span / 1us) + (span == 0s ? " s" : " us");
}

class rule_book {
 public:
  template <class Value>
  struct entry {
    Value value{};
    std::uint32_t serial = 0;  // that of the book which first had this value

    static void fields(auto& archive, auto& self) { archive(self.value, self.serial); }
    friend bool operator==(const entry&, const entry&) = default;
  };

  struct retirement {
    std::string name;
    bool holds = true;  // false once an operator has undone it

    static void fields(auto& archive, auto& self) { archive(self.name, self.holds); }
    friend bool operator==(const retirement&, const retirement&) = default;
  };

  using setting = entry<std::optional<duration>>;

  std::uint32_t serial = 0;  // how often the book has changed
  std::uint32_t edition = topic_rules().edition;
  std::vector<entry<effect_spec>> effects;  // the retired ones too, so that a retirement can be undone
  std::vector<entry<retirement>> retirements;
  setting grace;
  setting retention;
  setting max_search;
  detail::custody custody = custody::here;
  std::int64_t copy_id = 0;  // drawn at random for each copy, and stored in both its source and its target
  std::vector<std::string> paused;
  std::uint32_t resumes = 0;

  static void fields(auto& archive, auto& self) {
    archive(self.serial, self.edition, self.effects, self.retirements, self.grace, self.retention,
            self.max_search, self.custody, self.copy_id, self.paused, self.resumes);
  }
  friend bool operator==(const rule_book&, const rule_book&) = default;

  [[nodiscard]] topic_rules rules() const {
    topic_rules made{.grace = grace.value.value_or(duration()),
                     .max_search = max_search.value,
                     .edition = edition,
                     .custody = custody,
                     .paused = paused,
                     .resumes = resumes};
    if (retention.value) made.retention = *retention.value;
    for (const auto& each : retirements) {
      if (each.value.holds) made.retired.push_back(each.value.name);
    }
    for (const auto& each : effects) {
      if (!made.is_retired(name_of(each.value.on, each.value.name))) made.effects.push_back(each.value);
    }
    return made;
  }

  // `first_seen` is the serial of the first book that the instance read. Returns a sentence for each value
  // that it has replaced. Throws std::length_error if the topic would be over a limit.
  std::vector<std::string> merge(const declaration& ours, std::uint32_t first_seen) {
    const rule_book before = *this;
    std::vector<std::string> changes;
    for (const effect_spec& each : ours.handled) {
      if (each.on == trigger::pick) continue;
      auto& known =
          find_or_add(effects, each, [&](const effect_spec& one) { return one.is(each.on, each.name); });
      const effect_spec old = known.value;
      if (replace(known, each, first_seen))
        changes.push_back("the reminder " + in_quotes(each.name) + " was " + timing_of(old) +
                          ", and is now " + timing_of(each));
    }
    for (const std::string& name : ours.retired) replace(retirement_of(name), {name}, first_seen);

    const auto set = [&](const char* name, setting& known, const std::optional<duration>& wanted) {
      const std::optional<duration> old = known.value;
      if (wanted && replace(known, wanted, first_seen) && old)
        changes.push_back(std::string(name) + " was " + in_words(*old) + ", and is now " + in_words(*wanted));
    };
    set("grace", grace, ours.grace);
    set("retention", retention, ours.retention);
    set("max_search", max_search, ours.max_search);
    conclude(before);
    return changes;
  }

  // An operator's change, which overrides every instance that is running.
  void set_retired(const std::string& name, bool holds) {
    const rule_book before = *this;
    replace(retirement_of(name), {name, holds}, serial);
    conclude(before);
  }

  void set_paused(const std::string& name, bool holds) {
    if (std::ranges::count(paused, name) == (holds ? 1 : 0)) return;
    holds ? paused.push_back(name) : void(std::erase(paused, name));
    resumes += holds ? 0 : 1;
    ++serial;
  }

 private:
  static std::string timing_of(const effect_spec& reminder) {
    return in_words(reminder.lead) + " ahead" + (reminder.is_skipped_if_late ? " and skipped if late" : "");
  }

  // What decides when a waiting record wakes.
  static auto schedule_of(topic_rules rules) {
    std::erase_if(rules.effects, [](const effect_spec& each) { return each.on != trigger::reminder; });
    return std::pair(std::move(rules.effects), std::pair(rules.grace, rules.max_search));
  }

  template <class Value>
  entry<Value>& find_or_add(std::vector<entry<Value>>& all, const Value& fresh, const auto& is_it) const {
    const auto found = std::ranges::find_if(all, is_it, &entry<Value>::value);
    return found != all.end() ? *found : all.emplace_back(entry<Value>{fresh, serial + 1});
  }

  entry<retirement>& retirement_of(const std::string& name) {
    return find_or_add(retirements, {name}, [&](const retirement& each) { return each.name == name; });
  }

  template <class Value>
  bool replace(entry<Value>& known, const Value& wanted, std::uint32_t first_seen) const {
    if (known.value == wanted || known.serial > first_seen) return false;
    known = {wanted, serial + 1};
    return true;
  }

  void conclude(const rule_book& before) {
    if (*this == before) return;
    topic_rules now = rules();
    check_size("the topic", now.effects.size(), most_effects, "effects");
    check_size("the topic", now.retired.size(), most_effects, "retired names");
    ++serial;
    if (schedule_of(std::move(now)) != schedule_of(before.rules())) ++edition;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
