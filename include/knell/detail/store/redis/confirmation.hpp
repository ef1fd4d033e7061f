// Waits until a write that a primary has made would survive a failover.
//
// Any replica may be the one that is promoted, so every live replica must have the write. A promoted replica
// leaves its old primary, which may go on taking writes for many seconds. So whenever a replica has gone, or
// may have gone unseen by a new or idle connection, the Sentinels or the cluster's replicas are asked.
//
// Threads: one owner of the connection.
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <exception>
#include <string>
#include <utility>

#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/store/redis/connection.hpp>
#include <knell/detail/store/redis/durability.hpp>
#include <knell/detail/store/redis/reply.hpp>
#include <knell/detail/store/redis/settings.hpp>
#include <knell/detail/util/failure.hpp>
#include <knell/detail/util/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI {

// `info` is the answer to INFO replication, from after the write. Returns how many replicas are live.
std::size_t count_replicas(connection& primary, const reply& info,
                           const std::invocable auto& check_still_primary) {
  // In this time a replica cannot join, be found, and be promoted.
  constexpr std::chrono::seconds longest_unwatched(2);
  if (info_field(info.text(), "role") != "master")
    refuse(primary.node(), store_fault::unavailable, "it is no longer a primary");
  const steady_time now = std::chrono::steady_clock::now();
  const std::size_t live = live_replicas(info.text());
  const replica_count before = primary.replicas.value_or(replica_count());
  if (live < before.live || before.seen_at < now - longest_unwatched) check_still_primary();
  primary.replicas = {live, now};
  return live;
}

// Throws a store_error whose may_have_written() is true. It waits for half of the timeout, in short parts, so
// that it notices a replica that goes meanwhile.
void confirm_write(connection& primary, const settings& how, const std::invocable auto& check_still_primary) {
  const std::exception_ptr error = attempt([&] {
    const time_limit limit(how.timeout / 2);
    for (reply info = primary.replication();;
         info = primary.call({"INFO", "replication"}, time_limit(how.timeout))) {
      const std::size_t live = primary.replicas ? count_replicas(primary, info, check_still_primary) : 0;
      const std::size_t wanted = (std::max)(live, how.wait_for_replicas);
      if (wanted == 0) return;
      const std::string count = std::to_string(wanted);
      const auto confirmed =
          primary.demand({"WAIT", count, "100"}, time_limit(how.timeout + std::chrono::milliseconds(100)))
              .integer();
      if (std::cmp_greater_equal(confirmed, wanted)) return;
      if (limit.reached())
        refuse(
            primary.node(), store_fault::unavailable,
            "only " + std::to_string(confirmed) + " of " + count + " replicas confirmed the write in time");
    }
  });
  if (!error) return;
  primary.retire();
  fail<store_error>(store_fault::unavailable, message_of(error), true);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI
