// How often a test of failovers is repeated.
#pragma once

#include <cstdlib>
#include <string>

namespace support {

inline int failover_rounds(int usual) {
  const char* const chosen = std::getenv("KNELL_ROUNDS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  return chosen != nullptr ? std::stoi(chosen) : usual;
}

}  // namespace support
