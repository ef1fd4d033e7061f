// A store in the memory of one process: for tests, and for deadlines that need not outlive it.
//
// Threads: thread-safe.
#pragma once

#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// The store's clock is the system clock.
class memory_store final : public store {
 public:
  memory_store();

  // For tests. Until recover(), calls throw a store_error with this fault, and change nothing. With `full`
  // and `read_only` only writes do.
  void fail(store_fault fault = store_fault::unavailable);
  void recover();
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/stores/memory/store.ipp>
#endif
