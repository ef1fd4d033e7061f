#include "suite/report.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <ostream>
#include <sstream>
#include <string>
#include <vector>

namespace suite {
namespace {

using strings = std::vector<std::string>;

// A figure is named "workload/contender/figure".
struct row {
  const char* label;
  const char* workload;
  const char* figure;
};

void print_table(std::ostream& out, const figures& results, strings contenders,
                 const std::vector<row>& rows) {
  std::erase_if(contenders, [&](const std::string& contender) {
    return std::ranges::none_of(results, [&](const auto& each) {
      return each.first.find('/' + contender + '/') != std::string::npos;
    });
  });
  std::string body;
  for (const auto& [label, workload, figure] : rows) {
    std::string line = std::string("| ") + label + " |";
    bool measured = false;
    for (const std::string& contender : contenders) {
      const auto value = find(results, workload + ('/' + contender) + '/' + figure);
      measured = measured || value;
      line += value ? ' ' + shown(*value) + " |" : " |";
    }
    if (measured) body += line + '\n';
  }
  if (body.empty()) return;
  out << "| |";
  for (const std::string& contender : contenders) out << ' ' << contender << " |";
  out << "\n|---|";
  for (std::size_t i = 0; i < contenders.size(); ++i) out << "--:|";
  out << '\n' << body << '\n';
}

// How many times as long the first takes as the second.
struct ratio {
  const char* workload;
  const char* figure;
  const char* first;
  const char* second;
  const char* label;
};

void print_ratios(std::ostream& out, const figures& results, const std::vector<ratio>& ratios) {
  out << "| | of | to | time |\n|---|---|---|--:|\n";
  for (const ratio& each : ratios) {
    const auto of = [&](const std::string& contender) {
      return find(results, each.workload + ('/' + contender) + '/' + each.figure);
    };
    const auto first = of(each.first);
    const auto second = of(each.second);
    if (!first || !second) continue;
    out << "| " << each.label << " | " << each.first << " | " << each.second << " | "
        << shown(*first / *second) << "× |\n";
  }
}

}  // namespace

std::string shown(double value) {
  const bool is_whole = value >= 100 || value == std::floor(value);
  const int decimals = value >= 10 ? 1 : 2;
  std::ostringstream text;
  text << std::fixed << std::setprecision(is_whole ? 0 : decimals) << value;
  std::string digits = text.str();
  for (std::size_t end = digits.size(); is_whole && end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

void print_report(std::ostream& out, const figures& results, std::size_t pending) {
  out << "\nWith " << shown(static_cast<double>(pending)) << " pending:\n\n";
  print_table(
      out, results,
      {"wheel", "floor", "list", "folly", "libev", "libevent", "libuv", "multimap", "scheduler", "Asio"},
      {{"an order's life, ns", "life", "ns"},
       {"the same, ten times as many pending", "tenfold", "ns"},
       {"a fixed timeout with time moving, ns an order", "fixed", "ns"},
       {"all on one instant, ns an order", "instant", "ns"},
       {"the order history, ns an order", "history", "ns"},
       {"an idle timeout pushed back, a tenth pending, ns", "idle", "ns"},
       {"schedule, ns", "operations", "schedule"},
       {"cancel", "operations", "cancel"},
       {"reschedule", "operations", "reschedule"},
       {"fire", "operations", "fire"},
       {"cancel and schedule, without end", "churn", "ns"},
       {"schedule, 10,000 pending", "few", "schedule"},
       {"cancel, 10,000 pending", "few", "cancel"},
       {"reschedule, 10,000 pending", "few", "reschedule"},
       {"fire, 10,000 pending", "few", "fire"},
       {"worst 1 ms step, µs", "stalls", "step"},
       {"the same, as the first come due", "onset", "step"},
       {"worst schedule or cancel, µs", "stalls", "call"},
       {"bytes a timer", "churn", "bytes"}});
  print_table(out, results, {"scheduler", "Asio"},
              {{"two threads settle and schedule, ns a pair", "threads", "mixed"},
               {"the same, eight threads", "threads", "crowded"},
               {"longest settle while a poll fires a tenth, µs", "polling", "settle"},
               {"one thread settles, ns", "threads", "one"},
               {"two threads settle, ns", "threads", "two"},
               {"lateness in real time, median, µs", "lateness", "median"},
               {"lateness, 99th percentile", "lateness", "99th"}});
  print_table(out, results,
              {"steady_timer", "knell::timer", "async_wait", "reschedule", "watchdog", "no timeout"},
              {{"a wait and its cancel, a thousandth pending, ns", "waits_thousandth", "cancel"},
               {"the same, a tenth", "waits_tenth", "cancel"},
               {"the same, all", "waits_whole", "cancel"},
               {"a reset, a thousandth pending", "waits_thousandth", "reset"},
               {"the same, a tenth", "waits_tenth", "reset"},
               {"the same, all", "waits_whole", "reset"},
               {"firing, a thousandth pending", "waits_thousandth", "fire"},
               {"the same, a tenth", "waits_tenth", "fire"},
               {"the same, all", "waits_whole", "fire"},
               {"an idle timeout pushed back, a thousandth pending", "waits_idle_thousandth", "ns"},
               {"the same, a tenth", "waits_idle_tenth", "ns"},
               {"a timer made, waited on and destroyed", "waits_brief", "cancelled"},
               {"the same, if it expires at once", "waits_brief", "expired"},
               {"a reset and a post, four threads", "waits_brief", "threads"},
               {"a context with one timer", "waits_brief", "context"},
               {"an echo", "waits_echo", "ns"},
               {"its connections", "waits_echo", "connections"},
               {"bytes a wait, a thousandth pending", "waits_thousandth", "bytes"},
               {"the same, a tenth", "waits_tenth", "bytes"},
               {"the same, all", "waits_whole", "bytes"}});
  print_ratios(out, results,
               {{"life", "ns", "libev", "wheel", "an order's life"},
                {"life", "ns", "wheel", "floor", "an order's life"},
                {"life", "ns", "folly", "wheel", "an order's life"},
                {"idle", "ns", "wheel", "list", "an idle timeout"},
                {"idle", "ns", "scheduler", "wheel", "an idle timeout"},
                {"waits_idle_tenth", "ns", "steady_timer", "reschedule", "an idle timeout"},
                {"fixed", "ns", "libevent", "wheel", "a fixed timeout"},
                {"history", "ns", "multimap", "wheel", "the order history"},
                {"operations", "schedule", "libev", "wheel", "schedule"},
                {"operations", "reschedule", "libev", "wheel", "reschedule"},
                {"life", "ns", "Asio", "scheduler", "an order's life"},
                {"threads", "mixed", "Asio", "scheduler", "two threads"}});
}

}  // namespace suite
