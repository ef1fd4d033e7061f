// knell's wheel, with an 8-byte value and an id for each order.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <knell/wheel.hpp>

#include "timers/workloads.hpp"

namespace timers {
namespace {

class on_wheel {
 public:
  on_wheel(std::size_t orders, tally& expired) : expired_(expired), ids_(orders) { wheel_.reserve(orders); }

  void schedule(order which, delay after) { ids_[which] = wheel_.schedule(now_ + after, which); }
  void cancel(order which) { wheel_.cancel(ids_[which]); }
  void reschedule(order which, delay after) { wheel_.reschedule(ids_[which], now_ + after); }

  void run() {
    now_ = std::chrono::system_clock::now();
    wheel_.advance(now_, [this](std::uint64_t which) { expired_.add(which); });
  }

 private:
  tally& expired_;
  knell::time_point now_ = std::chrono::system_clock::now();
  knell::wheel<std::uint64_t> wheel_{now_};
  std::vector<knell::timer_id> ids_;
};

}  // namespace
}  // namespace timers

void suite::add_wheel(const scale& size) {
  timers::add_workloads<timers::on_wheel>("wheel", size);
  timers::add_tenfold<timers::on_wheel>("wheel", size);
}
