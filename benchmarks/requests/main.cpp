// requests [MILLISECONDS [STORE [CALLERS]]]: many callers open orders for that long, and then settle them. A
// ledger with the default options takes turns with hand-written statements on a pool of 16 connections. Each
// figure is from the round, of three, whose ratio is the median.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <iomanip>
#include <iostream>
#include <list>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <asio/io_context.hpp>
#include <asio/thread_pool.hpp>

#include <knell/asio.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/ledger.hpp>
#include <knell/store/mysql.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/redis.hpp>
#include <knell/store/sqlite.hpp>

#include "requests/by_hand.hpp"
#include "support/loopback.hpp"
#include "support/mysql_server.hpp"
#include "support/pg_sql.hpp"
#include "support/postgres_server.hpp"
#include "support/redis_server.hpp"
#include "support/scratch.hpp"

using namespace std::chrono_literals;

namespace requests {
namespace {

using steady = std::chrono::steady_clock;
using milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::size_t pool_size = 16;
constexpr std::size_t awaited_callers = 2000;

// Passes connections on to a server, and holds what passes for a millisecond each way.
class slow_network {
 public:
  explicit slow_network(std::uint16_t server) {
    listen(door_.holder.get(), SOMAXCONN);
    doorman_ = std::thread([this, server] {
      for (int next = 0; (next = accept4(door_.holder.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
        const auto client = std::make_shared<support::tcp_socket>(next);
        const auto far_end = std::make_shared<support::tcp_socket>();
        if (!far_end->connect_to(server)) continue;
        carriers_.emplace_back([client, far_end] { carry(client->get(), far_end->get()); });
        carriers_.emplace_back([client, far_end] { carry(far_end->get(), client->get()); });
      }
    });
  }
  slow_network(const slow_network&) = delete;
  slow_network& operator=(const slow_network&) = delete;

  ~slow_network() {
    shutdown(door_.holder.get(), SHUT_RDWR);
    doorman_.join();
    for (std::thread& each : carriers_) each.join();
  }

  [[nodiscard]] std::uint16_t port() const { return door_.number; }

 private:
  static void carry(int from, int to) {
    std::vector<char> bytes(std::size_t{1} << 20U);
    while (recv(from, bytes.data(), 1, MSG_PEEK) > 0) {
      std::this_thread::sleep_for(1ms);
      const auto size = recv(from, bytes.data(), bytes.size(), 0);
      if (size <= 0 || send(to, bytes.data(), static_cast<std::size_t>(size), MSG_NOSIGNAL) != size) break;
    }
    shutdown(to, SHUT_RDWR);
  }

  support::private_port door_;
  std::list<std::thread> carriers_;
  std::thread doorman_;
};

class connection_pool {
 public:
  connection_pool(std::size_t size, const std::function<std::unique_ptr<by_hand>()>& connect) {
    while (idle_.size() < size) idle_.push_back(connect());
  }

  bool ask(bool opens, const std::string& key) {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [this] { return !idle_.empty(); });
    std::unique_ptr<by_hand> own = std::move(idle_.back());
    idle_.pop_back();
    lock.unlock();
    const bool has_won = opens ? own->create(key) : own->pay(key);
    lock.lock();
    idle_.push_back(std::move(own));
    lock.unlock();
    returned_.notify_one();
    return has_won;
  }

 private:
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<by_hand>> idle_;
};

struct figures {
  double rate = 0;
  milliseconds p99{};
};

// One timed stretch. Each caller makes its next request as soon as it has the answer to its last.
class stretch {
 public:
  using report = std::function<void(bool has_won)>;

  stretch(std::size_t first, std::size_t most, milliseconds span) : first_(first), most_(most), span_(span) {}

  [[nodiscard]] std::size_t count() const { return latencies_.size(); }

  figures from_threads(std::size_t callers, const std::function<bool(const std::string&)>& ask) {
    std::vector<std::thread> threads(callers);
    for (std::thread& each : threads) {
      each = std::thread([&] {
        std::vector<steady::duration> own;
        for (std::string key; !(key = next_key()).empty();) {
          const auto asked = steady::now();
          if (!ask(key)) has_lost_ = true;
          own.push_back(steady::now() - asked);
        }
        const std::scoped_lock lock(mutex_);
        latencies_.insert(latencies_.end(), own.begin(), own.end());
      });
    }
    for (std::thread& each : threads) each.join();
    return conclude();
  }

  figures awaited(asio::io_context& io, const std::function<void(const std::string&, report)>& ask) {
    const std::function<void()> go_on = [&] {
      const std::string key = next_key();
      if (key.empty()) return;
      ask(key, [&, asked = steady::now()](bool has_won) {
        if (!has_won) has_lost_ = true;
        latencies_.push_back(steady::now() - asked);
        go_on();
      });
    };
    for (std::size_t i = 0; i < awaited_callers; ++i) asio::post(io, go_on);
    io.restart();
    io.run();
    return conclude();
  }

 private:
  std::string next_key() {
    if (steady::now() - began_ > span_) return {};
    const std::size_t number = taken_++;
    return number < most_ ? "order-" + std::to_string(1'000'000'000 + first_ + number) : "";
  }

  figures conclude() {
    const std::chrono::duration<double> took = steady::now() - began_;
    if (has_lost_ || latencies_.empty()) throw std::runtime_error("a request did not win");
    std::ranges::sort(latencies_);
    return {static_cast<double>(count()) / took.count(), latencies_[count() * 99 / 100]};
  }

  const std::size_t first_;
  const std::size_t most_;
  const milliseconds span_;
  const steady::time_point began_ = steady::now();
  std::atomic<std::size_t> taken_{0};
  std::atomic<bool> has_lost_{false};
  std::mutex mutex_;
  std::vector<steady::duration> latencies_;
};

struct choices {
  milliseconds span{1000};
  std::string store;
  std::size_t callers = 0;
};

class contest {
 public:
  contest(const choices& chosen, knell::store& store, std::size_t connections,
          const std::function<std::unique_ptr<by_hand>()>& connect)
      : chosen_(chosen), orders_(store, "orders"), pool_(connections, connect) {}

  void print(const std::string& name) {
    for (const std::size_t callers : {std::size_t{1}, std::size_t{16}, std::size_t{128}, awaited_callers}) {
      if (chosen_.callers != 0 && chosen_.callers != callers) continue;
      std::array<std::array<sides, 3>, 2> rounds{};
      for (std::size_t round = 0; round < 3; ++round) {
        const auto [ours, theirs] =
            std::pair{open_and_settle(callers, true), open_and_settle(callers, false)};
        for (std::size_t kind = 0; kind < 2; ++kind)
          rounds.at(kind).at(round) = {ours.at(kind), theirs.at(kind)};
      }
      std::cout << "| " << name << " | " << callers << (callers == awaited_callers ? " awaited" : "");
      for (auto& of_a_kind : rounds) {
        std::ranges::sort(of_a_kind, {}, &sides::ratio);
        const sides& median = of_a_kind[1];
        std::cout << " | " << std::setprecision(2) << median.ratio();
        for (const figures& side : {median.ours, median.theirs})
          std::cout << " | " << std::setprecision(0) << side.rate << " (" << std::setprecision(1)
                    << side.p99.count() << ')';
      }
      std::cout << " |\n" << std::flush;
    }
  }

 private:
  struct sides {
    figures ours;
    figures theirs;

    [[nodiscard]] double ratio() const { return ours.rate / theirs.rate; }
  };

  std::array<figures, 2> open_and_settle(std::size_t callers, bool is_ours) {
    stretch opening(used_, knell::no_limit, chosen_.span);
    const figures opens = measure(opening, callers, is_ours, true);
    stretch settling(std::exchange(used_, used_ + opening.count()), opening.count(), chosen_.span);
    return {opens, measure(settling, callers, is_ours, false)};
  }

  figures measure(stretch& timed, std::size_t callers, bool is_ours, bool opens) {
    if (callers != awaited_callers) {
      return timed.from_threads(callers, [&](const std::string& key) {
        if (!is_ours) return pool_.ask(opens, key);
        return (opens ? orders_.open(key, 30min, payload) : orders_.settle(key, "payment")) ==
               knell::verdict::won;
      });
    }
    return timed.awaited(io_, [&](const std::string& key, stretch::report done) {
      if (!is_ours) {
        await_by_hand(opens, key, std::move(done));
        return;
      }
      auto token = asio::bind_executor(
          io_, [then = std::move(done)](const std::exception_ptr& /*error*/, knell::verdict answer) {
            then(answer == knell::verdict::won);
          });
      opens ? knell::async_open(orders_, key, 30min, payload, std::move(token))
            : knell::async_settle(orders_, key, "payment", std::move(token));
    });
  }

  void await_by_hand(bool opens, const std::string& key, stretch::report done) {
    asio::post(threads_, [this, opens, key, then = std::move(done), work = asio::make_work_guard(io_)] {
      asio::post(io_, [then, has_won = pool_.ask(opens, key)] { then(has_won); });
    });
  }

  const choices& chosen_;
  asio::io_context io_;
  knell::ledger orders_;
  connection_pool pool_;
  asio::thread_pool threads_{pool_size};
  std::size_t used_ = 0;
};

void on_postgres_at(const choices& chosen, bool is_distant) {
  const support::postgres_server server(support::postgres_server::syncs::yes);
  const slow_network network(server.port());
  const std::string url = support::postgres_url(is_distant ? network.port() : server.port());
  knell::postgres_store store{url};
  contest(chosen, store, pool_size, [&] {
    return std::make_unique<on_postgres>(url);
  }).print(is_distant ? "PostgreSQL, 1 ms each way" : "PostgreSQL");
}

void compare(const choices& chosen) {
  const auto is_chosen = [&](const char* name) { return chosen.store.empty() || chosen.store == name; };
  std::cout
      << "| store | callers | open, ratio | knell (p99, ms) | by hand | settle, ratio | knell | by hand |\n"
         "|---|--:|--:|--:|--:|--:|--:|--:|\n"
      << std::fixed;
  if (is_chosen("postgres")) on_postgres_at(chosen, false);
  if (is_chosen("distant")) on_postgres_at(chosen, true);
  if (is_chosen("redis")) {
    const support::redis_server server;
    knell::redis_store store{server.url()};
    contest(chosen, store, pool_size, [&] {
      return std::make_unique<on_redis>(server.port());
    }).print("Redis");
  }
  if (is_chosen("mysql")) {
    const support::mysql_server server(support::mysql_server::syncs::yes, {"--innodb-buffer-pool-size=2G"});
    knell::mysql_store store{server.url()};
    contest(chosen, store, pool_size, [&] {
      return std::make_unique<on_mysql>(server.url());
    }).print("MariaDB");
  }
  if (is_chosen("sqlite")) {
    const support::scratch folder;
    knell::sqlite_store store{folder.file("knell.db")};
    contest(chosen, store, 1, [&] {
      return std::make_unique<on_sqlite>(folder.file("by_hand.db"));
    }).print("SQLite");
  }
}

choices choices_in(const std::vector<std::string>& words) {
  constexpr std::array<std::string_view, 5> stores{"postgres", "distant", "redis", "mysql", "sqlite"};
  const auto number = [&](std::size_t at) {
    return knell::detail::to_number<std::size_t>(words[at]).value_or(0);
  };
  choices chosen;
  if (!words.empty()) chosen.span = std::chrono::milliseconds(number(0));
  if (words.size() > 1) chosen.store = words[1];
  if (words.size() > 2) chosen.callers = number(2);
  if (words.size() > 3 || chosen.span < 10ms ||
      (words.size() > 1 && std::ranges::count(stores, chosen.store) == 0)) {
    throw std::invalid_argument(
        "usage: benchmarks/run requests [MILLISECONDS [postgres|distant|redis|mysql|sqlite "
        "[1|16|128|2000]]]");
  }
  return chosen;
}

}  // namespace
}  // namespace requests

int main(int argc, char** argv) try {
  requests::compare(requests::choices_in({argv + 1, argv + argc}));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
