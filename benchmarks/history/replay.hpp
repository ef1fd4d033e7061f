// Replays orders through a scheduler on the manual clock.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>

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

}  // namespace history
