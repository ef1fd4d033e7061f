// The watchers that wait for deadlines' outcomes. They are stored outside the nodes, because most deadlines
// have none.
//
// Threads: one owner. Watchers are moved to another list under the scheduler's lock, and notified outside it.
#pragma once

#include <map>
#include <memory>
#include <utility>

#include <knell/detail/scheduler/node.hpp>
#include <knell/detail/util/error_sink.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/watcher.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class watchers {
 public:
  void add(node& watched, std::shared_ptr<watcher> waiting) {
    by_node_.emplace(&watched, std::move(waiting));
    watched.watched = true;
  }

  // The caller must own `waiting` too, so that it is not destroyed here.
  void remove(const node& watched, const watcher& waiting) noexcept {
    for (auto [each, end] = by_node_.equal_range(&watched); each != end; ++each) {
      if (each->second.get() == &waiting) {
        by_node_.erase(each);
        return;
      }
    }
  }

  void move_to(watchers& other, const node& watched) noexcept {
    if (!watched.watched) return;
    for (auto [each, end] = by_node_.equal_range(&watched); each != end;)
      other.by_node_.insert(by_node_.extract(each++));
  }

  // Notifies and removes the watchers of one node.
  void finish(const node& watched, const error_sink& errors) noexcept {
    if (by_node_.empty()) return;
    for (auto [each, end] = by_node_.equal_range(&watched); each != end; each = by_node_.erase(each)) {
      watcher& waiting = *each->second;
      errors.report(attempt([&] { waiting.finish(watched.outcome.state()); }));
    }
  }

 private:
  std::multimap<const node*, std::shared_ptr<watcher>> by_node_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
