// Random numbers, for ids that must not collide with those of another instance.
#pragma once

#include <cstdint>
#include <random>

#include <knell/detail/util/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// The random_device is kept per thread because it is costly to construct. Unlike a seeded engine, it has no
// state that a forked process would repeat.
inline std::uint32_t random_word() {
  thread_local std::random_device device;
  return device();
}

inline std::uint64_t random_bits() { return (std::uint64_t{random_word()} << 32U) | random_word(); }

// The result is always positive.
inline std::int64_t random_id() { return static_cast<std::int64_t>((random_bits() >> 1U) | 1U); }

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
