// The least that an idle timeout can cost: an intrusive list, in which a timer moves to the back. It is no
// timer library, since it is right only if every timeout has the same length.
#include <chrono>
#include <cstddef>
#include <vector>

#include "suite/suite.hpp"
#include "timers/orders.hpp"
#include "timers/workloads.hpp"

namespace timers {
namespace {

class bare_list {
 public:
  bare_list(std::size_t orders, tally& expired) : expired_(expired), links_(orders) {}

  void schedule(order which, delay after) {
    link& added = links_[which] = {ends_.before, &ends_, now_ + after};
    ends_.before = added.before->after = &added;
  }

  void cancel(order which) {
    const link& gone = links_[which];
    gone.before->after = gone.after;
    gone.after->before = gone.before;
  }

  void reschedule(order which, delay after) {
    cancel(which);
    schedule(which, after);
  }

  void run() {
    now_ = std::chrono::steady_clock::now();
    while (ends_.after != &ends_ && ends_.after->due <= now_) {
      const auto first = static_cast<order>(ends_.after - links_.data());
      cancel(first);
      expired_.add(first);
    }
  }

 private:
  struct link {
    link* before;
    link* after;
    std::chrono::steady_clock::time_point due;
  };

  tally& expired_;
  std::vector<link> links_;
  link ends_{&ends_, &ends_, {}};
  std::chrono::steady_clock::time_point now_ = std::chrono::steady_clock::now();
};

}  // namespace
}  // namespace timers

void suite::add_list(const scale& size) { timers::add_idle<timers::bare_list>("list", size); }
