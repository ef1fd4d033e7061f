// libev's clock cannot jump, so its timers are set in the past. It notices only when the loop runs.
#include <chrono>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <vector>

#include <ev.h>

#include "life_cycle/workload.hpp"

namespace life_cycle {
namespace {

class on_libev final : public contender {
 public:
  tally live(const workload& work) override {
    if (!loop_) throw std::runtime_error("libev could not make a loop");
    expired_ = {};
    timers_.resize(work.orders());
    ev_set_userdata(loop_.get(), this);
    for (std::size_t i = 0; i < work.orders(); ++i) {
      ev_timer* const timer = &timers_[i];
      const std::chrono::duration<ev_tstamp> after = work.due_after[i] - workload::span;
      ev_timer_init(timer, on_expiry, after.count(), 0);
      ev_timer_start(loop_.get(), timer);
    }
    for (const auto i : work.paid) ev_timer_stop(loop_.get(), &timers_[i]);
    ev_run(loop_.get(), 0);
    return expired_;
  }

 private:
  static void on_expiry(struct ev_loop* loop, ev_timer* timer, int /*events*/) {
    auto& self = *static_cast<on_libev*>(ev_userdata(loop));
    self.expired_.add(static_cast<std::size_t>(timer - self.timers_.data()));
  }

  std::unique_ptr<struct ev_loop, decltype(&ev_loop_destroy)> loop_{ev_loop_new(EVFLAG_AUTO),
                                                                    &ev_loop_destroy};
  std::vector<ev_timer> timers_;
  tally expired_;
};

}  // namespace

std::unique_ptr<contender> make_libev() { return std::make_unique<on_libev>(); }

}  // namespace life_cycle
