// The configuration that the worker's pure parts can read, and the intervals that are derived from the lease.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

#include <knell/clock.hpp>
#include <knell/detail/handler/handlers.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct worker_rules {
  // The most bytes that one read returns, give or take one record. While the worker holds twice this much, it
  // claims nothing beyond its free slots.
  static constexpr std::size_t most_bytes_read = std::size_t{16} << 20U;
  // How soon a write is tried again when somebody's transaction has locked the row.
  static constexpr duration locked_pause = std::chrono::milliseconds(100);

  const topic_id& topic;
  const handlers& declared;
  const worker_options& options;

  [[nodiscard]] duration lease() const noexcept { return options.lease.get(); }

  // How far ahead the worker claims work beyond its free slots. It is also the longest that a result waits in
  // order to share a commit with others.
  [[nodiscard]] duration horizon() const noexcept {
    return (std::min)(duration(std::chrono::milliseconds(250)), part_of_lease(20));
  }

  // A claimed task that has not started within this time is released, so that a handler starts with nine
  // tenths of the lease left.
  [[nodiscard]] duration longest_in_queue() const noexcept { return part_of_lease(10); }

  [[nodiscard]] duration renewal_interval() const noexcept { return part_of_lease(4); }

 private:
  [[nodiscard]] duration part_of_lease(int parts) const noexcept {
    return (std::max)(lease() / parts, duration(1));
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
