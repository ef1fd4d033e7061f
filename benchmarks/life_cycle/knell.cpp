#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>

#include <knell/scheduler.hpp>
#include <knell/wheel.hpp>

#include "life_cycle/workload.hpp"

namespace life_cycle {
namespace {

constexpr std::chrono::minutes lead{15};

class on_wheel final : public contender {
 public:
  tally live(const workload& work) override {
    tally expired;
    ids_.resize(work.orders());
    for (std::size_t i = 0; i < work.orders(); ++i)
      ids_[i] = wheel_.schedule(now_ + lead + work.due_after[i], i);
    for (const auto i : work.paid) wheel_.cancel(ids_[i]);
    now_ += lead + workload::span;
    wheel_.advance(now_, [&](std::size_t order) { expired.add(order); });
    return expired;
  }

 private:
  knell::time_point now_ = std::chrono::system_clock::now();
  knell::wheel<std::size_t> wheel_{now_};
  std::vector<knell::timer_id> ids_;
};

// Reads the real clock, so that each settle pays for that as it does in production, and can also jump.
struct jumping_clock {
  [[nodiscard]] knell::time_point now() const { return real.now() + *jumped; }

  knell::monotonic_clock real;
  const knell::duration* jumped;
};

// Dropping the former life's handles is part of the time.
class on_scheduler final : public contender {
 public:
  tally live(const workload& work) override {
    tally expired;
    deadlines_.resize(work.orders());
    const knell::time_point first = scheduler_.now() + lead;
    for (std::size_t i = 0; i < work.orders(); ++i) {
      deadlines_[i] = scheduler_.at(first + work.due_after[i], [&expired, i] { expired.add(i); });
    }
    for (const auto i : work.paid) static_cast<void>(deadlines_[i].settle());
    jumped_ += lead + workload::span;
    scheduler_.poll();
    return expired;
  }

 private:
  knell::duration jumped_{};
  knell::scheduler scheduler_{jumping_clock{{}, &jumped_}};
  std::vector<knell::deadline> deadlines_;
};

}  // namespace

std::unique_ptr<contender> make_wheel() { return std::make_unique<on_wheel>(); }
std::unique_ptr<contender> make_scheduler() { return std::make_unique<on_scheduler>(); }

}  // namespace life_cycle
