// Shortens the minute for which a test's clock may be held, while it lives.
#pragma once

#include <chrono>

#include <knell/detail/testing/activity.hpp>

namespace support {

struct short_holds {
  std::chrono::milliseconds usual = knell::detail::longest_hold.exchange(std::chrono::milliseconds(200));

  ~short_holds() { knell::detail::longest_hold = usual; }
};

}  // namespace support
