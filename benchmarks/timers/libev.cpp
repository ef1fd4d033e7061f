// libev: a 4-ary heap. Its manual advises ev_timer_again to move a timer.
#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>

#include <ev.h>

#include "timers/workloads.hpp"

namespace timers {
namespace {

class on_libev {
 public:
  on_libev(std::size_t orders, tally& expired) : expired_(expired), timers_(orders) {
    suite::expect(loop_ != nullptr, "libev makes a loop");
    ev_set_userdata(loop_.get(), this);
  }

  void schedule(order which, delay after) {
    ev_timer* const timer = &timers_[which];
    ev_timer_init(timer, on_expiry, seconds(after), 0);
    ev_timer_start(loop_.get(), timer);
  }

  void cancel(order which) { ev_timer_stop(loop_.get(), &timers_[which]); }

  void reschedule(order which, delay after) {
    timers_[which].repeat = seconds(after);
    ev_timer_again(loop_.get(), &timers_[which]);
    timers_[which].repeat = 0;
  }

  void run() { ev_run(loop_.get(), EVRUN_NOWAIT); }

 private:
  static ev_tstamp seconds(delay span) { return static_cast<ev_tstamp>(span.count()) * 1e-6; }

  static void on_expiry(struct ev_loop* loop, ev_timer* timer, int /*events*/) {
    auto& self = *static_cast<on_libev*>(ev_userdata(loop));
    self.expired_.add(static_cast<std::size_t>(timer - self.timers_.data()));
  }

  tally& expired_;
  std::vector<ev_timer> timers_;
  std::unique_ptr<struct ev_loop, decltype(&ev_loop_destroy)> loop_{ev_loop_new(EVFLAG_AUTO),
                                                                    &ev_loop_destroy};
};

}  // namespace
}  // namespace timers

void suite::add_libev(const scale& size) { timers::add_workloads<timers::on_libev>("libev", size); }
