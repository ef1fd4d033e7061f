// A timer for each order, and an atomic to decide the race that cancel() alone cannot. The timers are
// constructed once, outside the time.
#include <atomic>
#include <chrono>
#include <cstddef>
#include <deque>
#include <utility>

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>

#include "timers/real_time.hpp"
#include "timers/workloads.hpp"

namespace timers {
namespace {

using clock = std::chrono::steady_clock;

// Asio waits on a timer of the kernel's, which knows nothing of virtual time. This has it look at each poll.
struct never_wait {
  static clock::duration to_wait_duration(const auto& /*wanted*/) { return {}; }
};

template <class Timer>
class on_asio {
 public:
  on_asio(std::size_t orders, tally& expired) : expired_(expired) {
    while (orders_.size() < orders) orders_.emplace_back(io_);
  }

  void schedule(order which, delay after) { start(which, now_ + after); }
  void cancel(order which) { settle(which); }
  void reschedule(order which, delay after) { schedule(which, after); }

  void run() {
    now_ = clock::now();
    io_.poll();
  }

  void schedule_shared(order which, delay after) { start(which, clock::now() + after); }

  bool settle(order which) {
    const bool won = orders_[which].decide();
    if (won) orders_[which].timer.cancel();
    return won;
  }

  void tidy() { io_.poll(); }

 private:
  struct placed {
    explicit placed(asio::io_context& io) : timer(io) {}
    bool decide() { return !decided.exchange(true, std::memory_order_acq_rel); }

    Timer timer;
    std::atomic<bool> decided{false};
  };

  void start(order which, clock::time_point due) {
    placed& each = orders_[which];
    each.decided.store(false, std::memory_order_relaxed);
    each.timer.expires_at(due);
    each.timer.async_wait([this, which](const asio::error_code& error) {
      if (!error && orders_[which].decide()) expired_.add(which);
    });
  }

  tally& expired_;
  clock::time_point now_ = clock::now();
  asio::io_context io_;
  asio::executor_work_guard<asio::io_context::executor_type> keep_going_{io_.get_executor()};
  std::deque<placed> orders_;
};

class bare_timers {
 public:
  explicit bare_timers(asio::io_context& io) : io_(io) {}

  void after(delay wait, std::invocable auto handler) {
    timers_.emplace_back(io_, wait).async_wait([run = std::move(handler)](const asio::error_code& error) {
      if (!error) run();
    });
  }

 private:
  asio::io_context& io_;
  std::deque<asio::steady_timer> timers_;
};

}  // namespace
}  // namespace timers

void suite::add_asio(const scale& size) {
  using namespace timers;
  add_workloads<on_asio<asio::basic_waitable_timer<timers::clock, never_wait>>>("Asio", size);
  add_real_time<on_asio<asio::steady_timer>, bare_timers>("Asio", size);
}
