// What a topic's row holds: every effect that its instances have declared, the names that are retired or
// paused, their limits, and its settings. Everything here is pure. The fields are part of the stored format.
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
#include <knell/detail/base/checks.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/model/topic_rules.hpp>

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

inline std::string rate_in_words(const effect_limit& limit) {
  return limit.starts == 0 ? "unlimited" : std::to_string(limit.starts) + " in " + in_words(limit.per);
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
    bool holds = true;        // false once it has been undone
    std::string successor{};  // the new name, if it was renamed

    static void fields(auto& archive, auto& self) {
      archive(self.name, self.holds);
      if (archive.format >= 3) archive(self.successor);
    }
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
  std::int64_t origin = 0;  // drawn at random for a new topic, so that one which is made again is noticed
  detail::outage outage;
  std::vector<entry<effect_limit>> limits;
  std::vector<throttling> throttled;

  static void fields(auto& archive, auto& self) {
    archive(self.serial, self.edition, self.effects, self.retirements, self.grace, self.retention,
            self.max_search, self.custody, self.copy_id, self.paused, self.resumes);
    if (archive.format >= 3) archive(self.origin, self.outage, self.limits, self.throttled);
  }
  friend bool operator==(const rule_book&, const rule_book&) = default;

  [[nodiscard]] topic_rules rules() const {
    topic_rules made{.grace = grace.value.value_or(duration()),
                     .max_search = max_search.value,
                     .edition = edition,
                     .custody = custody,
                     .paused = paused,
                     .resumes = resumes,
                     .outage = outage,
                     .throttled = throttled};
    for (const auto& each : limits) made.limits.push_back(each.value);
    if (retention.value) made.retention = *retention.value;
    for (const auto& each : retirements) {
      if (each.value.holds) made.retired.push_back(each.value.name);
      if (!each.value.successor.empty())
        made.renamed.push_back({each.value.name, lineage(each.value.name).back()});
    }
    for (const auto& each : effects) {
      if (!made.is_retired(name_of(each.value.on, each.value.name))) made.effects.push_back(each.value);
    }
    // Undoing a retirement can bring an effect back beside its new name, and the two must not share keys.
    for (effect_spec& each : made.effects) {
      const auto shares_keys = [&](const effect_spec& other) {
        return &other != &each && other.on == each.on && other.name_in_keys() == each.first_name;
      };
      if (!each.first_name.empty() && std::ranges::any_of(made.effects, shares_keys)) each.first_name.clear();
    }
    return made;
  }

  // `first_seen` is the serial of the first book that the instance read. Only an instance that `polls` may
  // shorten the retention, and it reports that itself. Returns a sentence for each other value that it has
  // replaced. Throws std::length_error if the topic would be over a limit.
  std::vector<std::string> merge(const declaration& ours, std::uint32_t first_seen, bool polls) {
    const rule_book before = *this;
    std::vector<std::string> changes;
    for (effect_spec each : ours.handled) {
      if (each.on == trigger::pick) continue;
      auto& known =
          find_or_add(effects, each, [&](const effect_spec& one) { return one.is(each.on, each.name); });
      const effect_spec old = known.value;
      each.first_name = old.first_name;
      if (replace(known, each, first_seen))
        changes.push_back("the reminder " + in_quotes(each.name) + " was " + timing_of(old) +
                          ", and is now " + timing_of(each));
    }
    merge_limits(ours, first_seen, changes);
    for (const renaming& each : ours.renamed) rename(each, first_seen);
    for (const std::string& name : ours.retired) {
      if (auto& known = retirement_of({name}); !known.value.holds) replace(known, {name}, first_seen);
    }

    const auto set = [&](const char* name, setting& known, const std::optional<duration>& wanted) {
      const std::optional<duration> old = known.value;
      if (wanted && replace(known, wanted, first_seen) && old)
        changes.push_back(std::string(name) + " was " + in_words(*old) + ", and is now " + in_words(*wanted));
    };
    set("grace", grace, ours.grace);
    if (ours.retention >= retention.value.value_or(topic_rules().retention)) {
      set("retention", retention, ours.retention);
    } else if (ours.retention && polls) {
      replace(retention, ours.retention, first_seen);
    }
    set("max_search", max_search, ours.max_search);
    conclude(before);
    return changes;
  }

  // These are an operator's changes, which override every instance that is running.
  void set_retired(const std::string& name, bool holds) {
    const rule_book before = *this;
    replace(retirement_of({name}), {name, holds}, serial);
    conclude(before);
  }

  void set_renamed(const renaming& wanted) {
    const rule_book before = *this;
    rename(wanted, serial);
    conclude(before);
  }

  [[nodiscard]] bool is_first_use() const noexcept {
    return custody == custody::here && outage.began != never && outage.ended == never;
  }

  // The grace that an earlier outage is still giving is not taken back.
  void begin_outage(time_point now) {
    const bool is_over = outage.began == never || outage.excuse(outage.began) <= now;
    outage = {is_over ? round_down(now) : outage.began, never};
  }

  void end_outage(time_point now) {
    outage.ended = (std::max)(round_up(now), outage.began);
    ++serial;
  }

  void set_paused(const std::string& name, bool holds) {
    if (std::ranges::count(paused, name) == (holds ? 1 : 0)) return;
    holds ? paused.push_back(name) : void(std::erase(paused, name));
    resumes += holds ? 0 : 1;
    ++serial;
  }

  // A hold that is in force is only ever lengthened.
  void throttle(const throttling& wanted) {
    limit_of({wanted.name});
    const auto known = std::ranges::find(throttled, wanted.name, &throttling::name);
    if (known == throttled.end()) {
      throttled.push_back(wanted);
    } else if (known->until < wanted.until || known->since > wanted.until) {
      *known = wanted;
    }
    ++serial;
  }

  void end_throttling(const std::string& name, time_point now) {
    const auto known = std::ranges::find(throttled, name, &throttling::name);
    if (known == throttled.end() || known->until <= now) return;
    known->since = known->until = round_down(now);
    ++serial;
  }

 private:
  entry<effect_limit>& limit_of(const effect_limit& fresh) {
    return find_or_add(limits, fresh, [&](const effect_limit& each) { return each.name == fresh.name; });
  }

  void merge_limits(const declaration& ours, std::uint32_t first_seen, std::vector<std::string>& changes) {
    for (const effect_limit& each : ours.limits) limit_of(each);
    for (entry<effect_limit>& known : limits) {
      const effect_limit old = known.value;
      const auto is_it = [&](const effect_spec& each) { return name_of(each.on, each.name) == old.name; };
      if (std::ranges::none_of(ours.handled, is_it) || !replace(known, ours.limit_of(old.name), first_seen))
        continue;
      if (old.starts > 0 && rate_in_words(old) != rate_in_words(known.value)) {
        changes.push_back("the rate of " + in_quotes(old.name) + " was " + rate_in_words(old) +
                          ", and is now " + rate_in_words(known.value));
      }
    }
  }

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

  entry<retirement>& retirement_of(const retirement& fresh) {
    return find_or_add(retirements, fresh, [&](const retirement& each) { return each.name == fresh.name; });
  }

  [[nodiscard]] const entry<retirement>* find_retirement(const std::string& name) const {
    const auto found = std::ranges::find(retirements, name, [](const auto& each) { return each.value.name; });
    return found == retirements.end() ? nullptr : &*found;
  }

  // Returns the name, and each name that it has been given since.
  [[nodiscard]] std::vector<std::string> lineage(const std::string& name) const {
    std::vector names{name};
    for (const auto* next = find_retirement(name);
         next != nullptr && !next->value.successor.empty() && names.size() <= retirements.size();
         next = find_retirement(names.back()))
      names.push_back(next->value.successor);
    return names;
  }

  // The new name takes over the old one's events, keys and pause, even before an instance declares it.
  // Renaming an effect back revives its former name.
  void rename(const renaming& wanted, std::uint32_t first_seen) {
    const auto& [from, to] = wanted;
    const bool goes_back = std::ranges::count(lineage(to), from) > 0;
    const auto is_newer = [&](const std::string& name) {
      return find_retirement(name) != nullptr && find_retirement(name)->serial > first_seen;
    };
    if (is_newer(from) || (goes_back && is_newer(to))) return;
    if (goes_back) replace(retirement_of({to}), {to, false}, first_seen);
    replace(retirement_of({from, true, to}), {from, true, to}, first_seen);

    for (const entry<effect_spec>& old : std::vector(effects)) {
      if (old.value.name != from) continue;
      effect_spec heir = old.value;
      heir.name = to;
      auto& known =
          find_or_add(effects, heir, [&](const effect_spec& one) { return one.is(heir.on, heir.name); });
      if (known.serial > serial || goes_back) known.value.first_name = old.value.name_in_keys();
    }
    const std::string latest = lineage(to).back();
    if (std::erase(paused, from) > 0 && std::ranges::count(paused, latest) == 0) paused.push_back(latest);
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
    if (!before.paused.empty() && retirements != before.retirements) ++resumes;
    if (schedule_of(std::move(now)) != schedule_of(before.rules())) ++edition;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
