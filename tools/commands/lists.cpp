// `list` and `parked`.
#include <algorithm>
#include <map>
#include <tuple>

#include <unistd.h>

#include <knell/detail/records/admin/administration.hpp>
#include <knell/detail/records/topic/reads.hpp>
#include <knell/detail/records/topic/timeline.hpp>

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
    if (here.rules.is_paused(name_of(owed.id))) in_words += " (paused)";
  }
  row["owed"] = asked.json ? names : json(in_words.empty() && !asked.csv ? "-" : in_words);
  if (asked.json || asked.csv) set_bytes(row, "payload", stored.payload);
  return row;
}

// Which entries of the records' histories a listing shows.
class entry_filter {
 public:
  entry_filter(const request& asked, topic& chosen)
      : asked_(asked),
        since_(read_bound("--since", asked.since, chosen.at.now()).value_or(knell::time_point::min())),
        until_(read_bound("--until", asked.until, chosen.at.now()).value_or(knell::never)) {
    if (since_ >= until_) throw failure(exit_code::bad_input, "--since must be before --until");
    std::vector<std::string> known(knell::detail::deed_names.begin(), knell::detail::deed_names.end());
    using enum knell::detail::trigger;
    for (const auto each : chosen.is_ledger()
                               ? std::vector{settled, refused, cancelled, expired}
                               : std::vector{offered, missed, declined, accepted, exhausted, withdrawn})
      known.emplace_back(name_of(each));
    const auto is_of_a_task = [](const std::string& what) {
      return std::count(knell::detail::deed_names.begin() + static_cast<int>(knell::detail::deed::done),
                        knell::detail::deed_names.end(), what) > 0;
    };
    for (const std::string& each : asked.happened) {
      if (std::ranges::count(known, each) == 0)
        throw failure(exit_code::bad_input, "--happened must be among " + json(known).dump());
    }
    names_an_effect =
        asked.which.name && !asked.happened.empty() && std::ranges::all_of(asked.happened, is_of_a_task);
  }

  bool names_an_effect;

  [[nodiscard]] bool is_given() const {
    return !asked_.happened.empty() || asked_.which.name || !asked_.since.empty() || !asked_.until.empty();
  }

  [[nodiscard]] std::vector<json> rows_of(const knell::detail::row& stored,
                                          const knell::detail::any_record& record) const {
    std::vector<json> rows;
    for (const knell::history_entry& each : history_of(record)) {
      if (each.at < since_ || each.at >= until_ || each.name != asked_.which.name.value_or(each.name))
        continue;
      if (!asked_.happened.empty() && std::ranges::count(asked_.happened, each.what) == 0) continue;
      json& row = rows.emplace_back();
      set_bytes(row, "key", stored.key);
      row["state"] = stored.state;
      set_entry(row, each);
      if (asked_.json || asked_.csv) set_bytes(row, "payload", stored.payload);
    }
    return rows;
  }

 private:
  // A span counts back from now, and a date alone means its start.
  [[nodiscard]] std::optional<knell::time_point> read_bound(const std::string& flag, const std::string& text,
                                                            knell::time_point now) const {
    if (text.empty()) return std::nullopt;
    const std::size_t digits = text.find_first_not_of("0123456789");
    if (digits > 0 && digits != std::string::npos &&
        text.find_first_not_of("smhd", digits) == std::string::npos)
      return now - read_span(flag, text);
    const bool is_date = text.find(':') == std::string::npos &&
                         text.find_first_of("-/. ") != std::string::npos &&
                         std::ranges::count(text, '.') != 1;
    return time_reader(asked_.times).read(is_date ? text + " 00:00" : text);
  }

  const request& asked_;
  knell::time_point since_;
  knell::time_point until_;
};

std::vector<std::string> listed_states(const request& asked, const topic& chosen, bool by_history) {
  std::vector<std::string> known = states_of(chosen.at.place.kind, false);
  if (asked.states.empty()) return states_of(chosen.at.place.kind, !by_history);
  if (asked.states == std::vector<std::string>{"all"}) return known;
  for (const std::string& each : asked.states) {
    if (std::ranges::count(known, each) == 0)
      throw failure(exit_code::bad_input, "--state must be all, or one of " + json(known).dump());
  }
  return asked.states;
}

}  // namespace

exit_code list(const request& asked) {
  if (asked.csv && asked.json) throw failure(exit_code::bad_input, "give either --csv or --json");
  topic chosen(asked, purpose::looking);
  const entry_filter entries(asked, chosen);
  const knell::time_point now = chosen.at.now();
  const knell::detail::shared_rules rules = chosen.rules();
  if (entries.names_an_effect) check_declared(chosen.at.place, *rules, asked.which.name.value_or(""));
  const std::vector<std::string> states = listed_states(asked, chosen, entries.is_given());
  std::size_t total = 0;
  if (entries.is_given() && !asked.which.prefix) {
    for (const std::string& each : states) total += count_selected(chosen.at, {selection::mark::state, each});
    if (!asked.json)
      tell("Reading " + counted(total, "record") + ". The topic's retention is " +
           knell::detail::in_words(rules->retention) + '.');
  }

  table rows(asked);
  progress bar;
  std::size_t read = 0;
  std::size_t shown = 0;
  const auto visit = [&](const knell::detail::row& stored,
                         const std::optional<knell::detail::any_record>& record) {
    bar.show("Reading", ++read, total);
    if (entries.is_given() && !record) {
      tell(corruption(chosen.at.place, stored.key, ", and is left out").what());
      return true;
    }
    return std::ranges::all_of(entries.is_given()
                                   ? entries.rows_of(stored, *record)
                                   : std::vector<json>(1, list_row(asked, stored, record, {now, *rules})),
                               [&](const json& row) {
                                 if (asked.limit > 0 && shown++ == asked.limit) return false;
                                 if (isatty(STDOUT_FILENO) == 1) bar.clear();
                                 rows.add(row);
                                 return true;
                               });
  };
  const bool is_whole = std::ranges::all_of(states, [&](const std::string& state) {
    return chosen.for_each({selection::mark::state, state}, asked.which.prefix.value_or(""), visit);
  });
  bar.clear();
  rows.finish("There is no such record.");
  if (!is_whole) tell("There are more than --limit " + std::to_string(asked.limit) + ".");
  return exit_code::done;
}

namespace {

exit_code list_by_cause(const request& asked, selection::mark which, const std::string& if_none) {
  struct group {
    std::size_t count = 0;
    std::string first_key;
  };
  using cause = std::tuple<std::string, std::string, std::string>;  // name, event and error
  topic chosen(asked, purpose::looking);
  std::map<cause, group> groups;
  knell::page<knell::parked_effect> page;
  do {
    page = list_failed(chosen.at, which, page.next, 200);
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
  rows.finish(if_none);
  return exit_code::done;
}

}  // namespace

exit_code parked(const request& asked) {
  return list_by_cause(asked, selection::mark::parked, "Nothing is parked.");
}

exit_code retrying(const request& asked) {
  return list_by_cause(asked, selection::mark::wants_recovery, "Nothing waits for a retry.");
}

}  // namespace tool
