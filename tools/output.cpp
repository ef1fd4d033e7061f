#include "output.hpp"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <iostream>
#include <utility>

#include <unistd.h>

#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/util/error_text.hpp>

namespace tool {
namespace {

using knell::detail::without_controls;

std::size_t characters_in(std::string_view text) {
  const auto starts_one = [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; };
  return static_cast<std::size_t>(std::ranges::count_if(text, starts_one));
}

std::string to_cell(const json& value) {
  if (value.is_null()) return "-";
  return without_controls(value.is_string() ? value.get<std::string>() : value.dump());
}

// A spreadsheet runs a cell that starts with a sign as a formula, and in some countries it starts a cell at a
// semicolon too. It also rounds what looks like a number or a date, unless that is written as ="0071".
std::string to_csv(const std::string& text) {
  const bool looks_numeric = !text.empty() && text.size() <= 255 &&
                             std::isdigit(static_cast<unsigned char>(text.front())) != 0 &&
                             text.find_first_not_of("0123456789eE+-./:") == std::string::npos;
  if (looks_numeric) return R"("="")" + text + R"(""")";
  std::string cell = "\"";
  bool is_at_start = true;
  for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(1)) {
    for (const char* const sign : {"=", "+", "-", "@", "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"}) {
      if (is_at_start && rest.starts_with(sign)) cell += '\'';
    }
    const char each = rest.front();
    cell.append(each == '"' ? 2 : 1, each);
    is_at_start = each == ';' || (is_at_start && (each == ' ' || each == '"'));
  }
  return cell + '"';
}

// The client libraries ignore SIGPIPE, so a reader that has gone must be noticed here.
void write_line(const std::string& line) {
  if (!(std::cout << line << '\n')) throw failure(exit_code::failed, "the output cannot be written");
}

}  // namespace

void set_bytes(json& object, const std::string& field, std::string_view bytes) {
  object[field] = bytes;
  if (knell::detail::clip(bytes, bytes.size()) == bytes) return;
  object[field + "_hex"] = knell::detail::to_hex(bytes);
}

std::string counted(std::size_t count, const std::string& noun) {
  return std::to_string(count) + ' ' + noun + (count == 1 ? "" : "s");
}

std::string joined(const std::vector<std::string>& words) {
  std::string all;
  for (const std::string& each : words) all.append(all.empty() ? "" : ", ").append(each);
  return all.empty() ? "-" : all;
}

void print_line(std::string_view text) { write_line(without_controls(text)); }

void print_json(const json& object) {
  constexpr bool only_ascii = true;
  write_line(object.dump(-1, ' ', only_ascii, json::error_handler_t::replace));
}

void tell(std::string_view text) { std::cerr << without_controls(text) + '\n'; }

void print_result(const request& asked, const json& object, std::string_view sentence) {
  asked.json ? print_json(object) : print_line(sentence);
}

void table::add(const json& row) {
  constexpr std::size_t rows_at_once = 500;
  if (is_json_) {
    widths_.resize(1);
    print_json(row);
    return;
  }
  std::vector<std::string> names;
  std::vector<std::string> cells;
  for (const auto& [name, value] : row.items()) {
    if (name.ends_with("_hex")) continue;
    std::string& heading = names.emplace_back(name);
    if (is_csv_) {
      cells.push_back(to_csv(to_cell(value)));
      continue;
    }
    for (char& each : heading) each = each == '_' ? ' ' : static_cast<char>(std::toupper(each));
    cells.push_back(to_cell(value));
  }
  // Without the byte order mark, Excel would not read UTF-8.
  if (widths_.empty() && is_csv_) names.front().insert(0, "\uFEFF");
  if (widths_.empty()) waiting_.push_back(std::move(names));
  widths_.resize(cells.size());
  waiting_.push_back(std::move(cells));
  if (waiting_.size() >= rows_at_once) flush();
}

void table::finish(std::string_view if_empty) {
  flush();
  if (widths_.empty() && !is_json_ && !if_empty.empty()) tell(if_empty);
}

// One long cell does not widen its whole column.
void table::flush() {
  constexpr std::size_t widest = 60;
  for (const auto& cells : waiting_) {
    for (std::size_t i = 0; i < cells.size(); ++i)
      widths_[i] = std::max(widths_[i], std::min(characters_in(cells[i]), widest));
  }
  for (const auto& cells : std::exchange(waiting_, {})) {
    std::string line;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      line += cells[i];
      if (i + 1 == cells.size()) break;
      is_csv_ ? line.append(",")
              : line.append(2 + widths_[i] - std::min(characters_in(cells[i]), widths_[i]), ' ');
    }
    if (!is_csv_) line.erase(line.find_last_not_of(' ') + 1);
    write_line(line);
  }
}

void progress::show(std::string_view stage, std::size_t done, std::size_t total) {
  constexpr std::size_t width = 24;
  static const bool is_terminal = isatty(STDERR_FILENO) == 1;
  if (!is_terminal) return;
  const clock::time_point now = clock::now();
  const clock::time_point before = std::exchange(called_at_, now);
  if (std::exchange(stage_, stage) != stage) began_ = before;
  if (now - drawn_at_ < std::chrono::milliseconds(100)) return;
  drawn_at_ = now;

  std::string line = "\r\x1b[K" + stage_ + ' ';
  if (total > 0) {
    const std::size_t filled = width * std::min(done, total) / total;
    line.append("[").append(filled, '#').append(width - filled, '.').append("] ");
  }
  const double seconds = std::max(std::chrono::duration<double>(now - began_).count(), 0.001);
  line += std::to_string(done) + (total > 0 ? " of " + std::to_string(total) : "") + ", " +
          std::to_string(static_cast<std::size_t>(static_cast<double>(done) / seconds)) + " a second";
  std::cerr << line;
  is_drawn_ = true;
}

void progress::clear() noexcept {
  if (std::exchange(is_drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

void confirm(const request& asked, const std::string& question) {
  if (asked.yes) return;
  std::cerr << without_controls(question) + " [y/N] ";
  std::string answer;
  const bool has_answer = static_cast<bool>(std::getline(std::cin, answer));
  if (!has_answer || isatty(STDIN_FILENO) == 0) std::cerr << '\n';
  if (answer == "y" || answer == "Y" || answer == "yes") return;
  throw failure(exit_code::refused, has_answer
                                        ? "nothing was changed"
                                        : "nothing was changed; pass --yes to go on without a question");
}

}  // namespace tool
