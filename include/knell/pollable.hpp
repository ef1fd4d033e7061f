// What a driver, or a test's run_for, can drive.
#pragma once

#include <concepts>
#include <cstddef>
#include <optional>

#include <knell/clock.hpp>
#include <knell/detail/util/access.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

namespace detail {

// A ledger or offers.
template <class P>
concept stored_pollable = requires(P& source) { access::source(source); };

}  // namespace detail

// Only knell's own types model it. A pollable is neither copied nor moved, has at most one driver, and
// outlives that driver.
template <class P>
concept pollable = requires(P& source, std::size_t limit) {
  { source.poll(limit) } -> std::same_as<std::size_t>;
  { source.next_wake() } -> std::same_as<std::optional<time_point>>;
  { source.now() } -> std::same_as<time_point>;
} && (detail::stored_pollable<P> || requires(P& source) { detail::access::port(source); });

}  // namespace knell::inline KNELL_DETAIL_ABI
