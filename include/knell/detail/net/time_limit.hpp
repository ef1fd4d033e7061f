// How long a call to a server may still take, in real time.
#pragma once

#include <chrono>

#include <knell/clock.hpp>
#include <knell/detail/util/saturate.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

using steady_time = std::chrono::steady_clock::time_point;

class time_limit {
 public:
  explicit time_limit(duration span) noexcept
      : end_(saturating_add(std::chrono::steady_clock::now(), saturating_ceil<steady_time::duration>(span))) {
  }

  [[nodiscard]] steady_time end() const noexcept { return end_; }
  [[nodiscard]] bool reached() const noexcept { return std::chrono::steady_clock::now() >= end_; }

  [[nodiscard]] duration left() const noexcept {
    return saturating_ceil<duration>(time_until(end_, std::chrono::steady_clock::now()));
  }

 private:
  steady_time end_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
