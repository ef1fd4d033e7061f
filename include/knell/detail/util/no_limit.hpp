// The default of every `limit` parameter.
#pragma once

#include <cstddef>
#include <limits>

namespace knell::inline v1 {

inline constexpr std::size_t no_limit = (std::numeric_limits<std::size_t>::max)();

}  // namespace knell::inline v1
