// Reads an order history, and the window to replay it with. benchmarks/README.md has the format.
#pragma once

#include <chrono>
#include <istream>
#include <optional>
#include <string_view>
#include <vector>

namespace history {

struct order {
  std::chrono::sys_seconds placed;
  std::optional<std::chrono::sys_seconds> paid;

  friend bool operator==(const order&, const order&) = default;
};

// Throws std::runtime_error, with the number of the first bad line and what is wrong with it.
std::vector<order> read_orders(std::istream& in);

// "30m", "30min", "2h", "1d", "90s", or bare seconds. Throws std::runtime_error.
std::chrono::seconds read_window(std::string_view text);

}  // namespace history
