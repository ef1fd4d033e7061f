// How a runner moves a manual_clock. Only the sources wait on such a clock.
//
// Threads: as for the runner.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/calls_in_flight.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/testing/activity.hpp>
#include <knell/detail/testing/runner.hpp>
#include <knell/testing/manual_clock.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

template <>
class pace<testing::manual_clock> {
 public:
  using time = time_point;

  template <runnable... Sources>
  explicit pace(const testing::manual_clock& clock, Sources&... sources) : clock_(clock) {
    ((event_loop<Sources> ? loops_.push_back(&sources) : void()), ...);
    if (!loops_.empty()) activity_.emplace();
  }

  [[nodiscard]] time now() const noexcept { return clock_.now(); }
  void move_to(time next) const noexcept { clock_.set(next); }
  [[nodiscard]] bool reads(time_point sources_now) const noexcept { return sources_now == now(); }
  static time time_of(time_point wake, const pollable auto& /*source*/) noexcept { return wake; }

  static time next_due() noexcept { return never; }
  static std::size_t woken() noexcept { return 0; }
  static bool has_only_alarms() noexcept { return true; }
  static bool search_alarms(const auto& /*step_to*/) noexcept { return false; }

  // What other threads and sockets do reaches the test through an io_context.
  [[nodiscard]] bool needs_look() const noexcept { return activity_.has_value(); }

  std::string look() {
    if (!activity_) return {};
    return activity_->look(
        [this] { return std::ranges::any_of(loops_, call_in_flight::is_on) ? call_in_flight_cause : ""; });
  }

 private:
  const testing::manual_clock& clock_;
  std::vector<const void*> loops_;
  std::optional<activity> activity_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
