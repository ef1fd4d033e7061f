// Counts the async_call operations that have yet to complete on each execution context, so that a test's
// run_for can wait for them. A context is known by its address, because run_for does not include Asio.
//
// Threads: thread-safe.
#pragma once

#include <mutex>
#include <set>

#include <knell/detail/base/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class call_in_flight {
 public:
  explicit call_in_flight(const void* context) {
    const std::scoped_lock lock(all().mutex);
    entry_ = all().contexts.insert(context);
  }
  call_in_flight(const call_in_flight&) = delete;
  call_in_flight& operator=(const call_in_flight&) = delete;

  ~call_in_flight() {
    const std::scoped_lock lock(all().mutex);
    all().contexts.erase(entry_);
  }

  static bool is_on(const void* context) {
    const std::scoped_lock lock(all().mutex);
    return all().contexts.contains(context);
  }

  static bool is_on_any() {
    const std::scoped_lock lock(all().mutex);
    return !all().contexts.empty();
  }

 private:
  struct table {
    std::mutex mutex;
    std::multiset<const void*> contexts;
  };

  // It is never destroyed, since a static thread pool may end its calls after it would have been.
  static table& all() {
    static auto* const only = new table();
    return *only;
  }

  std::multiset<const void*>::iterator entry_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
