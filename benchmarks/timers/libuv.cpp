// libuv: a binary heap of pointers, in whole milliseconds.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <uv.h>

#include "timers/workloads.hpp"

namespace timers {
namespace {

class on_libuv {
 public:
  on_libuv(std::size_t orders, tally& expired) : expired_(expired), timers_(orders) {
    suite::expect(uv_loop_init(&loop_) == 0, "libuv makes a loop");
    loop_.data = this;
    for (uv_timer_t& each : timers_) uv_timer_init(&loop_, &each);
  }
  on_libuv(const on_libuv&) = delete;
  on_libuv& operator=(const on_libuv&) = delete;

  ~on_libuv() {
    for (uv_timer_t& each : timers_) uv_close(reinterpret_cast<uv_handle_t*>(&each), nullptr);
    run();
    uv_loop_close(&loop_);
  }

  void schedule(order which, delay after) {
    const auto whole = std::chrono::ceil<std::chrono::milliseconds>(after);
    uv_timer_start(&timers_[which], on_expiry, static_cast<std::uint64_t>(whole.count()), 0);
  }

  void cancel(order which) { uv_timer_stop(&timers_[which]); }
  void reschedule(order which, delay after) { schedule(which, after); }
  void run() { uv_run(&loop_, UV_RUN_NOWAIT); }

 private:
  static void on_expiry(uv_timer_t* timer) {
    auto& self = *static_cast<on_libuv*>(timer->loop->data);
    self.expired_.add(static_cast<std::size_t>(timer - self.timers_.data()));
  }

  tally& expired_;
  std::vector<uv_timer_t> timers_;
  uv_loop_t loop_{};
};

}  // namespace
}  // namespace timers

void suite::add_libuv(const scale& size) { timers::add_workloads<timers::on_libuv>("libuv", size); }
