// Arithmetic on bitmaps that are kept in 64-bit words.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include <knell/detail/util/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

inline constexpr std::uint32_t word_bits = 64;

constexpr std::uint64_t bit_of(std::size_t index) noexcept { return std::uint64_t{1} << (index % word_bits); }

constexpr std::size_t words_for(std::size_t bits) noexcept { return (bits + word_bits - 1) / word_bits; }

constexpr std::uint32_t lowest_bit(std::uint64_t word) noexcept {
  return static_cast<std::uint32_t>(std::countr_zero(word));
}

// From the lowest up.
constexpr void for_each_bit(std::uint64_t word, std::invocable<std::uint32_t> auto visit) {
  for (; word != 0; word &= word - 1) visit(lowest_bit(word));
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
