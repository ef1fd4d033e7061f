#include "commands/topic.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

#include <knell/detail/base/checks.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/topic/reads.hpp>
#include <knell/detail/records/topic/timeline.hpp>

#include "times.hpp"

namespace tool {
namespace {

using knell::detail::in_quotes;
using knell::detail::topic_id;

topic_id only_topic(const request& asked, database& in, knell::store& records) {
  const std::vector<topic_id> found = chosen_topics(asked, in, records);
  if (found.size() == 1) return found.front();
  if (found.empty()) throw failure(exit_code::not_found, "the store has no records");
  throw failure(exit_code::bad_input,
                asked.topic ? "that topic has both a ledger and offers; choose with --kind"
                            : "the store has several topics; choose one of `knell topics` with --topic");
}

}  // namespace

json name_of_topic(const topic_id& place) {
  json row;
  set_bytes(row, "topic", place.topic);
  row["kind"] = place.kind;
  return row;
}

std::vector<knell::history_entry> history_of(const knell::detail::any_record& record) {
  return record.visit([](const auto& own) { return knell::detail::show_history(own); });
}

void set_entry(json& row, const knell::history_entry& entry) {
  row["at"] = time_text(entry.at);
  row["what"] = entry.what;
  set_bytes(row, "name", entry.name);
  set_bytes(row, "detail", entry.detail);
}

std::vector<std::string> states_of(const std::string& kind, bool only_open) {
  std::vector<std::string> all = knell::detail::state_names(kind);
  if (only_open) all.resize(kind == knell::detail::deadline_record::kind ? 1 : 2);
  return all;
}

// A topic that is named is looked up, since listing them all means a walk through every key of a Redis.
std::vector<topic_id> chosen_topics(const request& asked, database& in, knell::store& records) {
  if (asked.topic) knell::detail::check_text("the topic", *asked.topic, knell::max_name_size);
  std::vector<topic_id> found =
      asked.topic ? std::vector<topic_id>{{"ledger", *asked.topic}, {"offers", *asked.topic}} : in.topics();
  std::erase_if(found, [&](const topic_id& each) {
    const auto has_some = [&](const std::string& state) {
      knell::detail::topic_ref any{each};
      return !records->scan(any, {knell::detail::selection::mark::state, state}, "", 1).empty() ||
             any.revision != knell::detail::topic_revision::none;
    };
    if (!asked.kind.empty() && each.kind != asked.kind) return true;
    return asked.topic && std::ranges::none_of(states_of(each.kind, false), has_some);
  });
  if (asked.topic && found.empty())
    throw failure(exit_code::not_found, "the store has no record of the topic " + in_quotes(*asked.topic));
  return found;
}

topic::topic(const request& asked, purpose why)
    : database_(existing_database(asked.store, asked.connection)),
      store_(database_->open(why)),
      at(*store_, only_topic(asked, *database_, *store_)) {}

bool topic::for_each(const knell::detail::selection& which, std::string_view prefix, const visitor& visit) {
  return knell::detail::for_each_page_starting(at, which, prefix, [&](std::vector<knell::detail::row>& rows) {
    return std::ranges::all_of(rows, [&](const knell::detail::row& stored) {
      std::optional<knell::detail::any_record> record =
          which.is_want() ? decode_unchecked(at.place.kind, stored) : decode(at.place.kind, stored);
      return visit(stored, record);
    });
  });
}

knell::detail::row topic::load(const std::string& key) {
  knell::detail::check_text("the key", key);
  const std::string_view wanted = key;
  std::optional<knell::detail::row> found = std::move(peek_rows(at, {&wanted, 1}).result.rows.at(0));
  if (!found)
    throw failure(exit_code::not_found,
                  "the topic " + in_quotes(at.place.topic) + " has no key " + in_quotes(key));
  return std::move(*found);
}

}  // namespace tool
