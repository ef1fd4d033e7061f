// Holds a topic's row to docs/effects.md, and tells the other judges what its rules are.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <knell/detail/records/format/encoding.hpp>

#include "simulation/faulty_store.hpp"
#include "simulation/stage.hpp"

namespace simulation {

class rules_judge final : public witness {
 public:
  rules_judge(stage& world, bool of_jobs) : world_(world), of_jobs_(of_jobs) {}

  knell::detail::topic_rules rules;
  bool has_ever_checked = false;

  // These two follow from who has registered, and not from the row.
  [[nodiscard]] bool has(const std::string& name) const {
    return declared_.contains(name) && !retired_.contains(name);
  }

  [[nodiscard]] names effects() const {
    names all;
    for (const char* const name : {"a", "b", "c", "d"}) {
      if (has(name)) all.insert(world_.script.effect_of(name));
    }
    return all;
  }

  [[nodiscard]] bool takes_up(const caller& by) const { return by.is->has_handlers(of_jobs_); }

  // `seen` are the rules that the instance last read. Outside a punctual run it may stall after that.
  void starts(const std::string& name, const knell::detail::topic_rules* seen) const {
    world_.expect(seen == nullptr || !seen->is_paused(name), name,
                  "nothing starts once its instance has seen its pause");
    const auto since = paused_at_.find(name);
    world_.expect(!world_.script.punctual || since == paused_at_.end() ||
                      world_.elapsed() - since->second <= plan::max_idle,
                  name, "a pause reaches every instance within max_idle");
    const knell::detail::throttling* const held = rules.throttling_of(name);
    if (!world_.script.punctual || held == nullptr) return;
    world_.count("a name starts again after a hold");
    world_.expect(world_.now() >= held->until || world_.now() - held->since <= plan::max_idle, name,
                  "a hold reaches every instance within max_idle");
  }

  void ruled(const std::string& body, const caller& by) override {
    const auto book = knell::detail::decode({0, topic_revision{1}, body});
    world_.expect(book.has_value(), "the rules", "what is written can be read");
    if (!book) return;
    const knell::detail::topic_rules before = std::exchange(rules, book->rules());
    const names retired(rules.retired.begin(), rules.retired.end());
    for (const std::string& name : retired) {
      if (retired_.contains(name)) continue;
      const bool is_renamed = by.is->renames && by.is->renames->first == name;
      world_.count(is_renamed ? "an effect is renamed" : "a name is retired");
      world_.expect(by.is_operator || is_renamed || by.is->retires.contains(name), name,
                    "only retire() removes a name");
    }
    for (const std::string& name : retired_)
      world_.expect(
          retired.contains(name) || by.is_operator || (by.is->renames && by.is->renames->second == name),
          name, "a retired name stays retired");
    retired_ = retired;
    world_.expect(!by.only_finds, "the rules", "a read changes no rule");
    world_.expect(rules.retention >= before.retention || by.from->has_polled, "the rules",
                  "only an instance that polls shortens the retention");
    world_.expect(effects_among(rules.paused) == effects_among(before.paused) || by.is_operator, "the rules",
                  "only an operator pauses and resumes");
    std::erase_if(paused_at_, [&](const auto& each) { return !rules.is_paused(each.first); });
    for (const std::string& name : rules.paused) paused_at_.try_emplace(name, world_.elapsed());

    if (!by.is_operator) declared_.merge(declared_by(*by.is));
    names stored;
    for (const auto& each : rules.effects) stored.emplace(name_of(each.on, each.name));
    for (const char* const name : {"a", "b", "c", "d", "nudge", "last_check"})
      world_.expect(stored.contains(name) == has(name), name, "a topic has what its instances have declared");
    has_ever_checked = has_ever_checked || has("last_check");

    check_setting("grace", before.grace, rules.grace, by.is->grace, by);
    check_setting("retention", before.retention, rules.retention, by.is->retention, by);
    check_setting("max_search", before.max_search, rules.max_search, by.is->max_search, by);
  }

  void written(const row& stored, const caller& by) override {
    for (const std::string& name : declared_by(*by.is))
      world_.expect(declared_.contains(name) || by.only_finds, stored.key,
                    "an instance registers before it writes");
  }

  void erased(const row& /*stored*/, const caller& /*by*/) override {}

  std::function<void()> back_up() override {
    return [this, saved = std::tuple(rules, declared_, retired_, paused_at_)] {
      std::tie(rules, declared_, retired_, paused_at_) = saved;
    };
  }

 private:
  [[nodiscard]] names effects_among(const std::vector<std::string>& all) const {
    names found;
    for (const std::string& name : all) found.insert(world_.script.effect_of(name));
    return found;
  }

  [[nodiscard]] names declared_by(const role& is) const {
    names all = is.effects;
    if (is.reminds && !of_jobs_) all.insert("nudge");
    if (is.checks && !of_jobs_) all.insert("last_check");
    return all;
  }

  void check_setting(const std::string& name, std::optional<duration> before, std::optional<duration> after,
                     std::optional<duration> wanted, const caller& by) {
    if (after == before) return;
    world_.count("a setting changes");
    world_.expect(after == wanted && !by.is_operator, name,
                  "a setting changes only to what an instance sets");
    world_.expect(set_by_[by.from].insert(name).second, name, "an instance replaces a setting once");
  }

  stage& world_;
  bool of_jobs_;
  names declared_;
  names retired_;
  std::map<std::string, duration> paused_at_;
  std::map<const process*, names> set_by_;
};

}  // namespace simulation
