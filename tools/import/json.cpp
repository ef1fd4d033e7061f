// Reads orders from JSON objects: one after another, as in JSON Lines, or in one array.
#include <iterator>
#include <utility>

#include <nlohmann/json.hpp>

#include <knell/detail/format/percent_encode.hpp>

#include "import/rows.hpp"

namespace tool {
namespace {

// What the parser needs of an iterator. The one that has no source is the end.
struct source_iterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  text_source* of = nullptr;

  char operator*() const { return static_cast<char>(of->peek()); }
  source_iterator& operator++() { return of->take(), *this; }
  bool operator==(const source_iterator& /*end*/) const { return of->peek() == text_source::end; }
};

// Takes the parser's events for one object. It builds no tree, so its work is linear, and it keeps each
// number as it is written. A cell that is not a string becomes JSON text without spaces, and null becomes
// empty.
class object_reader {
 public:
  explicit object_reader(const std::vector<column>& columns) : row(columns.size()), columns_(columns) {}

  text_row row;
  std::string flaw;  // the first that leaves the object readable

  bool null() { return scalar(depth_ == 1 ? "" : "null", false); }
  bool boolean(bool value) { return scalar(value ? "true" : "false", false); }
  bool number_integer(std::int64_t value) { return scalar(std::to_string(value), true); }
  bool number_unsigned(std::uint64_t value) { return scalar(std::to_string(value), true); }
  bool number_float(double /*rounded*/, const std::string& text) {
    return scalar(text, text.find_first_of(".eE") == std::string::npos);
  }
  bool string(const std::string& value) {
    return scalar(depth_ == 1 ? value : nlohmann::json(value).dump(), true);
  }
  static bool binary(const nlohmann::json::binary_t& /*never in text*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open('{'); }
  bool start_array(std::size_t /*size*/) { return depth_ > 0 && open('['); }
  bool end_object() { return close('}'); }
  bool end_array() { return close(']'); }
  static bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                          const nlohmann::json::exception& /*error*/) {
    return false;
  }

  bool key(const std::string& name) {
    if (depth_ == 1) name_ = name;
    if (depth_ > 1) append(nlohmann::json(name).dump() + ':');
    return true;
  }

 private:
  void note(const std::string& cause) {
    if (flaw.empty()) flaw = cause;
  }

  void append(const std::string& text) {
    if (!value_.empty() && value_.back() != '{' && value_.back() != '[' && value_.back() != ':')
      value_ += ',';
    value_ += text;
  }

  bool scalar(const std::string& text, bool can_be_key) {
    append(text);
    if (depth_ == 1) end_field(can_be_key);
    return depth_ > 0;
  }

  bool open(char bracket) {
    if (depth_++ > 0) append({bracket});
    return true;
  }

  bool close(char bracket) {
    value_ += bracket;
    if (--depth_ == 1) end_field(false);
    return true;
  }

  void end_field(bool can_be_key) {
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      if (!is_same_name(name_, columns_[i].name)) continue;
      if (row[i]) note("it has two fields named " + knell::detail::in_quotes(columns_[i].name));
      if (columns_[i].is == column::holds::key && !can_be_key)
        note("the key is neither a string nor a whole number");
      row[i] = value_;
    }
    value_.clear();
  }

  const std::vector<column>& columns_;
  std::size_t depth_ = 0;
  std::string name_;
  std::string value_;
};

// Returns false if no whole object comes next.
bool read_object(text_source& text, const row_sink& sink) {
  const std::size_t line = text.line;
  text.begin_row();
  object_reader object(sink.columns);
  if (text.peek() != '{' || !nlohmann::json::sax_parse(source_iterator{&text}, source_iterator{}, &object,
                                                       nlohmann::json::input_format_t::json, false))
    return false;
  for (std::size_t i = 0; i < sink.columns.size() && object.flaw.empty(); ++i) {
    if (sink.columns[i].is_needed && !object.row[i])
      object.flaw = "it has no field " + knell::detail::in_quotes(sink.columns[i].name);
  }
  object.flaw.empty() ? sink.take(line, object.row) : sink.refuse(line, object.flaw);
  return true;
}

constexpr const char* no_object = "it is not one whole JSON object";

void read_array(text_source& text, const row_sink& sink) {
  text.take();
  for (bool is_first = true; text.skip_blanks() != ']'; is_first = false) {
    if (!is_first && (text.peek() == text_source::end || text.take() != ','))
      refuse_file(text.line, "the JSON array lacks a comma or its end");
    text.skip_blanks();
    if (const std::size_t line = text.line; !read_object(text, sink)) refuse_file(line, no_object);
  }
  text.take();
}

}  // namespace

void read_json(text_source& text, const row_sink& sink) {
  for (; text.skip_blanks() != text_source::end; text.begin_row()) {
    const std::size_t line = text.line;
    if (text.peek() == '[') {
      read_array(text, sink);
    } else if (!read_object(text, sink)) {
      sink.refuse(line, no_object);
      while (text.peek() != text_source::end && text.take() != '\n') {
      }
    }
  }
}

}  // namespace tool
