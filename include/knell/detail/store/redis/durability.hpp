// Reads from INFO whether a server keeps what it has acknowledged.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/store/redis/connection.hpp>
#include <knell/detail/store/redis/settings.hpp>
#include <knell/detail/util/to_number.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI {

// Returns an empty string if the answer to INFO has no such field.
inline std::string info_field(std::string_view info, const std::string& name) {
  const std::size_t start = info.find('\n' + name + ':');
  if (start == std::string_view::npos) return {};
  info.remove_prefix(start + name.size() + 2);
  return std::string(info.substr(0, info.find('\r')));
}

// MemoryDB logs each write in several zones before it answers, and has no append-only file.
inline bool is_memory_db(std::string_view info) {
  return info_field(info, "os").starts_with("Amazon MemoryDB");
}

// A replica reports once a second. One that has been silent for longer than three has died or stalled.
inline std::size_t live_replicas(std::string_view info) {
  std::size_t live = 0;
  for (int i = 0;; ++i) {
    const std::string line = info_field(info, "slave" + std::to_string(i));
    const std::size_t lag = line.find(",lag=");
    if (lag == std::string::npos) return live;
    const auto seconds = to_number<int>(line.substr(lag + 5, line.find(',', lag + 1) - lag - 5));
    if (line.find(",state=online") != std::string::npos && seconds.value_or(0) <= 3) ++live;
  }
}

// Returns an empty string if this user may not read the setting, as on most hosted servers.
inline std::string read_setting(connection& of, const char* name, const time_limit& limit) {
  return std::string(of.call({"CONFIG", "GET", name}, limit)[1].text());
}

// Only the noeviction and volatile-* policies never evict a key that has no expiry.
inline void check_eviction(std::string_view info, const address& node) {
  const std::string policy = info_field(info, "maxmemory_policy");
  if (policy == "noeviction" || policy.starts_with("volatile-")) return;
  refuse(node, store_fault::unavailable,
         policy.empty()
             ? "INFO does not tell its eviction policy. Allow INFO, or see that it evicts no keys and turn "
               "redis_options::check_eviction off"
             : "its maxmemory-policy is " + policy + ", which can drop records; set it to noeviction");
}

inline void check_persistence(connection& to, std::string_view info, const time_limit& limit) {
  const auto lacks = [&](const std::string& setting, const char* remedy) {
    refuse(to.node(), store_fault::unavailable, may_lose_cause(setting, remedy));
  };
  const std::string has_file = info_field(info, "aof_enabled");
  if (has_file.empty()) lacks("INFO does not tell whether it has an append-only file", "allow INFO");
  if (has_file == "0") lacks("appendonly is no", "set appendonly yes and appendfsync always");
  if (const std::string sync = read_setting(to, "appendfsync", limit); !sync.empty() && sync != "always")
    lacks("appendfsync is " + sync, "set it to always");
  if (read_setting(to, "no-appendfsync-on-rewrite", limit) == "yes")
    lacks("no-appendfsync-on-rewrite is yes", "set it to no");
}

// Throws if the server may lose records, in a way that the settings do not accept.
inline void check_server(connection& to, const settings& how, const time_limit& limit) {
  if (!how.check_eviction && how.may_lose_writes) return;
  const reply info = to.call({"INFO"}, limit);
  if (info.is_error() && info.code() != "NOPERM" && !info.text().starts_with("ERR unknown"))
    refuse(to.node(), store_fault::unavailable, std::string(info.text()));
  if (how.check_eviction) check_eviction(info.text(), to.node());
  if (how.may_lose_writes || is_memory_db(info.text())) return;
  check_persistence(to, info.text(), limit);
  to.replicas = {live_replicas(info.text())};
  to.is_in_cluster = info_field(info.text(), "cluster_enabled") == "1";
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI
