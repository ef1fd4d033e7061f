// A server's clock between two answers: the time in the last one, moved on by steady_clock.
//
// Invariant: it is behind the server's, if anything, so nothing expires early by it. This machine's wall
// clock has no part in recent().
// Threads: thread-safe.
#pragma once

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>

#include <knell/clock.hpp>
#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/util/saturate.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class server_clock {
 public:
  // The server read `time` at some moment between `asked` and `answered`.
  void learn(time_point time, steady_time asked, steady_time answered = std::chrono::steady_clock::now()) {
    const std::scoped_lock lock(mutex_);
    if (last_ && asked < last_->asked) return;
    // A slow answer is already old, and what we had may be closer, unless the server's clock has gone back.
    if (last_ && last_->at(asked) <= time) time = (std::max)(time, last_->at(answered));
    last_ = {time, asked, answered};
  }

  // Empty if the server should be asked again, since its clock may have been set.
  [[nodiscard]] std::optional<time_point> recent(steady_time now = std::chrono::steady_clock::now()) const {
    const std::scoped_lock lock(mutex_);
    if (!last_ || now - last_->asked > trusted_for) return std::nullopt;
    return last_->at(now);
  }

  // However old the last answer is. With none, it is this machine's clock.
  [[nodiscard]] time_point estimate() const {
    const std::scoped_lock lock(mutex_);
    return last_ ? last_->at(std::chrono::steady_clock::now()) : std::chrono::system_clock::now();
  }

 private:
  static constexpr std::chrono::seconds trusted_for{2};

  struct reading {
    time_point time;
    steady_time asked;
    steady_time answered;

    // NTP may slew either clock by 0.05%.
    [[nodiscard]] time_point at(steady_time now) const noexcept {
      const auto passed = std::chrono::floor<duration>(now - answered);
      return saturating_add(time, passed - (std::chrono::abs(passed) / 1000));
    }
  };

  mutable std::mutex mutex_;
  std::optional<reading> last_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
