// folly's HHWheelTimer on an EventBase, with its default ticks of 10 ms.
#include <chrono>
#include <cstddef>
#include <vector>

#include <folly/io/async/EventBase.h>
#include <folly/io/async/HHWheelTimer.h>

#include "suite/suite.hpp"
#include "timers/orders.hpp"
#include "timers/workloads.hpp"

namespace timers {
namespace {

class on_folly {
 public:
  on_folly(std::size_t orders, tally& expired) : callbacks_(orders) {
    for (order i = 0; i < orders; ++i) {
      callbacks_[i].expired = &expired;
      callbacks_[i].which = i;
    }
  }

  void schedule(order which, delay after) {
    wheel_->scheduleTimeout(&callbacks_[which], std::chrono::ceil<std::chrono::milliseconds>(after));
  }
  void cancel(order which) { callbacks_[which].cancelTimeout(); }
  void reschedule(order which, delay after) { schedule(which, after); }
  void run() { loop_.loopOnce(EVLOOP_NONBLOCK); }

 private:
  struct callback final : folly::HHWheelTimer::Callback {
    void timeoutExpired() noexcept override { expired->add(which); }

    tally* expired = nullptr;
    order which = 0;
  };

  folly::EventBase loop_;
  folly::HHWheelTimer::UniquePtr wheel_ = folly::HHWheelTimer::newTimer(&loop_);
  std::vector<callback> callbacks_;
};

}  // namespace
}  // namespace timers

void suite::add_peers(const scale& size) { timers::add_workloads<timers::on_folly>("folly", size); }
