// The orders that every contender gets: the same due times, and the same payments.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <tuple>
#include <vector>

#include "history/read.hpp"

namespace timers {

using namespace std::chrono_literals;
using delay = std::chrono::microseconds;
using order = std::uint32_t;

inline constexpr delay timeout = 30min;
inline constexpr std::size_t percent_paid = 57;  // as among real orders, within 30 minutes

// Which orders expired, in a form that is cheap to keep and to check.
struct tally {
  void add(std::uint64_t expired) {
    ++count;
    sum += expired;
  }
  friend bool operator==(const tally&, const tally&) = default;

  std::uint64_t count = 0;
  std::uint64_t sum = 0;
};

// Due at random microseconds, from `least` to the timeout.
struct crowd {
  explicit crowd(std::size_t size, delay least = timeout / 2) : delays(size), shuffled(size) {
    std::mt19937_64 random(1);
    std::uniform_int_distribution<delay::rep> draw(least.count(), timeout.count() - 1);
    for (delay& each : delays) each = delay(draw(random));
    std::iota(shuffled.begin(), shuffled.end(), order{0});
    std::ranges::shuffle(shuffled, random);
    for (const order each : shuffled) all.add(each);
    for (const order each : std::span(shuffled).subspan(paid().size())) unpaid.add(each);
  }

  [[nodiscard]] std::size_t size() const { return delays.size(); }
  [[nodiscard]] std::span<const order> paid() const {
    return std::span(shuffled).first(size() * percent_paid / 100);
  }

  std::vector<delay> delays;
  std::vector<order> shuffled;
  tally all;
  tally unpaid;
};

// Orders with the fixed timeout, placed and paid as time passes. A late payment does nothing, and is left
// out.
struct script {
  struct event {
    delay at;
    order which;
    bool pays;
  };

  void add(delay placed, delay until_paid) {
    events.push_back({placed, orders, false});
    if (until_paid < timeout) {
      events.push_back({placed + until_paid, orders, true});
    } else {
      unpaid.add(orders);
    }
    ++orders;
  }

  void sort() {
    std::ranges::sort(events, {},
                      [](const event& each) { return std::tuple(each.at, each.which, each.pays); });
  }

  std::vector<event> events;
  order orders = 0;
  tally unpaid;
};

// An hour's, in steps of 10 ms, at a rate that has about `pending` open at once.
inline script steady_trade(std::size_t pending) {
  constexpr delay step = 10ms;
  const std::size_t count = pending * 14 / 5;
  std::mt19937_64 random(2);
  script made;
  for (std::size_t i = 0; i < count; ++i) {
    const auto steps = [&](std::size_t whole) { return step * static_cast<delay::rep>(whole); };
    const bool is_paid = random() % 100 < percent_paid;
    made.add(steps(i * (1h / step) / count), is_paid ? steps(random() % (timeout / step)) : timeout);
  }
  made.sort();
  return made;
}

inline script script_of(const std::vector<history::order>& orders) {
  const auto start = std::ranges::min(orders, {}, &history::order::placed).placed;
  script made;
  for (const history::order& each : orders) {
    made.add(each.placed - start, each.paid ? std::max<delay>(*each.paid - each.placed, 0s) : timeout);
  }
  made.sort();
  return made;
}

}  // namespace timers
