// Whoever waits for the outcome of a deadline or of a ledger's key.
#pragma once

#include <optional>

#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class watcher {
 public:
  // Called once. `pending` means that nobody will be left to tell the outcome, and nothing that there is no
  // such key.
  virtual void finish(std::optional<state> outcome) = 0;

 protected:
  ~watcher() = default;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
