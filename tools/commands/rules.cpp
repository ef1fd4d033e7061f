// The commands on a topic's rules: topics, retire, rename, pause and resume.
#include <algorithm>
#include <array>
#include <chrono>
#include <stdexcept>

#include <knell/detail/records/admin/administration.hpp>

#include "commands/commands.hpp"
#include "commands/topic.hpp"
#include "operations.hpp"
#include "output.hpp"
#include "times.hpp"

namespace tool {
namespace {

using knell::detail::effect_spec;
using knell::detail::in_quotes;
using knell::detail::topic_rules;
using knell::detail::trigger;

// `never` is null.
json seconds_of(knell::duration span) {
  return span == knell::duration::max() ? json() : json(std::chrono::duration<double>(span).count());
}

const char* custody_of(const topic_rules& rules) {
  return std::array{"here", "leaving", "moved", "arriving"}.at(static_cast<std::size_t>(rules.custody));
}

void add_rules_as_json(json& row, const topic_rules& rules) {
  row["custody"] = custody_of(rules);
  row["grace_seconds"] = seconds_of(rules.grace);
  row["retention_seconds"] = seconds_of(rules.retention);
  row["max_search_seconds"] = seconds_of(rules.max_search.value_or(knell::duration::max()));
  row["last_check"] = rules.has(trigger::last_check);
  row["effects"] = json::array();
  for (const effect_spec& each : rules.effects) {
    if (each.on == trigger::last_check) continue;
    json& effect = row["effects"].emplace_back(json{{"event", name_of(each.on)}});
    set_bytes(effect, "name", each.name);
    if (each.on != trigger::reminder) continue;
    effect["before_due_seconds"] = seconds_of(each.lead);
    effect["skipped_if_late"] = each.is_skipped_if_late;
  }
  row["retired"] = rules.retired;
  row["renamed"] = json::object();
  for (const knell::detail::renaming& each : rules.renamed) row["renamed"][each.from] = each.to;
  row["paused"] = rules.paused;
  row["limits"] = json::array();
  for (const knell::detail::effect_limit& each : rules.limits) {
    if (each.concurrency == 0 && each.starts == 0) continue;
    json& limit = row["limits"].emplace_back(json::object());
    set_bytes(limit, "name", each.name);
    if (each.concurrency > 0) limit["concurrency"] = each.concurrency;
    if (each.starts > 0) limit["rate"] = {{"starts", each.starts}, {"per_seconds", seconds_of(each.per)}};
  }
}

void add_rules_in_words(json& row, const topic_rules& rules) {
  using knell::detail::in_words;
  std::vector<std::string> settings{"retention " + in_words(rules.retention)};
  if (rules.custody != knell::detail::custody::here) settings.emplace(settings.begin(), custody_of(rules));
  if (rules.grace > knell::duration::zero()) settings.push_back("grace " + in_words(rules.grace));
  if (rules.max_search) settings.push_back("max_search " + in_words(*rules.max_search));
  if (rules.has(trigger::last_check)) settings.emplace_back("last check");
  for (const std::string& each : rules.paused) settings.push_back(each + " is paused");
  for (const knell::detail::effect_limit& each : rules.limits) {
    if (each.concurrency > 0)
      settings.push_back(each.name + ' ' + std::to_string(each.concurrency) + " at once");
    if (each.starts > 0) settings.push_back(each.name + ' ' + rate_in_words(each));
  }
  std::vector<std::string> effects;
  for (const effect_spec& each : rules.effects) {
    if (each.on == trigger::last_check) continue;
    const std::string when =
        each.on == trigger::reminder ? in_words(each.lead) + " ahead" : std::string(name_of(each.on));
    effects.push_back(each.name + " (" + when + ')');
  }
  row["rules"] = joined(settings);
  std::vector<std::string> retired = rules.retired;
  for (std::string& each : retired)
    each += rules.latest_name(each) == each ? "" : " (now " + rules.latest_name(each) + ')';
  row["retired"] = joined(retired);
  row["effects"] = joined(effects);
}

exit_code print_change(const request& asked, bool changes, const std::string& which,
                       const std::string& done) {
  const std::string sentence = asked.dry_run ? "Dry run: " + which + " would change." : done;
  print_result(asked, {{"changed", changes ? 1 : 0}, {"dry_run", asked.dry_run}},
               changes ? sentence : "It was so already.");
  return exit_code::done;
}

void check_known(const topic& chosen, const topic_rules& rules, const std::string& name) {
  try {
    check_declared(chosen.at.place, rules, name);
  } catch (const std::invalid_argument& unknown) {
    throw failure(exit_code::not_found, unknown.what());
  }
}

// It does not ask, because each undoes the other.
exit_code pause_or_resume(const request& asked, bool pauses) {
  const std::string name = asked.which.name.value_or("");
  topic chosen(asked, asked.dry_run ? purpose::looking : purpose::changing);
  const topic_rules rules = *chosen.rules();
  check_known(chosen, rules, name);
  const std::string which = in_quotes(name) + " in the topic " + in_quotes(chosen.at.place.topic);
  const knell::detail::throttling* const held = rules.throttling_of(rules.latest_name(name));
  return print_change(
      asked,
      asked.dry_run ? rules.is_paused(rules.latest_name(name)) != pauses ||
                          (!pauses && held != nullptr && held->until > chosen.at.now())
                    : set_paused(chosen.at, name, pauses),
      which, pauses ? "Paused " + which + ". It stays owed until `knell resume`." : "Resumed " + which + '.');
}

}  // namespace

exit_code pause(const request& asked) { return pause_or_resume(asked, true); }
exit_code resume(const request& asked) { return pause_or_resume(asked, false); }

// A topic whose rules cannot be read is listed all the same, so that it hides no other.
exit_code topics(const request& asked) {
  const std::unique_ptr<database> found = existing_database(asked.store, asked.connection);
  const std::unique_ptr<knell::store> records = found->open(purpose::looking);
  exit_code code = exit_code::done;
  table rows(asked);
  for (const knell::detail::topic_id& place : chosen_topics(asked, *found, *records)) {
    json row = name_of_topic(place);
    try {
      const topic_rules rules =
          *knell::detail::topic_context(*records, place).rules(knell::detail::use::copying);
      asked.json ? add_rules_as_json(row, rules) : add_rules_in_words(row, rules);
    } catch (const knell::store_error& error) {
      tell(error.what());
      code = exit_code::failed;
      if (!asked.json) row.update({{"rules", "?"}, {"retired", "?"}, {"effects", "?"}});
    }
    rows.add(row);
  }
  rows.finish("The store has no topics.");
  return code;
}

exit_code rename(const request& asked) {
  const knell::detail::renaming wanted{asked.which.name.value_or(""), asked.new_name};
  check_renaming(wanted);
  topic chosen(asked, asked.dry_run ? purpose::looking : purpose::changing);
  const topic_rules rules = *chosen.rules();
  check_known(chosen, rules, wanted.from);
  if (rules.is_retired(wanted.to) && rules.latest_name(wanted.to) != wanted.from &&
      rules.latest_name(wanted.from) != rules.latest_name(wanted.to))
    throw failure(exit_code::refused,
                  in_quotes(wanted.to) + " is retired; bring it back with `knell retire --undo` first");
  const std::string which = in_quotes(wanted.from) + " to " + in_quotes(wanted.to) + " in the topic " +
                            in_quotes(chosen.at.place.topic);
  bool changes = rules.latest_name(wanted.from) != rules.latest_name(wanted.to) ||
                 rules.latest_name(wanted.to) == wanted.from;
  if (changes && !asked.dry_run) {
    confirm(asked, "Rename " + which + "? Only a handler of the new name will run it.");
    changes = set_renamed(chosen.at, wanted);
  }
  return print_change(asked, changes, "the name " + in_quotes(wanted.from),
                      "Renamed " + which + ". What is owed keeps its idempotency keys.");
}

exit_code retire(const request& asked) {
  const std::string name = asked.which.name.value_or("");
  knell::detail::check_text("the name", name, knell::max_name_size);
  topic chosen(asked, asked.dry_run ? purpose::looking : purpose::changing);
  const topic_rules rules = *chosen.rules();
  const std::string which = in_quotes(name) + " in the topic " + in_quotes(chosen.at.place.topic);
  std::vector<std::string> names;
  for (const effect_spec& each : rules.effects) {
    const std::string one(name_of(each.on, each.name));
    if (std::ranges::count(names, one) == 0) names.push_back(one);
  }
  const bool is_declared = std::ranges::count(names, name) > 0;
  if (!is_declared && !rules.is_retired(name) && (asked.undo || !asked.force)) {
    throw failure(exit_code::not_found,
                  asked.undo ? "nothing is retired as " + which + "; retired: " + joined(rules.retired)
                             : "nothing is declared as " + which + "; declared: " + joined(names) +
                                   ". For a name that only records from format 1 have, pass --force");
  }

  bool changes = rules.is_retired(name) == asked.undo;
  if (changes && !asked.dry_run) {
    confirm(asked, asked.undo ? "Bring back " + which + "? New outcomes will owe it again."
                              : "Retire " + which + "? New outcomes will no longer owe it.");
    changes = set_retired(chosen.at, name, !asked.undo);
  }
  const std::string done =
      asked.undo ? "Brought back " + which + '.' : "Retired " + which + ". What was owed already stays owed.";
  return print_change(asked, changes, which, done);
}

}  // namespace tool
