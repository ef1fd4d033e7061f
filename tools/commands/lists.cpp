// `list` and `parked`.
#include <algorithm>
#include <map>
#include <tuple>

#include <knell/detail/topic/reads.hpp>

#include "commands/commands.hpp"
#include "commands/topic.hpp"
#include "output.hpp"
#include "times.hpp"

namespace tool {
namespace {

using knell::detail::selection;

json list_row(const request& asked, const knell::detail::row& stored,
              const std::optional<knell::detail::any_record>& record,
              const knell::detail::transition_context& here) {
  json row;
  set_bytes(row, "key", stored.key);
  row["state"] = record ? stored.state : "corrupt";
  row["due"] = time_text(stored.due);
  json names = json::array();
  std::string in_words;
  for (const knell::detail::task& owed :
       record ? foreseen(*record, here).owed().tasks : std::vector<knell::detail::task>()) {
    names.push_back(name_of(owed.id));
    in_words.append(in_words.empty() ? "" : ", ").append(name_of(owed.id));
    if (owed.is == knell::detail::phase::parked) in_words += " (parked)";
  }
  row["owed"] = asked.json ? names : json(in_words.empty() ? "-" : in_words);
  if (asked.json) set_bytes(row, "payload", stored.payload);
  return row;
}

}  // namespace

exit_code list(const request& asked) {
  topic chosen(asked, purpose::looking);
  const std::vector<std::string> known = states_of(chosen.at.place.kind, false);
  std::vector<std::string> states =
      asked.states.empty() ? states_of(chosen.at.place.kind, true) : asked.states;
  if (states == std::vector<std::string>{"all"}) states = known;
  for (const std::string& each : states) {
    if (std::ranges::count(known, each) == 0)
      throw failure(exit_code::bad_input, "--state must be all, or one of " + json(known).dump());
  }

  const knell::time_point now = chosen.at.now();
  const knell::detail::shared_rules rules = chosen.rules();
  table rows(asked);
  std::size_t shown = 0;
  const bool is_whole = std::ranges::all_of(states, [&](const std::string& state) {
    return chosen.for_each({selection::mark::state, state},
                           [&](const knell::detail::row& stored, const auto& record) {
                             if (!stored.key.starts_with(asked.which.prefix.value_or(""))) return true;
                             if (asked.limit > 0 && shown++ == asked.limit) return false;
                             rows.add(list_row(asked, stored, record, {now, *rules}));
                             return true;
                           });
  });
  rows.finish("There is no such record.");
  if (!is_whole) tell("There are more than --limit " + std::to_string(asked.limit) + ".");
  return exit_code::done;
}

exit_code parked(const request& asked) {
  struct group {
    std::size_t count = 0;
    std::string first_key;
  };
  using cause = std::tuple<std::string, std::string, std::string>;  // name, event and error
  topic chosen(asked, purpose::looking);
  std::map<cause, group> groups;
  knell::page<knell::parked_effect> page;
  do {
    page = list_parked(chosen.at, page.next, 200);
    for (const knell::parked_effect& each : page.items) {
      group& same = groups[{each.name.empty() ? each.event : each.name, each.event, each.error}];
      if (same.count++ == 0) same.first_key = each.key;
    }
  } while (!page.next.empty());

  std::vector<std::pair<cause, group>> largest_first(groups.begin(), groups.end());
  std::ranges::sort(largest_first, [](const auto& one, const auto& other) {
    return std::tie(other.second.count, one.first) < std::tie(one.second.count, other.first);
  });
  table rows(asked);
  for (const auto& [why, same] : largest_first) {
    json row{{"count", same.count}, {"name", std::get<0>(why)}, {"event", std::get<1>(why)}};
    set_bytes(row, "first_key", same.first_key);
    row["error"] = std::get<2>(why);
    rows.add(row);
  }
  rows.finish("Nothing is parked.");
  return exit_code::done;
}

}  // namespace tool
