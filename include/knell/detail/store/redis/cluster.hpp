// What a Redis Cluster's nodes say about one another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/store/redis/connection.hpp>
#include <knell/detail/store/redis/reply.hpp>
#include <knell/detail/store/redis/settings.hpp>
#include <knell/detail/store/redis/url.hpp>
#include <knell/detail/util/failure.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/to_number.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI {

// A node that does not know its own host reports an empty one or "?". The host of `told_by` is used then.
inline address node_named(std::string_view host, std::int64_t port, const address& told_by) {
  return {host.empty() || host == "?" ? told_by.host : std::string(host), static_cast<std::uint16_t>(port)};
}

// Parses the address in a redirect such as "MOVED 3999 10.0.0.7:6381".
inline address redirect_target(std::string_view error, const address& told_by) {
  const std::string_view target = error.substr(error.rfind(' ') + 1);
  const std::size_t colon = target.rfind(':');
  return node_named(target.substr(0, colon), to_number<std::uint16_t>(target.substr(colon + 1)).value_or(0),
                    told_by);
}

// Returns the replicas of each primary, or nothing if the server is not in a cluster.
inline std::map<address, std::set<address>> shards_known_to(connection& asked, const time_limit& limit) {
  const reply slots = asked.call({"CLUSTER", "SLOTS"}, limit);
  std::map<address, std::set<address>> shards;
  for (std::size_t range = 0; range < slots.size(); ++range) {
    const auto node = [&](std::size_t at) {
      return node_named(slots[range][at][0].text(), slots[range][at][1].integer(), asked.node());
    };
    std::set<address>& replicas = shards[node(2)];
    for (std::size_t at = 3; at < slots[range].size(); ++at) replicas.insert(node(at));
  }
  return shards;
}

// A replica that has taken over is the first to know, so each is asked for its role. If the cluster knows the
// primary by another name, all its replicas are asked. The primary is asked last, because it may have heard
// of its successor just before it gave the list.
inline void check_no_replica_took_over(connection& primary, const settings& how) {
  const auto shards = shards_known_to(primary, time_limit(how.timeout));
  bool is_replaced = false;
  for (const auto& [owner, replicas] : shards) {
    if (owner != primary.node() && shards.contains(primary.node())) continue;
    for (const address& replica : replicas) {
      const time_limit limit(brief_question);
      attempt([&] { is_replaced |= connection(how, replica, limit).says_it_is_primary(limit); });
    }
  }
  if (is_replaced || !primary.says_it_is_primary(time_limit(how.timeout)))
    refuse(primary.node(), store_fault::unavailable, "the cluster is failing over");
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI
