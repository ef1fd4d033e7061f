#include "suite/report.hpp"

#include <cmath>
#include <cstddef>
#include <iomanip>
#include <optional>
#include <ostream>
#include <sstream>
#include <string>
#include <utility>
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

void print_table(std::ostream& out, const figures& results, const strings& contenders,
                 const std::vector<row>& rows) {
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

enum class bound { at_least, at_most };

struct target {
  std::string label;
  std::string figure;
  std::string divisor;  // empty: it is no ratio
  bound is;
  double limit;
};

std::vector<target> targets() {
  using enum bound;
  std::vector<target> all{
      {"wheel: an order's life, against libev", "life/libev/ns", "life/wheel/ns", at_least, 5}};
  for (const auto& [workload, suffix] : {std::pair{"operations", ""}, {"few", ", 10,000 pending"}}) {
    for (const std::string operation : {"schedule", "cancel", "reschedule", "fire"}) {
      all.push_back({"wheel: " + operation + suffix + ", against libev", workload + ("/libev/" + operation),
                     workload + ("/wheel/" + operation), at_least, 1});
    }
  }
  all.insert(
      all.end(),
      {{"wheel: worst 1 ms step, µs", "stalls/wheel/step", "", at_most, 100},
       {"wheel: worst schedule or cancel, µs", "stalls/wheel/call", "", at_most, 100},
       {"wheel: bytes a timer", "churn/wheel/bytes", "", at_most, 56},
       {"wheel: time an order, ten times as many pending", "tenfold/wheel/ns", "life/wheel/ns", at_most, 2},
       {"wheel: bytes an order, ten times as many pending", "tenfold/wheel/bytes", "life/wheel/bytes",
        at_most, 1.05},
       {"scheduler: an order's life, against Asio", "life/Asio/ns", "life/scheduler/ns", at_least, 4},
       {"scheduler: two threads, against Asio", "threads/Asio/mixed", "threads/scheduler/mixed", at_least, 4},
       {"scheduler: two threads settling, against one", "threads/scheduler/one", "threads/scheduler/two",
        at_least, 1.5},
       {"scheduler: bytes a deadline", "churn/scheduler/bytes", "", at_most, 128},
       {"scheduler: time an order, ten times as many pending", "tenfold/scheduler/ns", "life/scheduler/ns",
        at_most, 2},
       {"scheduler: bytes an order, ten times as many pending", "tenfold/scheduler/bytes",
        "life/scheduler/bytes", at_most, 1.05},
       {"asio_driver: lateness over a steady_timer's, 99th percentile", "lateness/scheduler/99th",
        "lateness/Asio/99th", at_most, 1.2},
       {"asio_driver: wake-ups in an idle second", "lateness/scheduler/idle", "", at_most, 2}});
  struct store_target {
    std::string name;
    double backlog;
    double single;
  };
  for (const auto& [name, backlog, single] :
       {store_target{"SQLite", 10, 0.6}, {"PostgreSQL", 8, 0.6}, {"Redis", 4, 0.5}}) {
    const std::string of = "store/" + name + '/';
    all.insert(
        all.end(),
        {{name + ": a backlog, against one order a transaction", of + "backlog", of + "usual", at_least,
          backlog},
         {name + ": open, against one statement", of + "open", of + "create", at_least, single},
         {name + ": settle, against one statement", of + "settle", of + "pay", at_least, single},
         {name + ": time a record, ten times the backlog", of + "backlog", of + "whole", at_most, 1.5}});
  }
  return all;
}

void print_targets(std::ostream& out, const figures& results) {
  out << "| | measured | target | |\n|---|--:|--:|---|\n";
  for (const auto& [label, figure, divisor, is, limit] : targets()) {
    const auto above = find(results, figure);
    const auto below = divisor.empty() ? std::optional(1.0) : find(results, divisor);
    if (!above || !below) continue;
    const double value = *above / *below;
    const char* const unit = divisor.empty() ? "" : "×";
    const bool met = is == bound::at_least ? value >= limit : value <= limit;
    out << "| " << label << " | " << shown(value) << unit << " | " << (is == bound::at_least ? "≥ " : "≤ ")
        << limit << unit << " | " << (met ? "met" : "**missed**") << " |\n";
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
  print_table(out, results, {"wheel", "libev", "libevent", "libuv", "multimap", "scheduler", "Asio"},
              {{"an order's life, ns", "life", "ns"},
               {"the same, ten times as many pending", "tenfold", "ns"},
               {"a fixed timeout with time moving, ns an order", "fixed", "ns"},
               {"all on one instant, ns an order", "instant", "ns"},
               {"the order history, ns an order", "history", "ns"},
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
               {"worst schedule or cancel, µs", "stalls", "call"},
               {"bytes a timer", "churn", "bytes"}});
  print_table(out, results, {"scheduler", "Asio"},
              {{"two threads settle and schedule, ns a pair", "threads", "mixed"},
               {"one thread settles, ns", "threads", "one"},
               {"two threads settle, ns", "threads", "two"},
               {"lateness in real time, median, µs", "lateness", "median"},
               {"lateness, 99th percentile", "lateness", "99th"}});
  print_table(out, results, {"SQLite", "PostgreSQL", "Redis"},
              {{"closing a backlog of a tenth, a second", "store", "backlog"},
               {"the same, one order a transaction", "store", "usual"},
               {"closing a backlog of all", "store", "whole"},
               {"heap that this took, MB", "store", "heap"},
               {"open, a second", "store", "open"},
               {"the same, one statement", "store", "create"},
               {"settle, a second", "store", "settle"},
               {"the same, one statement", "store", "pay"}});
  print_targets(out, results);
}

}  // namespace suite
