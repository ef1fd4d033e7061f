// The figures of one run, as Markdown tables. What was not measured is left out.
#pragma once

#include <cstddef>
#include <optional>
#include <ostream>
#include <string>

#include "suite/suite.hpp"

namespace suite {

inline std::optional<double> find(const figures& results, const std::string& name) {
  const auto found = results.find(name);
  return found == results.end() ? std::nullopt : std::optional(found->second);
}

// About three digits, and commas between thousands.
std::string shown(double value);

void print_report(std::ostream& out, const figures& results, std::size_t pending);

}  // namespace suite
