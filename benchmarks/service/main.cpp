// service [TOPICS]: on each store and in real time, measures what idle topics cost one driver, how closely
// two instances keep to a rate, what a throttling provider costs, and what a backlog behind a rate costs.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <ctime>
#include <exception>
#include <filesystem>
#include <functional>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <list>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <knell/detail/base/text.hpp>
#include <knell/knell.hpp>
#include <knell/store/mysql.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/redis.hpp>
#include <knell/store/sqlite.hpp>

#include "support/mysql_server.hpp"
#include "support/postgres_server.hpp"
#include "support/redis_server.hpp"
#include "support/scratch.hpp"

using namespace std::chrono_literals;

namespace {

using steady = std::chrono::steady_clock;
using seconds = std::chrono::duration<double>;
using handler = std::function<void(const knell::effect&)>;

constexpr std::size_t rate = 200;  // starts a second

void ignore(const knell::effect& /*owed*/) {}

void print(double figure, int digits) { std::cout << " | " << std::setprecision(digits) << figure; }

void owe_refunds(knell::ledger& orders, std::size_t count) {
  std::vector<knell::opening> overdue;
  for (std::size_t i = 1; i <= count; ++i) {
    overdue.push_back({"order-" + std::to_string(i), 0s});
    if (i % 10'000 == 0 || i == count) orders.open_many(std::exchange(overdue, {}));
  }
}

// Prints the most threads that the drivers have while they are idle, and their share of a core.
void idle_topics(knell::store& store, std::size_t count, bool share_a_driver) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto before = threads();
  std::list<knell::ledger> topics;
  std::list<knell::thread_driver> drivers;
  while (topics.size() < count) {
    topics.emplace_back(store, "idle-" + std::to_string(topics.size())).on_refused("refund", ignore);
    if (drivers.empty() || !share_a_driver) drivers.emplace_back();
    drivers.back().add(topics.back());
  }
  std::this_thread::sleep_for(4s);
  const std::clock_t began = std::clock();
  auto most = before;
  for (int second = 0; second < 4; ++second) {
    std::this_thread::sleep_for(1s);
    most = std::max(most, threads());
  }
  print(static_cast<double>(most - before), 0);
  print(100.0 * static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC / 4, 1);
}

// Has two instances send the refunds, and returns when each call began. `provider` is called under a lock.
std::vector<steady::time_point> refund(knell::store& store, const std::string& topic, std::size_t count,
                                       const knell::effect_options& options, const handler& provider) {
  std::mutex mutex;
  std::vector<steady::time_point> calls;
  std::atomic<std::size_t> sent{0};
  const handler call = [&](const knell::effect& owed) {
    std::unique_lock lock(mutex);
    calls.push_back(steady::now());
    provider(owed);
    lock.unlock();
    std::this_thread::sleep_for(10ms);
    ++sent;
  };
  knell::ledger first{store, topic};
  knell::ledger second{store, topic};
  for (knell::ledger* const each : {&first, &second})
    each->on(knell::state::expired, "refund", call, options);
  owe_refunds(first, count);
  knell::thread_driver driver{first, second};
  for (const auto limit = steady::now() + 2min; sent < count; std::this_thread::sleep_for(10ms)) {
    if (steady::now() > limit) throw std::runtime_error("the refunds were not sent");
  }
  if (!driver.stop(1min) || sent != count) throw std::logic_error("a refund was not sent once");
  return calls;
}

// Prints the busiest second and the mean one, over the rate.
void under_a_rate(knell::store& store) {
  constexpr std::size_t windows = 8;
  const auto calls =
      refund(store, "rate", (windows + 1) * rate, {.concurrency = 5, .rate = {rate, 1s}}, ignore);
  std::ptrdiff_t most = 0;
  for (auto first = calls.begin(); first != calls.end(); ++first)
    most = std::max(most, std::upper_bound(first, calls.end(), *first + 1s) - first);
  print(static_cast<double>(most) / rate, 2);
  print(windows / seconds(calls.at(windows * rate) - calls.front()).count(), 2);
}

// Prints the calls that 2,000 refunds take, if the provider refuses those beyond its rate in each second.
void against_a_provider(knell::store& store) {
  steady::time_point window_end;
  std::size_t taken = 0;
  const auto calls = refund(store, "throttled", 2000, {.concurrency = 5}, [&](const knell::effect& /*owed*/) {
    if (const auto now = steady::now(); now >= window_end) {
      window_end = now + 1s;
      taken = 0;
    }
    if (++taken > rate) throw knell::throttled{1s};
  });
  print(static_cast<double>(calls.size()), 0);
}

// The two take turns, and each counts with its median.
double ratio(knell::ledger& above, knell::ledger& below,
             const std::invocable<knell::ledger&, int> auto& work) {
  std::vector<seconds> of_above;
  std::vector<seconds> of_below;
  for (int round = 0; round < 200; ++round) {
    for (knell::ledger* const each : {&above, &below}) {
      const auto began = steady::now();
      work(*each, round);
      (each == &above ? of_above : of_below).emplace_back(steady::now() - began);
    }
  }
  std::ranges::sort(of_above);
  std::ranges::sort(of_below);
  return of_above[100] / of_below[100];
}

// Prints the time of an idle poll and of another name's effect, over those in a topic with one refund
// waiting.
void behind_a_backlog(knell::store& store, std::size_t count) {
  knell::ledger crowded{store, "crowded"};
  knell::ledger empty{store, "empty"};
  for (knell::ledger* const each : {&crowded, &empty}) {
    each->on(knell::state::expired, "refund", ignore, {.rate = {1, 24h}});
    each->on(knell::state::settled, "ship", ignore);
    owe_refunds(*each, each == &crowded ? count + 1 : 2);
    while (each->poll() > 0) {
    }
  }
  if (crowded.stats().limits.at(0).waiting_records != count) throw std::logic_error("no backlog waits");
  const auto idle = [](knell::ledger& orders, int /*round*/) { orders.poll(); };
  const auto ship = [](knell::ledger& orders, int round) {
    const std::string key = "paid-" + std::to_string(round);
    if (!succeeded(orders.open(key, 30min)) || !succeeded(orders.settle(key, "payment")) ||
        orders.poll() != 1)
      throw std::logic_error("an order was not shipped");
  };
  print(ratio(crowded, empty, idle), 2);
  print(ratio(crowded, empty, ship), 2);
}

void compare(std::size_t topics) {
  std::cout << std::fixed << "| | " << topics << " idle topics: threads | % of a core "
            << "| a driver each: threads | % of a core | busiest second, of the rate | mean second "
            << "| calls for 2,000 refunds | " << 100 * topics
            << " waiting: idle poll, ratio | another name |\n"
            << "|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n";
  const auto measure = [&](const char* name, knell::store&& store) {
    std::cout << "| " << name;
    idle_topics(store, topics, true);
    idle_topics(store, topics, false);
    under_a_rate(store);
    against_a_provider(store);
    behind_a_backlog(store, 100 * topics);
    std::cout << " |\n" << std::flush;
  };
  const support::scratch folder;
  measure("SQLite", knell::sqlite_store(folder.file()));
  {
    const support::postgres_server server(support::postgres_server::syncs::yes);
    measure("PostgreSQL", knell::postgres_store(server.url()));
  }
  {
    const support::mysql_server server(support::mysql_server::syncs::yes);
    measure("MariaDB", knell::mysql_store(server.url()));
  }
  const support::redis_server server;
  measure("Redis", knell::redis_store(server.url()));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::size_t topics = argc > 1 ? knell::detail::to_number<std::size_t>(argv[1]).value_or(0) : 1000;
  if (argc > 2 || topics < 1 || topics > 2000)
    throw std::invalid_argument("usage: benchmarks/run service [TOPICS, from 1 to 2000]");
  compare(topics);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
