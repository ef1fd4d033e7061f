// The options of a redis_store. knell/store/redis.hpp includes this.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

#include <knell/clock.hpp>
#include <knell/tls_files.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

struct redis_options {
  // For getting a connection to the right node, and again for each round trip. Keep it well under the lease.
  detail::saturating_duration timeout = std::chrono::seconds(10);
  // To each node, opened as calls need them. While there is a driver, one more listens for hints.
  std::size_t max_connections = 8;
  // Whether to publish a new earliest deadline to other instances, and subscribe to theirs.
  bool hints = true;
  // What the name of every key, and of the hints' channel, starts with.
  std::string prefix = "knell";
  // Turn it off only for a server that is known to evict nothing, and does not allow INFO.
  bool check_eviction = true;
  tls_files tls{};
  // The name that every server's certificate must have. By default it is the host that was dialled.
  std::string tls_name{};
  // The URLs of Sentinels, which are asked where the primary is. The store's own URL then has the primary's
  // name in place of a host.
  std::vector<std::string> sentinels{};
  // A write waits until this many replicas have it, and otherwise throws with may_have_written().
  std::size_t wait_for_replicas = 0;
};

}  // namespace knell::inline KNELL_DETAIL_ABI
