// Seeded random numbers. KNELL_SEED=n shifts every test to other seeds; each prints the one that it uses.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <random>
#include <string>

namespace support {

class dice {
 public:
  explicit dice(std::uint64_t variant) {
    const char* const chosen = std::getenv("KNELL_SEED");  // NOLINT(concurrency-mt-unsafe): nothing sets it
    const std::uint64_t seed = chosen != nullptr ? std::stoull(chosen) : 0;
    std::cout << "KNELL_SEED=" << seed << ", variant " << variant << '\n' << std::flush;
    engine_.seed((seed << 16U) + variant);
  }

  std::uint64_t bits() { return engine_(); }
  std::size_t below(std::size_t bound) { return static_cast<std::size_t>(engine_() % bound); }
  bool one_in(std::size_t odds) { return below(odds) == 0; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace support
