// Bars side by side, as SVG.
#include <algorithm>
#include <array>
#include <ostream>
#include <string>

#include "suite/report.hpp"

namespace suite {
namespace {

constexpr std::array contenders{"wheel", "libev", "libevent", "libuv", "multimap", "scheduler", "Asio"};
constexpr int panel_width = 300;
constexpr int label_width = 75;
constexpr int longest_bar = 165;
constexpr int row_height = 24;
constexpr int top = 36;

void write_text(std::ostream& out, int x, int y, const std::string& words, const char* style = "") {
  out << R"(<text x=")" << x << R"(" y=")" << y << '"' << style << '>' << words << "</text>\n";
}

void draw_panel(std::ostream& out, const figures& results, int left, const std::string& title,
                const std::string& workload, const std::string& figure) {
  const auto value_of = [&](const char* contender) {
    return find(results, workload + '/' + contender + '/' + figure);
  };
  double most = 0;
  for (const char* const each : contenders) most = std::max(most, value_of(each).value_or(0));
  write_text(out, left + 8, 22, title, R"( font-weight="bold")");

  int y = top;
  for (const std::string name : contenders) {
    const auto value = value_of(name.c_str());
    if (!value) continue;
    const int length = std::max(1, static_cast<int>(longest_bar * *value / most));
    const bool is_ours = name == "wheel" || name == "scheduler";
    write_text(out, left + 8, y + 13, name);
    out << R"(<rect x=")" << left + label_width << R"(" y=")" << y << R"(" width=")" << length
        << R"(" height="17" fill=")" << (is_ours ? "#1f6feb" : "#a8b1ba") << "\"/>\n";
    write_text(out, left + label_width + length + 5, y + 13, shown(*value));
    y += row_height;
  }
}

}  // namespace

void draw_chart(std::ostream& out, const figures& results) {
  out << R"(<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif" font-size="12" width=")"
      << 3 * panel_width << R"(" height=")" << top + (row_height * contenders.size()) + 4 << "\">\n"
      << R"(<rect width="100%" height="100%" fill="white"/>)" << '\n';
  draw_panel(out, results, 0, "An order's life, ns", "life", "ns");
  draw_panel(out, results, panel_width, "Worst 1 ms step, µs", "stalls", "step");
  draw_panel(out, results, 2 * panel_width, "Bytes a timer", "churn", "bytes");
  out << "</svg>\n";
}

}  // namespace suite
