// The interface of an object that waits for the outcome of a deadline or of a ledger's key.
#pragma once

#include <optional>

#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class watcher {
 public:
  // Called once. An outcome of `pending` means that the scheduler or ledger is going away and will never
  // report the outcome. An empty outcome means that there is no such key.
  virtual void finish(std::optional<state> outcome) = 0;

 protected:
  ~watcher() = default;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
