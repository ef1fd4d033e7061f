// Answers whether anything can still run at this instant, for both kinds of clock, and waits while it can.
//
// Invariant: after a look that finds nothing, only the caller, a real timer or another process can make
// anything run. So a caller looks first and polls second. The other way round, a result could slip between.
// Threads: an object belongs to the thread that made it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <string>
#include <thread>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/testing/kernel.hpp>
#include <knell/detail/testing/sockets.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// How long time may be held, in real time. Only knell's own tests change it.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
inline constinit std::atomic<std::chrono::milliseconds> longest_hold{std::chrono::minutes(1)};

inline constexpr const char* call_in_flight_cause = "an async_call or an awaited request has not returned";

class activity {
 public:
  explicit activity([[maybe_unused]] int ignored_thread = 0)
#ifdef __linux__
      : threads_(ignored_thread)
#endif
  {
  }

  // Says what can still run, or returns an empty string. `also` does the same for what only the caller knows.
  std::string look(const std::invocable auto& also) {
    const auto find_held = [&] {
      std::string found = find_hold();
      if (found.empty()) found = also();
#ifdef __linux__
      if (found.empty()) found = sockets_.find_sending();
#endif
      return found;
    };
#ifdef __linux__
    return threads_.find_running(find_held);
#else
    return find_held();
#endif
  }

 private:
  static std::string find_hold() {
    static constexpr std::array<const char*, time_hold::kinds> causes{
        "a hold() is alive",
        "a name lookup has not returned",
        "a thread waits for a scheduler's lock or for a handler that is running",
        "a call to SQLite waits for a lock",
        "a store waits for its server",
        "another thread waits to move a clock"};
    for (std::size_t kind = 0; kind < causes.size(); ++kind) {
      if (time_hold::counts.at(kind) > 0) return causes.at(kind);
    }
    return {};
  }

#ifdef __linux__
  kernel::other_threads threads_;
  kernel::sockets sockets_;
#endif
};

// One spell of waiting for time to be let go.
class stall {
 public:
  // Lets the others run for a moment. Returns false once the spell has lasted too long.
  bool pause() {
    constexpr unsigned yields = 16;
    constexpr std::chrono::nanoseconds least = std::chrono::microseconds(10);
    constexpr std::chrono::nanoseconds most = std::chrono::milliseconds(2);
    if (++pauses_ <= yields) {
      std::this_thread::yield();
      return true;
    }
    const real_pause real(time_hold::kind::idling);
    const auto began = std::chrono::steady_clock::now();
    std::this_thread::sleep_for(std::clamp(waited_ / 4, least, most));
    waited_ += std::chrono::steady_clock::now() - began;
    return waited_ < longest_hold.load();
  }

  static std::string complaint(const std::string& cause) {
    return "knell: time cannot move on: after a minute of real time, " + cause;
  }

 private:
  unsigned pauses_ = 0;
  std::chrono::nanoseconds waited_{};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
