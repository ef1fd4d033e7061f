// Chooses the records that a worker should take from the queues of the names that have limits, and works out
// when there will next be one.
//
// Threads: the caller holds the worker's commit mutex, except for next_wake(), which is thread-safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/topic/queues.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/worker/claim_budget.hpp>
#include <knell/detail/records/worker/search.hpp>
#include <knell/detail/records/worker/worker_setup.hpp>
#include <knell/detail/stores/want.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class queue_reader {
 public:
  queue_reader(topic_context& at, const worker_setup& setup) noexcept : at_(at), setup_(setup) {}

  name_set backlog;  // the names for which the last choice found records waiting
  name_set
      misfiled;  // the keys of the last choice that need no slot, because they only have to be filed anew

  // Returns the keys of up to `size` records for which there is room, oldest first among all the queues.
  std::vector<std::string> choose(const search& pass, const claim_budget& room, std::size_t size) {
    const claim_budget best = room.at_best(at_.steady_now());
    std::multimap<std::string, std::pair<std::string, std::vector<task>>> by_age;
    std::string queue;
    claim_budget left;
    std::size_t found = 0;
    bool has_passed = false;
    backlog.clear();
    misfiled.clear();
    walk_queues(at_, use::changing, [&](const row& each, std::vector<task> ready) {
      if (queue != queue_of(each)) {
        queue = queue_of(each);
        left = best;
        found = 0;
        for (const task& owed : ready) backlog.emplace(name_of(owed.id));
      }
      if (pass.was_passed_over(each)) {
        const bool is_open = is_misfiled(ready) || room.opens_at(ready, setup_) <= at_.steady_now();
        has_passed = has_passed || is_open;
        return is_open;
      }
      if (!takes(left, ready)) return false;
      if (is_misfiled(ready)) misfiled.insert(each.key);
      by_age.emplace(each.wants.substr(queue.size()), std::pair(each.key, std::move(ready)));
      return ++found < size;
    });

    std::vector<std::string> keys;
    left = best;
    for (auto& [since, each] : by_age) {
      if (keys.size() < size && takes(left, each.second)) keys.push_back(std::move(each.first));
    }
    is_stuck_ = has_passed && keys.empty();
    return keys;
  }

  // Returns a time on the wall clock. If the oldest rows could not be claimed, for example because they are
  // locked, it is slightly in the future so that the caller does not spin.
  time_point next_wake(const claim_budget& room, moment now) {
    time_point first = never;
    walk_queues(at_, use::changing, [&](const row& /*oldest*/, const std::vector<task>& ready) {
      first = (std::min)(first, is_misfiled(ready) ? now.steady : room.opens_at(ready, setup_));
      return false;
    });
    if (first > now.steady) return now.to_wall(first);
    return is_stuck_ ? saturating_add(now.wall, worker_setup::stuck_pause) : now.wall;
  }

 private:
  // What the record waited for may since have been paused or retired, or the clock put back.
  [[nodiscard]] bool is_misfiled(const std::vector<task>& ready) const {
    const shared_rules rules = at_.rules();
    return std::ranges::none_of(ready, [&](const task& each) { return rules->has_queue(name_of(each.id)); });
  }

  bool takes(claim_budget& left, const std::vector<task>& ready) const {
    return is_misfiled(ready) ||
           std::ranges::count_if(ready, [&](const task& each) { return left.admits(each, setup_); }) > 0;
  }

  topic_context& at_;
  const worker_setup& setup_;
  std::atomic<bool> is_stuck_{false};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
