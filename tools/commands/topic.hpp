// The topic that a command is about, in a store that exists.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <knell/detail/records/model/any_record.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/stores/row.hpp>

#include "databases/database.hpp"
#include "output.hpp"
#include "request.hpp"

namespace tool {

// An object with the fields `topic` and `kind`.
json name_of_topic(const knell::detail::topic_id& place);

std::vector<knell::history_entry> history_of(const knell::detail::any_record& record);

// Sets the fields `at`, `what`, `name` and `detail`.
void set_entry(json& row, const knell::history_entry& entry);

// The names of a kind's states.
std::vector<std::string> states_of(const std::string& kind, bool only_open);

// The topics that --topic and --kind allow. Throws failure if --topic names none.
std::vector<knell::detail::topic_id> chosen_topics(const request& asked, database& in, knell::store& records);

class topic {
 public:
  // Without --topic, it is the store's only one.
  topic(const request& asked, purpose why);

  [[nodiscard]] bool is_ledger() const { return at.place.kind == knell::detail::deadline_record::kind; }

  // Calls `visit` for each selected row whose key starts with `prefix`, until it returns false, and returns
  // whether it never did. The record is empty if the row is corrupt.
  using visitor = std::function<bool(const knell::detail::row&, std::optional<knell::detail::any_record>&)>;
  bool for_each(const knell::detail::selection& which, std::string_view prefix, const visitor& visit);

  knell::detail::shared_rules rules() { return at.rules(knell::detail::use::looking); }

  // Throws failure if there is no such key.
  knell::detail::row load(const std::string& key);

 private:
  std::unique_ptr<database> database_;
  std::unique_ptr<knell::store> store_;

 public:
  knell::detail::topic_context at;  // it has no handlers
};

}  // namespace tool
