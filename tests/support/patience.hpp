// Waiting in real time: on a condition, and with a bound.
#pragma once

#include <chrono>
#include <concepts>
#include <stdexcept>
#include <string>
#include <thread>

namespace support {

// The bound on every wait in real time. Only a failing test reaches it.
inline constexpr std::chrono::seconds patience{30};

// For a condition that nothing signals.
void wait_until(const std::string& what, std::predicate auto&& holds, std::chrono::seconds limit = patience) {
  const auto bound = std::chrono::steady_clock::now() + limit;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > bound) throw std::runtime_error("waited in vain until " + what);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace support
