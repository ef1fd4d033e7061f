// An order's life: schedule all, cancel 57% in random order, then fire the rest. Every contender gets the
// same due times and the same cancellations.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

namespace life_cycle {

struct workload {
  static constexpr std::chrono::microseconds span = std::chrono::minutes(15);
  static constexpr std::size_t percent_paid = 57;  // as among real orders, within 30 minutes

  explicit workload(std::size_t orders) : due_after(orders), paid(orders) {
    std::mt19937_64 random(1);
    std::uniform_int_distribution<std::chrono::microseconds::rep> within_span(0, span.count() - 1);
    for (auto& offset : due_after) offset = std::chrono::microseconds(within_span(random));
    std::iota(paid.begin(), paid.end(), 0U);
    std::ranges::shuffle(paid, random);
    paid.resize(orders * percent_paid / 100);
  }

  [[nodiscard]] std::size_t orders() const { return due_after.size(); }

  std::vector<std::chrono::microseconds> due_after;
  std::vector<std::uint32_t> paid;
};

// Which orders expired, in a form that is cheap to keep and to check.
struct tally {
  void add(std::size_t order) {
    ++count;
    sum += order;
  }
  friend bool operator==(const tally&, const tally&) = default;

  std::uint64_t count = 0;
  std::uint64_t sum = 0;
};

// Keeps its memory from one life to the next.
class contender {
 public:
  virtual ~contender() = default;
  virtual tally live(const workload& work) = 0;
};

std::unique_ptr<contender> make_wheel();
std::unique_ptr<contender> make_scheduler();
std::unique_ptr<contender> make_libev();
std::unique_ptr<contender> make_asio();

}  // namespace life_cycle
