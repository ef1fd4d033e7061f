// The concept of an object that a driver, or run_for in a test, can poll: a scheduler, a ledger or offers.
#pragma once

#include <concepts>
#include <cstddef>
#include <optional>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

namespace detail {

// A pollable that keeps its work in a store: a ledger or offers.
template <class P>
concept stored_pollable = requires(P& source) { access::source(source); };

}  // namespace detail

// Only knell's own types model this concept. A pollable cannot be copied or moved, and has at most one
// driver, which it leaves when it is destroyed.
template <class P>
concept pollable = requires(P& source, std::size_t limit) {
  { source.poll(limit) } -> std::same_as<std::size_t>;
  { source.next_wake() } -> std::same_as<std::optional<time_point>>;
  { source.now() } -> std::same_as<time_point>;
} && (detail::stored_pollable<P> || requires(P& source) { detail::access::port(source); });

}  // namespace knell::inline KNELL_DETAIL_ABI
