// A throwaway Redis, a Sentinel, and a cluster.
#pragma once

#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>

#include "support/child.hpp"
#include "support/loopback.hpp"
#include "support/patience.hpp"
#include "support/server_process.hpp"

namespace support {

inline std::string redis_url(std::uint16_t port) { return "redis://127.0.0.1:" + std::to_string(port); }

// What redis-cli prints, without the last line's end.
inline std::string redis_cli(std::uint16_t port, const strings& words) {
  strings command{"redis-cli", "-e", "-h", "127.0.0.1", "-p", std::to_string(port)};
  command.insert(command.end(), words.begin(), words.end());
  const std::string output = output_of(command);
  return output.substr(0, output.find_last_not_of('\n') + 1);
}

// It syncs each write to an append-only file.
class redis_server : public server_process {
 public:
  explicit redis_server(const strings& more = {}, const std::filesystem::path& snapshot = {})
      : server_process("eady to accept connections", SIGKILL) {
    if (!snapshot.empty()) std::filesystem::copy_file(snapshot, file("dump.rdb"));
    strings command{"redis-server",
                    "--bind",
                    "127.0.0.1",
                    "--port",
                    std::to_string(port()),
                    "--dir",
                    folder(),
                    "--save",
                    "",
                    "--appendonly",
                    snapshot.empty() ? "yes" : "no",
                    "--appendfsync",
                    "always"};
    command.insert(command.end(), more.begin(), more.end());
    launch(command);
    if (snapshot.empty()) return;
    (*this)({"CONFIG", "SET", "appendonly", "yes"});
    await_rewrite();
  }

  [[nodiscard]] std::string url() const { return redis_url(port()); }

  std::string operator()(const strings& words) const { return redis_cli(port(), words); }

  void await_answer(const strings& question, const std::string& words) const {
    wait_until("it says " + words, [&] { return (*this)(question).find(words) != std::string::npos; });
  }

  void await_rewrite() const {
    await_answer({"INFO", "persistence"}, "aof_rewrite_in_progress:0\r\naof_rewrite_scheduled:0");
  }

  void wipe() const { (*this)({"FLUSHALL"}); }
};

// It watches that server under the name `shop`, and decides alone.
class redis_sentinel : public server_process {
 public:
  // For a test that kills the primary. A Sentinel may take a second to connect to the new one, so with a
  // much shorter time it would now and then find that one down too, and replace it.
  static constexpr std::chrono::milliseconds soon{3000};

  // By default it starts no failover of its own within a test, however busy the machine is.
  explicit redis_sentinel(const redis_server& primary, std::chrono::milliseconds down_after = 2 * patience)
      : server_process("+monitor", SIGKILL) {
    std::ofstream(file("sentinel.conf"))
        << "bind 127.0.0.1\nport " << port() << "\ndir " << folder() << "\nsentinel monitor shop 127.0.0.1 "
        << primary.port() << " 1\nsentinel down-after-milliseconds shop " << down_after.count()
        << "\nsentinel failover-timeout shop 3000\n";
    launch({"redis-server", file("sentinel.conf"), "--sentinel"});
  }

  [[nodiscard]] std::string url() const { return redis_url(port()); }
  std::string operator()(const strings& words) const { return redis_cli(port(), words); }
};

// Three primaries. The first has one slot, so that a store which starts there is redirected.
class redis_cluster {
 public:
  redis_cluster() {
    add_node()({"CLUSTER", "ADDSLOTS", "0"});
    add_node()({"CLUSTER", "ADDSLOTSRANGE", "1", "8191"});
    add_node()({"CLUSTER", "ADDSLOTSRANGE", "8192", "16383"});
    for (std::size_t i = 1; i < nodes.size(); ++i) introduce(i);
    for (const redis_server& node : nodes) {
      wait_until("the cluster forms",
                 [&] { return node({"CLUSTER", "INFO"}).starts_with("cluster_state:ok"); });
    }
  }

  std::deque<redis_server> nodes;

  // The slot of the topic `orders`, and the node that has it at first.
  [[nodiscard]] std::string slot() const { return nodes[0]({"CLUSTER", "KEYSLOT", "{ledger:orders}"}); }
  [[nodiscard]] redis_server& home() { return nodes[std::stoi(slot()) < 8192 ? 1 : 2]; }

  redis_server& add_node() {
    const std::string bus = std::to_string(buses_.emplace_back().number);
    redis_server& added = nodes.emplace_back(
        strings{"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "5000",
                "--repl-diskless-sync-delay", "0", "--enable-debug-command", "local"});
    added({"CLUSTER", "SET-CONFIG-EPOCH", std::to_string(nodes.size())});
    return added;
  }

  // `primary` holds the topic `orders`. Returns once the replica is online, and the whole cluster knows of
  // it.
  const redis_server& add_replica(const redis_server& primary) {
    const redis_server& added = add_node();
    introduce(nodes.size() - 1);
    const std::string id = added({"CLUSTER", "MYID"});
    const std::string primary_id = primary({"CLUSTER", "MYID"});
    added.await_answer({"CLUSTER", "INFO"}, "cluster_state:ok");
    added({"CLUSTER", "REPLICATE", primary_id});
    added.await_answer({"INFO", "replication"}, "master_link_status:up");
    primary.await_answer({"INFO", "replication"}, "port=" + std::to_string(added.port()) + ",state=online");
    primary({"EVAL", "redis.call('SET', KEYS[1], '') redis.call('DEL', KEYS[1])", "1", "{ledger:orders}"});
    primary.await_answer({"CLUSTER", "SLOTS"}, id);  // which lists only a replica that has received a write
    for (const redis_server& node : nodes) node.await_answer({"CLUSTER", "REPLICAS", primary_id}, id);
    return added;
  }

  void introduce(std::size_t node) const {
    for (std::size_t other = 0; other < node; ++other) {
      nodes[node]({"CLUSTER", "MEET", "127.0.0.1", std::to_string(nodes[other].port()),
                   std::to_string(buses_[other].number)});
    }
  }

 private:
  std::deque<private_port> buses_;
};

}  // namespace support
