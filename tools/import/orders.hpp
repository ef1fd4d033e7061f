// Reads and checks a whole file of orders.
#pragma once

#include <cstddef>
#include <istream>

#include "import/spool.hpp"
#include "request.hpp"

namespace tool {

inline constexpr std::size_t most_complaints = 20;

struct file_summary {
  bool has_payloads = false;
  std::size_t left_out = 0;  // by --where
};

// Tells of each bad row, and then throws failure.
file_summary read_orders(std::istream& file, const request& asked, spool& into);

}  // namespace tool
