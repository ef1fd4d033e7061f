// knell's scheduler, with a 16-byte capture and a handle for each order. Each settle reads the clock, and
// dropping an order's former handle is part of scheduling it.
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <knell/asio.hpp>
#include <knell/scheduler.hpp>

#include "timers/real_time.hpp"
#include "timers/workloads.hpp"

namespace timers {
namespace {

class on_scheduler {
 public:
  on_scheduler(std::size_t orders, tally& expired) : expired_(expired), handles_(orders) {}

  void schedule(order which, delay after) { handles_[which] = scheduler_.at(now_ + after, handler(which)); }
  void cancel(order which) { settle(which); }
  void reschedule(order which, delay after) { static_cast<void>(handles_[which].reschedule(now_ + after)); }

  void run() {
    now_ = scheduler_.now();
    scheduler_.poll();
  }

  void schedule_shared(order which, delay after) {
    handles_[which] = scheduler_.after(after, handler(which));
  }
  bool settle(order which) { return handles_[which].settle() == knell::verdict::won; }
  void tidy() { scheduler_.poll(); }

 private:
  struct expiry {
    void operator()() const { expired->add(which); }

    tally* expired;
    std::uint64_t which;
  };

  expiry handler(order which) { return {&expired_, which}; }

  tally& expired_;
  knell::scheduler scheduler_;
  knell::time_point now_ = scheduler_.now();
  std::vector<knell::deadline> handles_;
};

class driven_scheduler {
 public:
  explicit driven_scheduler(asio::io_context& io) : driver_(io.get_executor(), scheduler_) {}

  void after(delay wait, std::invocable auto handler) { scheduler_.after(wait, std::move(handler)); }

 private:
  knell::scheduler scheduler_;
  knell::asio_driver driver_;
};

void add_all(const std::string& name, const suite::scale& size) {
  add_workloads<on_scheduler>(name, size);
  add_real_time<on_scheduler, driven_scheduler>(name, size);
  suite::add("polling/" + name, suite::repeat::once,
             [&size] { return wait_for_poll<on_scheduler>(crowd((size.pending / 10) + 1)); });
}

}  // namespace
}  // namespace timers

void suite::add_scheduler(const scale& size) {
  timers::add_all("scheduler", size);
  timers::add_tenfold<timers::on_scheduler>("scheduler", size);
}
