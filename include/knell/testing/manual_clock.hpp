// A clock for tests, which moves only when it is told to. Moving it does not run any handler.
//
// Threads: thread-safe. Copies share one time.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include <knell/clock.hpp>
#include <knell/detail/util/saturate.hpp>

namespace knell::inline KNELL_DETAIL_ABI::testing {

class manual_clock {
 public:
  // Starts at 2025-01-01 00:00:00 UTC.
  manual_clock() : manual_clock(std::chrono::sys_days(std::chrono::year(2025) / 1 / 1)) {}
  explicit manual_clock(detail::saturating_time start)
      : now_(std::make_shared<std::atomic<time_point>>(start.get())) {}

  // A move makes a copy, so a manual_clock is never left empty.
  manual_clock(const manual_clock&) = default;
  manual_clock& operator=(const manual_clock&) = default;
  ~manual_clock() = default;

  [[nodiscard]] time_point now() const noexcept { return now_->load(); }

  // A negative span moves the clock back.
  void advance(detail::saturating_duration span) const noexcept {
    time_point seen = now();
    while (!now_->compare_exchange_weak(seen, detail::saturating_add(seen, span.get()))) {
    }
  }

  // `time` may be earlier than now().
  void set(detail::saturating_time time) const noexcept { now_->store(time.get()); }

 private:
  std::shared_ptr<std::atomic<time_point>> now_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::testing
