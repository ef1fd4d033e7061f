// The limits on the sizes of what a record holds, which worker.hpp makes public.
#pragma once

#include <cstddef>
#include <string_view>

#include <knell/detail/base/checks.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// Size limits, in bytes. A value over its limit throws std::length_error. Only a payload may be empty.
inline constexpr std::size_t max_key_size = 1024;  // also limits an event id and a contractor's name
inline constexpr std::size_t max_payload_size = std::size_t{256} * 1024;
inline constexpr std::size_t max_name_size = 128;  // limits a topic and an effect's name

namespace detail {

// The keys of the rows that are not records start with this.
inline constexpr std::string_view own_key_prefix = "\x1fknell\x1f";

inline void check_text(const char* what, std::string_view text) {
  check_text(what, text, max_key_size);
  require(!text.starts_with(own_key_prefix), "a key that starts with \\x1fknell\\x1f is reserved");
}

inline void check_payload(std::string_view payload) {
  check_size("the payload", payload.size(), max_payload_size);
}

}  // namespace detail
}  // namespace knell::inline KNELL_DETAIL_ABI
