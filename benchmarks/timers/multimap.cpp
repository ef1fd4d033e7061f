// The plain baseline: a std::multimap by due time, and an iterator for each order. The hint makes a fixed
// timeout cheap.
#include <chrono>
#include <cstddef>
#include <map>
#include <utility>
#include <vector>

#include "timers/workloads.hpp"

namespace timers {
namespace {

class on_multimap {
 public:
  on_multimap(std::size_t orders, tally& expired) : expired_(expired), places_(orders) {}

  void schedule(order which, delay after) {
    places_[which] = by_time_.emplace_hint(by_time_.end(), now_ + after, which);
  }
  void cancel(order which) { by_time_.erase(places_[which]); }

  void reschedule(order which, delay after) {
    auto node = by_time_.extract(places_[which]);
    node.key() = now_ + after;
    places_[which] = by_time_.insert(std::move(node));
  }

  void run() {
    now_ = clock::now();
    for (auto first = by_time_.begin(); first != by_time_.end() && first->first <= now_;
         first = by_time_.erase(first)) {
      expired_.add(first->second);
    }
  }

 private:
  using clock = std::chrono::steady_clock;
  using timers = std::multimap<clock::time_point, order>;

  tally& expired_;
  clock::time_point now_ = clock::now();
  timers by_time_;
  std::vector<timers::iterator> places_;
};

}  // namespace
}  // namespace timers

void suite::add_multimap(const scale& size) { timers::add_workloads<timers::on_multimap>("multimap", size); }
