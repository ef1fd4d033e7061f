// How often a test fails a server over, or kills a process. KNELL_ROUNDS overrides it.
#pragma once

#include <cstdlib>
#include <string>

namespace support {

inline int rounds_or(int usual) {
  const char* const chosen = std::getenv("KNELL_ROUNDS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  return chosen != nullptr ? std::stoi(chosen) : usual;
}

}  // namespace support
