// The atomic type through which a scheduler's threads synchronise. The test that explores every interleaving
// substitutes its own template through KNELL_DETAIL_ATOMIC, so that it runs the same code as users do.
#pragma once

#include <atomic>

#include <knell/detail/util/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

template <class T>
#ifdef KNELL_DETAIL_ATOMIC
using atomic = KNELL_DETAIL_ATOMIC<T>;
#else
using atomic = std::atomic<T>;
#endif

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
