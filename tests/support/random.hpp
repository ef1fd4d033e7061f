// Seeded random numbers. KNELL_SEED=n shifts every test to other seeds; each prints the one that it uses.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <iostream>
#include <random>
#include <string>

namespace support {

// It uses no std distribution, so a seed means the same with every standard library.
class seeded_dice {
 public:
  explicit seeded_dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }
  std::size_t below(std::size_t bound) { return static_cast<std::size_t>(engine_() % bound); }

  // Odds of zero mean never.
  bool one_in(std::size_t odds) { return odds != 0 && below(odds) == 0; }

  template <class T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

// A test's, which take their seed from KNELL_SEED and print it.
class dice : public seeded_dice {
 public:
  explicit dice(std::uint64_t variant) : seeded_dice(announced_seed(variant)) {}

 private:
  static std::uint64_t announced_seed(std::uint64_t variant) {
    const char* const chosen = std::getenv("KNELL_SEED");  // NOLINT(concurrency-mt-unsafe): nothing sets it
    const std::uint64_t seed = chosen != nullptr ? std::stoull(chosen) : 0;
    std::cout << "KNELL_SEED=" << seed << ", variant " << variant << '\n' << std::flush;
    return (seed << 16U) + variant;
  }
};

}  // namespace support
