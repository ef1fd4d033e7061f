// All that the library knows of a test's virtual time: whether it is on, and what is holding it still.
//
// Invariant: with no virtual time, a real_pause touches no shared memory but to read one flag.
// Threads: thread-safe. A real_pause belongs to the thread that made it.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <optional>
#include <utility>

#include <knell/detail/base/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

inline constinit std::atomic<bool> is_time_virtual{false};

// A test's clock does not move while one of these lives.
class time_hold {
 public:
  enum class kind { user, lookup, spin, sqlite, server, idling };
  static constexpr std::size_t kinds = 6;

  time_hold() = default;  // holds nothing
  explicit time_hold(kind why) noexcept : count_(&counts.at(static_cast<std::size_t>(why))) { ++*count_; }
  time_hold(time_hold&& other) noexcept : count_(std::exchange(other.count_, nullptr)) {}
  time_hold& operator=(time_hold other) noexcept {
    std::swap(count_, other.count_);
    return *this;
  }
  ~time_hold() {
    if (count_ != nullptr) --*count_;
  }

  static inline constinit std::array<std::atomic<int>, kinds> counts{};

 private:
  std::atomic<int>* count_ = nullptr;
};

// Marks a wait for something that takes real time, such as a lock or a server. Virtual time stands still
// meanwhile. This thread's timed waits are real, and its clocks run on from the virtual time at the real
// rate, so a time limit that was set before the pause still ends it.
class real_pause {
 public:
  explicit real_pause(time_hold::kind why) noexcept {
    if (!is_time_virtual.load(std::memory_order_relaxed) || current != nullptr) return;
    hold_ = time_hold(why);
    current = this;
  }
  real_pause(const real_pause&) = delete;
  real_pause& operator=(const real_pause&) = delete;
  ~real_pause() {
    if (current == this) current = nullptr;
  }

  static inline constinit thread_local real_pause* current = nullptr;  // the outermost
  mutable std::optional<std::chrono::nanoseconds> began;  // the real time of its first reading of a clock

 private:
  time_hold hold_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
