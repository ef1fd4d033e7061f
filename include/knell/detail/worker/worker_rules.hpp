// What the worker's pure parts are told about their ledger, and the spans of time that follow from its lease.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

#include <knell/clock.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/worker/handlers.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct worker_rules {
  // The payloads that one read returns, give or take a record. With twice that in hand, nothing is claimed
  // ahead.
  static constexpr std::size_t most_bytes_read = std::size_t{16} << 20U;
  // How soon a write is tried again when somebody's transaction has locked the row.
  static constexpr duration locked_pause = std::chrono::milliseconds(100);

  const topic_id& topic;
  const handlers& declared;
  const worker_options& options;

  [[nodiscard]] duration lease() const noexcept { return options.lease.get(); }

  // How much work is claimed ahead of the free slots, and the longest that a result waits to share a commit.
  [[nodiscard]] duration horizon() const noexcept {
    return (std::min)(duration(std::chrono::milliseconds(250)), part_of_lease(20));
  }

  // A task that has not started by then is given back. So a handler starts with nine tenths of a lease.
  [[nodiscard]] duration longest_in_queue() const noexcept { return part_of_lease(10); }

  [[nodiscard]] duration renewal_interval() const noexcept { return part_of_lease(4); }

 private:
  [[nodiscard]] duration part_of_lease(int parts) const noexcept {
    return (std::max)(lease() / parts, duration(1));
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
