// Ids that no other instance will draw.
#pragma once

#include <cstdint>
#include <random>

#include <knell/detail/util/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// A device is costly to make. Unlike a seeded engine it has no state for a forked process to repeat.
inline std::uint32_t random_word() {
  thread_local std::random_device device;
  return device();
}

inline std::uint64_t random_bits() { return (std::uint64_t{random_word()} << 32U) | random_word(); }

// It is positive.
inline std::int64_t random_id() { return static_cast<std::int64_t>((random_bits() >> 1U) | 1U); }

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
