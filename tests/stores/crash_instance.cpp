// crash_instance STORE SERIAL SEED LEASE_MS TIMEOUT_MS: one instance of a busy shop. It writes a line to
// stdout for each answer that it gets and each effect that it runs. With an odd SERIAL it runs eight effects
// at once, and has five customers at once, whose requests share commits.
//
// SIGTERM ends it cleanly. After SIGUSR1 it stops itself in its next effect, as if paused by a debugger.
// CLOCK_SKEW is how many seconds its wall clock is off. With COUNT_SEATS set, its effects write to the shop's
// tables. SENTINEL is the URL of a Redis Sentinel.
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <future>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <sys/syscall.h>
#include <unistd.h>

#include <knell/ledger.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/redis.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/thread_driver.hpp>

#include "support/open_tables.hpp"

using namespace std::chrono_literals;

namespace {

std::atomic<std::time_t> clock_skew{0};
std::atomic<bool> told_to_end{false};
std::atomic<bool> told_to_stall{false};

// A short write to a pipe is never torn.
void say(std::string line) {
  for (char& each : line) each = each == '\n' ? ' ' : each;
  line += '\n';
  if (write(STDOUT_FILENO, line.data(), line.size()) < 0) std::_Exit(1);
}

void report(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    say(std::string("error ") + known.what());
  }
}

// As a caller does whose answer was lost.
auto until_answered(const auto& request) {
  for (;; std::this_thread::sleep_for(20ms)) {
    try {
      return request();
    } catch (const std::runtime_error&) {
      report(std::current_exception());
    }
  }
}

std::unique_ptr<knell::store> open_store(const std::string& where, std::chrono::milliseconds timeout) {
  if (where.starts_with("redis:")) {
    knell::redis_options options{timeout};
    const char* const sentinel = std::getenv("SENTINEL");  // NOLINT(concurrency-mt-unsafe): as below
    if (sentinel != nullptr) options.sentinels = {sentinel};
    return std::make_unique<knell::redis_store>(where, options);
  }
  if (where.starts_with("postgresql:"))
    return std::make_unique<knell::postgres_store>(where, knell::postgres_options{timeout});
  if (where.starts_with("mysql:"))
    return std::make_unique<knell::mysql_store>(where, knell::mysql_options{timeout});
  return std::make_unique<knell::sqlite_store>(where);
}

// Each thread has its own connection to the shop's tables. After a failure it connects again.
auto with_tables(const std::string& where, const auto& use) {
  thread_local std::unique_ptr<support::shop_tables> kept;
  std::unique_ptr<support::shop_tables> tables = kept ? std::move(kept) : support::open_tables(where);
  const auto result = use(*tables);
  kept = std::move(tables);
  return result;
}

void stall_if_told(const knell::effect& ran) {
  if (!told_to_stall.exchange(false)) return;
  say("stalls " + ran.key + " " + ran.idempotency_key);
  std::raise(SIGSTOP);
}

// One order in five has two minutes, which only a wrong clock would find to be over.
bool has_time(int number) { return number % 5 == 0; }

std::string key_of(int instance, int number) {
  return std::to_string(instance) + "-" + std::to_string(number) + (has_time(number) ? "-unhurried" : "");
}

// Mostly for its own orders, and sometimes for those of the instance before it.
void pay(knell::ledger& orders, const std::string& id, int serial, int number, std::mt19937& random) {
  const std::string paid =
      key_of(serial - (random() % 4 == 0 ? 1 : 0), number - static_cast<int>(random() % 3));
  const knell::verdict answer = until_answered([&] { return orders.settle(paid, id); });
  say(std::string("paid ").append(paid).append(" ").append(to_string(answer)).append(" ").append(id));
}

void serve(const std::string& where, int serial, unsigned long seed, std::chrono::milliseconds lease,
           std::chrono::milliseconds store_timeout) {
  const auto store = until_answered([&] { return open_store(where, store_timeout); });
  knell::worker_options options{
      .lease = lease, .max_idle = 10ms, .retry = {.max_attempts = 200}, .on_error = report};
  options.concurrency = serial % 2 == 0 ? 1 : 8;
  knell::ledger orders{*store, "orders", {.worker = options}};
  const bool has_tables = !where.starts_with("redis:");
  const bool counts_seats = std::getenv("COUNT_SEATS") != nullptr;  // NOLINT(concurrency-mt-unsafe): as below
  const auto run_effect = [&](const knell::effect& ran) {
    say(ran.name + " " + ran.key + " " + ran.idempotency_key + " " + ran.event_id);
    if (counts_seats) with_tables(where, [&](auto& tables) { return tables.give_back(orders, ran), true; });
    if (!counts_seats || ran.name == "notify") stall_if_told(ran);
  };
  orders.on(knell::state::settled, "ship", run_effect);
  orders.on(knell::state::expired, "release", run_effect);
  orders.on(knell::state::expired, "notify", run_effect);
  orders.on_refused("refund", run_effect);
  const knell::thread_driver driver{orders};

  const auto place = [&](const std::string& key, knell::duration timeout) {
    if (!has_tables) return orders.open(key, timeout);
    return with_tables(where, [&](auto& tables) { return tables.place(orders, key, timeout); });
  };
  std::atomic<int> numbers{0};
  const auto shop = [&](std::mt19937 random) {
    while (!told_to_end) {
      const int number = numbers++;
      const std::string key = key_of(serial, number);
      const knell::duration timeout = has_time(number) ? 2min : std::chrono::microseconds(random() % 10'000);
      say("opened " + key + " " + to_string(until_answered([&] { return place(key, timeout); })));
      if (number % 4 == 0)
        static_cast<void>(until_answered([&] { return orders.amend(key, "one more seat"); }));
      pay(orders, key, serial, number, random);
    }
  };
  std::vector<std::future<void>> others;
  for (unsigned i = 1; serial % 2 == 1 && i < 5; ++i)
    others.push_back(std::async(std::launch::async, shop, std::mt19937(seed + i)));
  shop(std::mt19937(seed));
  for (std::future<void>& each : others) each.get();
}

}  // namespace

// Takes the place of the C library's, for every library in this process.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const long outcome = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += clock_skew;
  return static_cast<int>(outcome);
}

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  std::signal(SIGTERM, [](int /*signal*/) { told_to_end = true; });
  std::signal(SIGUSR1, [](int /*signal*/) { told_to_stall = true; });
  const char* const skew = std::getenv("CLOCK_SKEW");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  clock_skew = skew != nullptr ? std::stol(skew) : 0;
  say("started " + std::to_string(std::chrono::system_clock::to_time_t(std::chrono::system_clock::now())));
  serve(arguments.at(1), std::stoi(arguments.at(2)), std::stoul(arguments.at(3)),
        std::chrono::milliseconds(std::stoi(arguments.at(4))),
        std::chrono::milliseconds(std::stoi(arguments.at(5))));
  return 0;
} catch (const std::exception& error) {
  say(std::string("failed ") + error.what());
  return 1;
}
