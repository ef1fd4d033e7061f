// The atomics by which a scheduler's threads meet. The test that explores their every interleaving names a
// template of its own here, and so runs the very code that users do.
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
