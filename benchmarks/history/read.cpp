#include "history/read.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <system_error>
#include <unordered_map>
#include <utility>

namespace history {
namespace {

using namespace std::chrono_literals;
using std::chrono::sys_seconds;

constexpr std::size_t longest_line = 1024;
constexpr std::string_view blanks = " \t\r";
constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";
constexpr std::string_view never_paid = "-1";

// The latest purchase plus the longest window is still within the clock's range.
constexpr sys_seconds latest_time = std::chrono::sys_days(std::chrono::year(2200) / 1 / 1);
constexpr std::chrono::seconds longest_window = std::chrono::days(3650);

std::string quoted(std::string_view text) {
  constexpr std::size_t most = 40;
  std::string shown(text.substr(0, most));
  std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return "'" + shown + (text.size() > most ? "...'" : "'");
}

std::vector<std::string_view> split(std::string_view line) {
  std::vector<std::string_view> fields;
  for (auto from = line.find_first_not_of(blanks); from != std::string_view::npos;) {
    const auto to = line.find_first_of(blanks, from);
    fields.push_back(line.substr(from, to - from));
    from = line.find_first_not_of(blanks, to);
  }
  return fields;
}

std::int64_t read_number(std::string_view field, const std::string& name) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  if (error == std::errc::result_out_of_range)
    throw std::runtime_error(name + " " + quoted(field) + " is too large");
  if (end != field.data() + field.size())
    throw std::runtime_error(name + " " + quoted(field) + " is not a whole number");
  return value;
}

sys_seconds read_time(std::string_view field, const std::string& name) {
  const sys_seconds time{std::chrono::seconds(read_number(field, name))};
  if (time < sys_seconds() || time > latest_time) {
    throw std::runtime_error(name + " " + quoted(field) +
                             " is not between 1970 and 2200; times are seconds since 1970");
  }
  return time;
}

class reader {
 public:
  void add(std::string_view line, std::size_t number) {
    if (line.find('\0') != std::string_view::npos) {
      throw std::runtime_error("it has a NUL byte; the file must be plain text, in ASCII or UTF-8");
    }
    if (line.starts_with(utf8_mark)) line.remove_prefix(utf8_mark.size());
    const auto fields = split(line);
    if (fields.empty()) return;
    if (fields.size() != 3) {
      throw std::runtime_error(
          "expected 3 fields separated by spaces (serial, purchase time, payment time), found " +
          std::to_string(fields.size()) + " in " + quoted(line));
    }
    const auto [first, is_new] = line_of_serial_.emplace(read_number(fields[0], "the serial"), number);
    if (!is_new) {
      throw std::runtime_error("the serial " + quoted(fields[0]) + " is already on line " +
                               std::to_string(first->second));
    }
    order next{read_time(fields[1], "the purchase time"), std::nullopt};
    if (fields[2] != never_paid) next.paid = read_time(fields[2], "the payment time");
    if (next.paid && *next.paid < next.placed)
      throw std::runtime_error("the payment comes before the purchase");
    orders.push_back(next);
  }

  std::vector<order> orders;

 private:
  std::unordered_map<std::int64_t, std::size_t> line_of_serial_;
};

}  // namespace

std::vector<order> read_orders(std::istream& in) {
  reader read;
  std::array<char, longest_line + 1> buffer{};
  for (std::size_t number = 1; !in.eof(); ++number) {
    try {
      in.getline(buffer.data(), buffer.size());
      if (in.bad()) throw std::runtime_error("it cannot be read");
      if (in.fail() && !in.eof())
        throw std::runtime_error("it is longer than " + std::to_string(longest_line) + " bytes");
      const auto length = static_cast<std::size_t>(in.gcount()) - (in.eof() ? 0 : 1);
      read.add({buffer.data(), length}, number);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error("line " + std::to_string(number) + ": " + error.what());
    }
  }
  return std::move(read.orders);
}

std::chrono::seconds read_window(std::string_view text) {
  using unit = std::pair<std::string_view, std::chrono::seconds>;
  constexpr auto units =
      std::to_array<unit>({{"", 1s}, {"s", 1s}, {"m", 1min}, {"min", 1min}, {"h", 1h}, {"d", 24h}});

  const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  for (const auto& [suffix, length] : units) {
    if (digits == 0 || text.substr(digits) != suffix) continue;
    const std::int64_t count = read_number(text.substr(0, digits), "the window");
    if (count > longest_window / length)
      throw std::runtime_error("the window " + quoted(text) + " is over 3650 days");
    return count * length;
  }
  throw std::runtime_error("the window " + quoted(text) +
                           " is not a whole number of s, m, h or d, such as 30m");
}

}  // namespace history
