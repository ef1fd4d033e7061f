// Ids that no other instance will draw.
#pragma once

#include <cstdint>
#include <random>

#include <knell/detail/model/outbox.hpp>
#include <knell/detail/store/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// A device is costly to make. Unlike a seeded engine it has no state for a forked process to repeat.
inline std::uint32_t random_word() {
  thread_local std::random_device device;
  return device();
}

inline std::uint64_t random_bits() { return (std::uint64_t{random_word()} << 32U) | random_word(); }

inline incarnation new_incarnation() { return {random_word(), random_bits()}; }

inline lease_id new_lease() { return lease_id{static_cast<std::int64_t>((random_bits() >> 1U) | 1U)}; }

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
