// A store in Redis or a Redis Cluster, which instances on many machines may share. Link knell::redis.
//
// Threads: thread-safe: each call takes a connection from a pool.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/store/forwarding_store.hpp>
#include <knell/detail/store/redis/library.hpp>
#include <knell/store.hpp>
#include <knell/tls_files.hpp>

#define KNELL_DETAIL_HAS_REDIS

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

inline namespace KNELL_DETAIL_REDIS_ABI {

// Its own clock is the server's.
class redis_store final : public detail::forwarding_store {
 public:
  // Connects to redis://user:password@host:port/database, where all but the host may be left out.
  // Throws std::invalid_argument for a malformed URL, and store_error if the server cannot be used.
  explicit redis_store(std::string_view url, const redis_options& options = {});
};

}  // namespace KNELL_DETAIL_REDIS_ABI
}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/store/redis/store.ipp>
#endif
