// Reads orders from JSON Lines: one object a line.
#include <knell/detail/format/percent_encode.hpp>

#include "import/lines.hpp"
#include "output.hpp"

namespace tool {
namespace {

// Null if the object has no such field.
const json* field_of(const json& object, const std::string& name, bool is_needed) {
  const json* found = nullptr;
  for (const auto& [each, value] : object.items()) {
    if (!is_same_name(each, name)) continue;
    if (found != nullptr)
      throw failure(exit_code::bad_input, "it has two fields named " + knell::detail::in_quotes(name));
    found = &value;
  }
  if (found == nullptr && is_needed)
    throw failure(exit_code::bad_input, "it has no field " + knell::detail::in_quotes(name));
  return found;
}

std::string text_of(const json& value) {
  if (value.is_null()) return {};
  return value.is_string() ? value.get<std::string>() : value.dump();
}

text_row to_row(const line_reader& lines, const file_options& options) {
  const auto limit_depth = [](int depth, json::parse_event_t /*event*/, const json& /*parsed*/) {
    if (depth > 100) throw failure(exit_code::bad_input, "it is nested more than 100 deep");
    return true;
  };
  const json object = json::parse(lines.text, limit_depth, false);
  if (!object.is_object())
    throw failure(exit_code::bad_input,
                  "it is not one whole JSON object; `jq -c '.[]'` makes JSON Lines of an array");
  const json& key = *field_of(object, options.key_column, true);
  if (!key.is_string() && !key.is_number_integer())
    throw failure(exit_code::bad_input, "the key is neither a string nor a whole number");
  const json* const payload =
      field_of(object, options.payload_column.value_or("payload"), options.payload_column.has_value());
  return {lines.number, text_of(key), text_of(*field_of(object, options.due_column, true)),
          payload != nullptr ? std::optional(text_of(*payload)) : std::nullopt};
}

}  // namespace

void read_json_lines(line_reader& lines, const file_options& options, const row_sink& sink) {
  do {
    std::optional<text_row> row;
    try {
      if (!trimmed(lines.text).empty()) row = to_row(lines, options);
    } catch (const failure& error) {
      sink.refuse(lines.number, error.what());
    }
    if (row) sink.take(*row);
  } while (lines.next());
}

}  // namespace tool
