// The classic RabbitMQ layout, with a ledger deciding. Orders come on order_queue and payments on
// payment_queue. An order that is not paid in time goes to order_cancel_exchange. docs/rabbitmq.md has the
// messages.
#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <csignal>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>

#include <knell/ledger.hpp>
#include <knell/rabbitmq.hpp>
#include <knell/store/sqlite.hpp>

#include "intake.hpp"
#include "queues.hpp"

using namespace std::chrono_literals;

namespace {

constexpr const char* usage =
    "usage: order_queue amqp://HOST [DATABASE [SECONDS_TO_PAY]]  (defaults: orders.db 1800)";

std::atomic<bool> stopping{false};

shop::seconds read_time_to_pay(std::string_view text) {
  double count = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  const bool in_range = count > 0 && count < 1e9;
  if (error == std::errc() && rest == text.data() + text.size() && in_range) return shop::seconds(count);
  throw std::invalid_argument("SECONDS_TO_PAY must be a number above 0, and under a billion");
}

void serve(const std::string& url, const std::string& database, shop::seconds time_to_pay) {
  knell::sqlite_store store{database};
  // The sweep, and the lease, are what a lost wake-up and a crash cost in time.
  knell::ledger orders{store, "orders", {.worker = {.lease = 5s, .max_idle = 15s}}};
  shop::intake intake{orders, time_to_pay};

  orders.on(knell::state::expired, "announce",
            knell::rabbitmq_publisher{url, {"order_cancel_exchange", "order_cancel", "application/json"}});
  orders.on_refused("refund", knell::rabbitmq_publisher{url, {"", "order_refund_queue", "application/json"}});
  // A payment may still be in its queue, as after an outage. So an order is unpaid only once that has been
  // read.
  orders.last_check([&](const knell::record& order) {
    if (intake.payments_read_until() >= order.due) return knell::check_result::unpaid();
    return knell::check_result::ask_later(std::clamp<knell::duration>(orders.now() - order.due, 200ms, 5s));
  });
  const knell::rabbitmq_driver driver{url, orders};

  while (!stopping) {
    try {
      shop::queues queues{url};
      std::cout << "reading order_queue and payment_queue\n" << std::flush;
      intake.run(queues, stopping);
    } catch (const std::runtime_error& error) {  // of the broker or the store; nothing is lost
      std::cerr << "order_queue: " + std::string(error.what()) + '\n';
      std::this_thread::sleep_for(1s);
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 4 || argv[1][0] == '-') throw std::invalid_argument(usage);
  for (const int number : {SIGTERM, SIGINT}) std::signal(number, [](int /*number*/) { stopping = true; });
  serve(argv[1], argc > 2 ? argv[2] : "orders.db", argc > 3 ? read_time_to_pay(argv[3]) : 30min);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "order_queue: " << error.what() << '\n';
  return 1;
}
