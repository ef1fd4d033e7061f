// A store in Redis or a Redis Cluster, which instances on many machines may share. Link knell::redis.
//
// Threads: thread-safe. Each call takes a connection from a pool.
#pragma once

#include <string_view>

#include <knell/detail/stores/redis/library.hpp>
#include <knell/store.hpp>
#include <knell/store/redis/options.hpp>

#define KNELL_DETAIL_HAS_REDIS

namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_REDIS_ABI {

// The store's clock is the server's clock.
class redis_store final : public store {
 public:
  // Connects to redis://user:password@host:port/database, where all but the host may be left out.
  // Throws std::invalid_argument for a malformed URL, and store_error if the server cannot be used.
  //
  // Replicas: a write waits half the timeout for them. When one is missing, or a connection is new or has not
  // written for 2 s, the store asks the Sentinels, or the cluster's replicas, who is the primary and which
  // replicas are up. A server that does not answer in 0.5 s is passed over for 30 s. Without Sentinel or
  // Cluster, 3 s of silence counts as down.
  //
  // Sentinel: each new connection asks the Sentinels in turn for the primary, and checks it with ROLE.
  //
  // Cluster: MOVED and ASK are followed, and a call waits out a move or a failover. A topic's clock is its
  // node's. No command has more than 3,999 arguments, which is the limit of ElastiCache Serverless.
  explicit redis_store(std::string_view url, const redis_options& options = {});
};

}  // namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_REDIS_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/stores/redis/store.ipp>
#endif
