// A text file, a line at a time, and the rows that its readers make of it.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <functional>
#include <istream>
#include <optional>
#include <string>
#include <string_view>

#include <knell/detail/util/error_text.hpp>

#include "request.hpp"

namespace tool {

// It has room for the largest payload with every byte escaped.
inline constexpr std::size_t most_row_bytes = std::size_t{2} << 20U;

// The three cells of one order, as text.
struct text_row {
  std::size_t line;
  std::string key;
  std::string due;
  std::optional<std::string> payload;  // empty if the row has no such column
};

struct row_sink {
  std::function<void(const text_row&)> take;
  std::function<void(std::size_t line, const std::string& cause)>
      refuse;  // the file's other rows are still read
};

// For what leaves the rest of the file unreadable.
[[noreturn]] inline void refuse_file(std::size_t line, const std::string& cause) {
  throw failure(exit_code::bad_input,
                "line " + std::to_string(line) + ": " + cause + "; nothing was imported");
}

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

inline bool is_same_name(std::string_view column, std::string_view wanted) {
  const auto lower = [](char letter) { return std::tolower(static_cast<unsigned char>(letter)); };
  return std::ranges::equal(trimmed(column), wanted, {}, lower, lower);
}

class line_reader {
 public:
  explicit line_reader(std::istream& file) : file_(*file.rdbuf()) {}

  std::string text;  // with its ending, which is LF, CRLF or CR
  std::size_t number = 0;

  // False at the end of the file.
  bool next() {
    constexpr auto end = std::char_traits<char>::eof();
    ++number;
    text.clear();
    for (int byte = 0;
         byte != '\n' && (byte != '\r' || file_.sgetc() == '\n') && (byte = file_.sbumpc()) != end;) {
      if (text.size() == most_row_bytes) refuse_file(number, "it is longer than the limit of 2 MiB");
      text += static_cast<char>(byte);
    }
    if (number == 1 && text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    if (!is_utf8()) refuse_file(number, "it is not UTF-8 text; save the file as CSV or JSON Lines, in UTF-8");
    return !text.empty();
  }

 private:
  [[nodiscard]] bool is_utf8() const {
    std::string_view rest = text;
    for (std::size_t length = 0; (length = knell::detail::utf8_length(rest)) > 0 && rest.front() != '\0';)
      rest.remove_prefix(length);
    return rest.empty();
  }

  std::streambuf& file_;
};

// Each starts at the line that `lines` holds.
void read_csv(line_reader& lines, const file_options& options, const row_sink& sink);
void read_json_lines(line_reader& lines, const file_options& options, const row_sink& sink);

}  // namespace tool
