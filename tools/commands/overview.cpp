// The commands that describe a whole store, stats, check and schema, and migrate, which changes one.
#include <array>
#include <chrono>
#include <iostream>
#include <thread>
#include <utility>

#include <unistd.h>

#include <knell/detail/records/topic/reads.hpp>

#include "commands/commands.hpp"
#include "commands/topic.hpp"
#include "output.hpp"
#include "times.hpp"

namespace tool {
namespace {

json limits_of(const request& asked, const knell::statistics& figures) {
  using seconds = std::chrono::duration<double>;
  json all = json::array();
  std::vector<std::string> in_words;
  for (const knell::limit_statistics& each : figures.limits) {
    set_bytes(all.emplace_back(json{{"waiting", each.waiting_records},
                                    {"longest_wait_seconds", seconds(each.longest_wait).count()},
                                    {"throttled_for_seconds", seconds(each.throttled_for).count()}}),
              "name", each.name);
    if (each.waiting_records > 0) in_words.push_back(std::to_string(each.waiting_records) + ' ' + each.name);
    if (each.throttled_for > knell::duration::zero())
      in_words.push_back(each.name + " throttled for " + span_text(each.throttled_for));
  }
  return asked.json ? all : json(in_words.empty() ? "0" : joined(in_words));
}

// Counting the closed records reads them all, which is too much to repeat every few seconds.
json figures_of(const request& asked, knell::store& records, const knell::detail::topic_id& place) {
  knell::detail::topic_context at(records, place);
  const knell::statistics figures = read_statistics(at);
  json row = name_of_topic(place);
  json counts = json::object();
  std::vector<std::string> in_words;
  for (const std::string& state : states_of(place.kind, asked.watch)) {
    counts[state] = count_selected(at, {knell::detail::selection::mark::state, state});
    in_words.push_back(counts[state].dump() + ' ' + state);
  }
  if (asked.json)
    row["oldest_overdue_seconds"] = std::chrono::duration<double>(figures.oldest_overdue).count();
  if (!asked.json) row["behind_by"] = span_text(figures.oldest_overdue);
  row["parked"] = figures.parked_records;
  row["retrying"] = figures.retrying_records;
  row["unhandled"] = figures.unhandled_records;
  const std::string paused = figures.paused.empty() ? "" : " (" + joined(figures.paused) + ')';
  row["paused"] =
      asked.json ? json(figures.paused_records) : json(std::to_string(figures.paused_records) + paused);
  if (asked.json) row["paused_names"] = figures.paused;
  row["limited"] = limits_of(asked, figures);
  row["records"] = asked.json ? counts : json(joined(in_words));
  return row;
}

// It connects anew each time, so that a watch outlasts a restart and sees a file that has come into use.
std::vector<json> read_figures(const request& asked) {
  const std::unique_ptr<database> found = existing_database(asked.store, asked.connection);
  const std::unique_ptr<knell::store> records = found->open(purpose::looking);
  std::vector<json> rows;
  for (const auto& place : chosen_topics(asked, *found, *records)) {
    try {
      rows.push_back(figures_of(asked, *records, place));
    } catch (const knell::detail::fenced_error& arriving) {
      tell(arriving.what());
    }
  }
  return rows;
}

void print_figures(const request& asked) {
  const std::vector<json> rows = read_figures(asked);
  if (asked.watch && !asked.json && isatty(STDOUT_FILENO) == 1) std::cout << "\x1b[H\x1b[2J";
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  table figures(asked);
  for (json row : rows) {
    if (asked.watch) row["at"] = time_text(now);
    figures.add(row);
  }
  figures.finish("The store has no records.");
  std::cout.flush();
}

exit_code print_sql(const request& asked, const std::string& sql) {
  if (asked.json) print_json({{"sql", sql}});
  if (!asked.json) std::cout << sql;
  return exit_code::done;
}

}  // namespace

exit_code stats(const request& asked) {
  const knell::duration interval = read_span("--interval", asked.interval);
  if (interval < std::chrono::milliseconds(100))
    throw failure(exit_code::bad_input, "--interval must be at least 100ms");
  print_figures(asked);
  while (asked.watch) {
    std::this_thread::sleep_for(interval);
    try {
      print_figures(asked);
    } catch (const knell::store_error& error) {
      tell(error.what());
    }
  }
  return exit_code::done;
}

exit_code check(const request& asked) {
  constexpr std::array<std::pair<const char*, const char*>, 3> kinds{
      {{"loss", "Can lose a verdict"}, {"slow", "Slows or stops the store"}, {"unknown", "Not checked"}}};
  const knell::duration old_snapshot = read_span("--snapshot-age", asked.snapshot_age);
  bool has_problem = false;
  for (const finding& each : existing_database(asked.store, asked.connection)->check(old_snapshot)) {
    const auto& [kind, heading] = kinds.at(static_cast<std::size_t>(each.is));
    has_problem = has_problem || each.is != finding::kind::unknown;
    if (asked.json) {
      print_json({{"kind", kind}, {"check", each.name}, {"problem", each.problem}, {"remedy", each.remedy}});
      continue;
    }
    print_line(heading + (": " + each.name));
    print_line("  " + each.problem);
    print_line("  Remedy: " + each.remedy);
  }
  if (!has_problem && !asked.json)
    print_line("Nothing was found that could lose a verdict or slow the store.");
  return has_problem ? exit_code::findings : exit_code::done;
}

exit_code schema(const request& asked) {
  return print_sql(asked, database_at(asked.store, asked.connection)->schema());
}

exit_code migrate(const request& asked) {
  const std::unique_ptr<database> found = database_at(asked.store, asked.connection);
  if (asked.dry_run) return print_sql(asked, found->migration());
  std::unique_ptr<knell::store> records;
  try {
    records = found->open(purpose::migrating);
  } catch (const knell::store_error& error) {
    if (error.fault() == knell::store_fault::read_only)
      tell("`knell migrate --print` prints the SQL, for somebody who may run it.");
    throw;
  }
  for (const knell::detail::topic_id& each : found->topics()) (*records)->prepare(each);
  print_result(asked, {{"format", knell::detail::format}},
               "The store is in format " + std::to_string(knell::detail::format) + '.');
  return exit_code::done;
}

}  // namespace tool
