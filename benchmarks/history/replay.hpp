// Replays orders through a scheduler, or a ledger, on the manual clock.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include <knell/store.hpp>

#include "history/read.hpp"

namespace history {

struct counts {
  std::size_t paid_in_time = 0;  // settle() won
  std::size_t late = 0;          // settle() was late
  std::size_t expired = 0;       // the handler ran

  friend bool operator==(const counts&, const counts&) = default;
};

enum class polling { at_every_due_time, once_at_the_end };

counts replay(std::span<const order> orders, std::chrono::seconds window, polling when);

struct store_plan {
  std::function<std::unique_ptr<knell::store>()> open;  // the same records each time, and at first none
  std::size_t reopen_every;                             // in requests
};

counts replay(std::span<const order> orders, std::chrono::seconds window, polling when,
              const store_plan& plan);

}  // namespace history
