// Sends a script to the node that holds its topic, following a cluster's redirects. A single server is
// treated as a cluster that never redirects.
//
// Invariant: a script is sent again only if the answer shows that it did not run.
// Threads: thread-safe. `mutex_` guards both maps, whose entries are never removed, and each route's node.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/stores/net/pool.hpp>
#include <knell/detail/stores/net/server_clock.hpp>
#include <knell/detail/stores/redis/connection.hpp>
#include <knell/detail/stores/redis/durability.hpp>
#include <knell/detail/stores/redis/layout.hpp>
#include <knell/detail/stores/redis/reply.hpp>
#include <knell/detail/stores/redis/settings.hpp>
#include <knell/detail/stores/redis/topology.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI {

struct routed {
  reply answer;
  address from;
  steady_time asked;
};

class router {
 public:
  struct route {
    address node;
    server_clock clock;  // the clock of `node`
  };

  // Connects to the configured server. It learns a cluster's other nodes now, so that it has other nodes to
  // ask if this one fails.
  router(settings how, std::size_t max_connections)
      : how_(std::move(how)), max_connections_(max_connections) {
    const time_limit limit(how_.timeout);
    const pool<connection>::loan first = pool_of(how_.to.server).take(limit);
    for (const auto& [primary, replicas] : shards_known_to(*first, limit)) {
      pool_of(primary);
      for (const address& replica : replicas) pool_of(replica);
      // A replica that has just taken over is still listed here, but is no longer counted as live.
      if (first->is_in_cluster && !replicas.empty()) is_replicated_ = true;
    }
  }

  // Whether a read may show a write that a replica lacks.
  [[nodiscard]] bool is_replicated() const noexcept { return is_replicated_; }

  [[nodiscard]] const settings& how() const noexcept { return how_; }
  std::unique_ptr<connection> open(const address& node, const time_limit& limit) {
    return dialler_.open(node, limit);
  }

  route& route_to(const std::string& topic_name) {
    const std::scoped_lock lock(mutex_);
    const auto [found, is_new] = routes_.try_emplace(topic_name);
    if (is_new) found->second.node = how_.to.server;
    return found->second;
  }

  // Returns the known node that follows `node`, wrapping around after the last.
  address after(const address& node) {
    const std::scoped_lock lock(mutex_);
    const auto next = pools_.upper_bound(node);
    return (next == pools_.end() ? pools_.begin() : next)->first;
  }

  // The answer may be an error. It is a redirect or a temporary error only if the time for retries ran out.
  routed run(route& way, const script& what, command& words) {
    constexpr int usual_hops = 3;
    const real_pause real(time_hold::kind::server);
    const time_limit limit(how_.timeout);
    back_off pauses;
    std::optional<address> asking;
    for (int hops = 1;; ++hops) {
      routed got = run_once(way, std::exchange(asking, std::nullopt), what, words, limit);
      const std::string_view code = got.answer.code();
      if (code == "MOVED") reroute(way, redirect_target(got.answer.text(), got.from));
      if (code == "ASK") asking = redirect_target(got.answer.text(), got.from);
      const bool redirected = code == "MOVED" || code == "ASK";
      if (!redirected && !passes(code)) return got;
      const duration pause = redirected && hops <= usual_hops ? duration::zero() : pauses.next();
      if (pause >= limit.left()) return got;
      std::this_thread::sleep_for(pause);
    }
  }

  // Whether an error is temporary. The server sends these errors before the script starts, so a retry is
  // safe.
  static bool passes(std::string_view code) noexcept {
    return code == "TRYAGAIN" || code == "CLUSTERDOWN" || code == "LOADING" || code == "BUSY";
  }

 private:
  // If a node fails, the route moves to the next known node, which will know whether another node has taken
  // over the failed node's slots.
  routed run_once(route& way, const std::optional<address>& asking, const script& what, command& words,
                  const time_limit& limit) {
    const address first = asking ? *asking : node_of(way);
    for (address node = first;;) {
      scope_exit move_on([&] { reroute(way, after(node)); });
      pool<connection>::loan to;
      if (const std::exception_ptr error = attempt([&] { to = pool_of(node).take(limit); })) {
        if (asking || after(node) == first || limit.reached()) std::rethrow_exception(error);
        move_on.dismiss();
        node = after(node);
        continue;
      }
      const steady_time asked = std::chrono::steady_clock::now();
      // The script gets a full timeout. With only the rest of `limit`, a write could be sent with no time
      // left to learn its outcome.
      reply answer = to->run(what, words, asking.has_value(), time_limit(how_.timeout));
      move_on.dismiss();
      if (node != first) reroute(way, node);
      if (what.does == access::writes && !answer.is_error())
        confirm_write(*to, how_, [&](std::string_view info, audience whom) {
          if (to->is_in_cluster) return call_cluster_roll(*to, how_, info, silent_replicas_, whom);
          return how_.sentinels.empty() ? roll_call() : dialler_.call_roll(to->node(), info, whom);
        });
      note_replicas(*to);
      return {std::move(answer), to->node(), asked};
    }
  }

  void note_replicas(const connection& to) noexcept {
    if (to.replicas && (to.replicas->live > 0 || !how_.sentinels.empty())) is_replicated_ = true;
  }

  address node_of(const route& way) {
    const std::scoped_lock lock(mutex_);
    return way.node;
  }

  void reroute(route& way, address node) {
    const std::scoped_lock lock(mutex_);
    way.node = std::move(node);
  }

  pool<connection>& pool_of(const address& node) {
    const auto connect = [this, node](const time_limit& limit) {
      std::unique_ptr<connection> opened = open(node, limit);
      check_server(*opened, how_, limit);
      note_replicas(*opened);
      return opened;
    };
    const std::scoped_lock lock(mutex_);
    if (const auto found = pools_.find(node); found != pools_.end()) return found->second;
    return pools_.try_emplace(node, "Redis at " + node.name(), max_connections_, connect).first->second;
  }

  const settings how_;
  const std::size_t max_connections_;
  dialler dialler_{how_};
  silences silent_replicas_;
  std::atomic<bool> is_replicated_{how_.wait_for_replicas > 0};
  std::mutex mutex_;
  std::map<address, pool<connection>> pools_;
  std::map<std::string, route> routes_;  // by the topic's name
};

// Turns an error that Redis returns for a script into a store_error.
[[noreturn]] inline void refuse_answer(const routed& got, access does) {
  const std::string_view code = got.answer.code();
  const std::string_view text = got.answer.text();
  if (code == "KNELLFORMAT") {
    const std::int64_t stored = to_number<std::int64_t>(text.substr(text.find(' ') + 1)).value_or(0);
    if (stored < 1 || stored == format)
      refuse(got.from, store_fault::corrupt, "the topic's meta hash holds no format version");
    if (stored < format) refuse(got.from, store_fault::unavailable, older_format_cause(stored));
    refuse(got.from, store_fault::newer_format, newer_format_cause(stored));
  }

  const auto says = [&](std::string_view word) { return got.answer.says(word); };
  const std::string cause(text);
  if (says("OOM") || says("MISCONF")) refuse(got.from, store_fault::full, cause);
  if (says("READONLY") || says("NOREPLICAS")) refuse(got.from, store_fault::read_only, cause);
  if (code == "BUSY" || code == "TRYAGAIN") refuse(got.from, store_fault::busy, cause);

  // Each version of Redis has its own words for a command that the script's user may not run.
  const auto mentions = [&](std::string_view words) { return text.find(words) != std::string_view::npos; };
  if (says("NOPERM") || mentions("ACL failure") || mentions("user executing the script can't"))
    refuse(got.from, store_fault::read_only, cause,
           does == access::writes && (code != "NOPERM" || mentions("script:")));

  const bool never_started =
      router::passes(code) || code == "MOVED" || code == "ASK" || code == "NOAUTH" || says("MASTERDOWN");
  refuse(got.from, mentions("WRONGTYPE") ? store_fault::corrupt : store_fault::unavailable, cause,
         does == access::writes && !never_started);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI
