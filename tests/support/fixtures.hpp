// Small things that many tests share.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <future>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include <knell/scheduler.hpp>
#include <knell/testing.hpp>
#include <knell/wheel.hpp>

#include "support/catch.hpp"
#include "support/patience.hpp"

namespace support {

inline constexpr knell::time_point t0{std::chrono::seconds(1'700'000'000)};
inline constexpr knell::duration tick{1};  // a nanosecond; with libc++, a microsecond

// A scheduler on a manual clock, and a handler that counts.
struct shop {
  knell::testing::manual_clock clock{t0};
  knell::scheduler scheduler{clock};
  int expiries = 0;

  auto count_expiry() {
    return [this] { ++expiries; };
  }
  knell::deadline order() { return scheduler.after(std::chrono::minutes(30), count_expiry()); }
};

template <class T, class TimePoint>
std::vector<T> deliver(knell::wheel<T, TimePoint>& wheel, std::type_identity_t<TimePoint> now,
                       std::size_t limit = knell::no_limit) {
  std::vector<T> values;
  const std::size_t count = wheel.advance(now, [&](T&& value) { values.push_back(std::move(value)); }, limit);
  REQUIRE(count == values.size());
  return values;
}

inline std::vector<int> up_to(int count) {
  std::vector<int> numbers(static_cast<std::size_t>(count));
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// Runs `action` when the last copy is destroyed.
inline std::shared_ptr<void> on_destruction(std::function<void()> action) {
  return {nullptr, [last_words = std::move(action)](void* /*none*/) { last_words(); }};
}

template <class T>
T await(std::future<T>& result) {
  REQUIRE(result.wait_for(patience) == std::future_status::ready);
  return result.get();
}

template <class T>
T await(std::future<T>&& result) {
  return await(result);
}

}  // namespace support
