// contender fill|close|open|settle URL ORDERS WAIT_MS: knell's side of the comparison. See main.cpp.
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <exception>
#include <future>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <knell/knell.hpp>
#include <knell/store/mysql.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/redis.hpp>
#include <knell/store/sqlite.hpp>

using namespace std::chrono_literals;

namespace {

std::unique_ptr<knell::store> store_at(const std::string& url) {
  if (url.starts_with("redis://")) return std::make_unique<knell::redis_store>(url);
  if (url.starts_with("mysql://")) return std::make_unique<knell::mysql_store>(url);
  if (url.starts_with("postgresql://")) return std::make_unique<knell::postgres_store>(url);
  return std::make_unique<knell::sqlite_store>(url);
}

std::string key_of(std::size_t order) { return "order-" + std::to_string(order); }
std::string payload_of(std::size_t order) { return R"({"key":")" + key_of(order) + R"("})"; }

void print_time_of(const std::invocable auto& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count() << '\n';
}

void fill(knell::ledger& ledger, std::size_t orders) {
  std::vector<knell::opening> some;
  for (std::size_t order = 0; order < orders; ++order) {
    some.push_back({key_of(order), 1ms, payload_of(order)});
    if (some.size() < 1000 && order + 1 < orders) continue;
    ledger.open_many(some);
    some.clear();
  }
}

void request_each(knell::ledger& ledger, std::size_t orders, bool opens) {
  for (std::size_t order = 0; order < orders; ++order) {
    const knell::verdict answer = opens ? ledger.open(key_of(order), 30min, payload_of(order))
                                        : ledger.settle(key_of(order), "payment");
    if (answer != knell::verdict::won) throw std::logic_error("a request did not win");
  }
}

std::size_t count_closed(knell::ledger& ledger) {
  std::size_t closed = 0;
  knell::page<knell::record> page;
  do {
    page = ledger.list(knell::state::expired, page.next, 10'000);
    for (const knell::record& each : page.items) closed += each.owed.empty() ? 1U : 0U;
  } while (!page.next.empty());
  return closed;
}

void run(const std::string& step, knell::store& store, std::size_t orders, std::chrono::milliseconds wait) {
  knell::ledger_options options;
  if (wait > 0ms) options.worker.concurrency = 100;
  knell::ledger ledger{store, "orders", options};
  std::atomic<std::size_t> runs{0};
  std::promise<void> every_run;
  ledger.on(knell::state::expired, "close", [&](const knell::effect& /*order*/) {
    std::this_thread::sleep_for(wait);
    if (++runs == orders) every_run.set_value();
  });

  if (step == "fill") {
    print_time_of([&] { fill(ledger, orders); });
  } else if (step == "close") {
    print_time_of([&] {
      const knell::thread_driver driver(ledger);  // its destructor stores the last results
      every_run.get_future().wait();
    });
    if (runs != orders || count_closed(ledger) != orders)
      throw std::logic_error("an order was not closed once");
  } else {
    print_time_of([&] { request_each(ledger, orders, step == "open"); });
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) throw std::invalid_argument("usage: contender fill|close|open|settle URL ORDERS WAIT_MS");
  run(argv[1], *store_at(argv[2]), std::stoul(argv[3]), std::chrono::milliseconds(std::stol(argv[4])));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
