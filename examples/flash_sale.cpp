// flash_sale FILE: thousands of buyers arrive at once, on one thread, and most never pay. Their orders expire
// behind a warehouse that is slow and flaky, and all that stock comes back. The orders have half a second,
// where a shop would give minutes.
#include <atomic>
#include <chrono>
#include <cstddef>
#include <exception>
#include <iomanip>
#include <iostream>
#include <mutex>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>

#include <asio/awaitable.hpp>
#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/use_awaitable.hpp>

#include <knell/asio.hpp>
#include <knell/ledger.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/thread_driver.hpp>

using namespace std::chrono_literals;

namespace {

constexpr std::size_t tickets = 5000;

// A call takes 50 ms. Some fail, some are told to slow down, some hang, and some lose their reply.
class warehouse {
 public:
  void release(const knell::effect& order) {
    std::this_thread::sleep_for(50ms);
    const unsigned luck = roll();
    if (luck < 8) throw std::runtime_error("503 Service Unavailable");
    if (luck < 11) throw knell::retry_after(200ms);
    if (luck == 11) {
      while (!order.stop.requested()) std::this_thread::sleep_for(10ms);
      throw std::runtime_error("the call was abandoned");
    }
    const std::scoped_lock lock(mutex_);
    released_.insert(order.idempotency_key);  // so a repeated call releases nothing more
    if (luck == 12) throw std::runtime_error("the reply was lost");
  }

  std::size_t stock() {
    const std::scoped_lock lock(mutex_);
    return released_.size();
  }

 private:
  unsigned roll() {
    const std::scoped_lock lock(mutex_);
    return std::uniform_int_distribution<unsigned>(0, 99)(random_);
  }

  std::mutex mutex_;
  std::mt19937 random_{std::random_device()()};
  std::set<std::string> released_;
};

// Returns whether the ticket is sold. The buyers share their commits, and none holds a thread while it waits.
asio::awaitable<bool> buy(knell::ledger& orders, std::size_t buyer) {
  const std::string key = std::to_string(buyer);
  const knell::verdict opened = co_await knell::async_open(orders, key, 500ms, asio::use_awaitable);
  if (!succeeded(opened) || buyer % 5 != 0) co_return false;
  const std::string payment = "payment-" + key;
  co_return succeeded(co_await knell::async_settle(orders, key, payment, asio::use_awaitable));
}

// Returns how many tickets are sold.
std::size_t serve_buyers(knell::ledger& orders) {
  asio::io_context io;
  std::size_t sold = 0;
  for (std::size_t buyer = 0; buyer < tickets; ++buyer) {
    asio::co_spawn(io, buy(orders, buyer), [&sold](const std::exception_ptr& error, bool is_sold) {
      if (error) std::rethrow_exception(error);
      if (is_sold) ++sold;
    });
  }
  io.run();
  return sold;
}

int sell(knell::store& store) {
  warehouse depot;
  std::atomic<std::size_t> closed{0};
  const auto count = [&closed](const knell::attempt_report& ended) {
    if (ended.name == "release" && ended.result == knell::attempt_report::outcome::done) ++closed;
  };
  knell::ledger orders{store,
                       "orders",
                       {.worker = {.retry = {.first_delay = 50ms, .max_delay = 200ms, .jitter = 0.2},
                                   .on_error = [](const std::exception_ptr& /*counted in stats()*/) {},
                                   .concurrency = 200,
                                   .timeout = 300ms,
                                   .on_attempt = count}}};
  orders.on(knell::state::expired, "release", [&depot](const knell::effect& order) { depot.release(order); });
  orders.on_refused("refund",
                    [](const knell::effect& late) { std::cout << "Refunded " + late.event_id + '\n'; });
  knell::thread_driver driver{orders};

  const knell::time_point began = orders.now();
  const std::size_t unpaid = tickets - serve_buyers(orders);
  std::cout << tickets << " tickets are reserved, and " << unpaid
            << " never paid. One at a time, the warehouse would need " << unpaid * 50ms / 1s
            << " s.\n\n  time  in stock  in flight  failed calls\n";

  while (closed < unpaid && orders.now() < began + 1min) {
    std::this_thread::sleep_for(400ms);
    const knell::statistics now = orders.stats();
    std::cout << std::fixed << std::setprecision(1) << std::setw(4)
              << std::chrono::duration<double>(orders.now() - began).count() << " s" << std::setw(10)
              << depot.stock() << std::setw(11) << now.in_flight << std::setw(14) << now.failures << '\n';
  }
  const bool is_whole = driver.stop(5s) && depot.stock() == unpaid;
  std::cout << (is_whole ? "\nAll the stock is back.\n" : "\nSome stock is missing.\n");
  return is_whole ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: flash_sale FILE");
  knell::sqlite_store store{argv[1]};
  return sell(store);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
