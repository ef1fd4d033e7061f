// restart FILE first|second: a shop on an SQLite file. Its first life ends abruptly, in the middle of closing
// an order. Its second finishes all that the first left. Orders have a second or two, where a shop would give
// minutes.
#include <chrono>
#include <cstdlib>
#include <exception>
#include <future>
#include <iomanip>
#include <iostream>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include <knell/ledger.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/thread_driver.hpp>

using namespace std::chrono_literals;

namespace {

void log(knell::ledger& orders, const std::string& order, const std::string& event) {
  const std::chrono::duration<double> elapsed =
      orders.now() - orders.find("A").value_or(knell::record()).opened_at;
  std::ostringstream line;
  line << std::fixed << std::setprecision(2) << elapsed.count() << " s  " << order << "  " << event << '\n';
  std::cout << line.str() << std::flush;
}

int first_life(knell::ledger& orders) {
  orders.on(knell::state::settled, "ship",
            [&](const knell::effect& paid) { log(orders, paid.key, "shipped"); });
  orders.on(knell::state::expired, "release", [&](const knell::effect& unpaid) {
    log(orders, unpaid.key, "expired; the process ends here, before the stock is released");
    std::_Exit(0);  // no destructor runs and nothing is flushed, as in a crash
  });
  const knell::thread_driver driver{orders};

  std::cout << "A is paid before a crash, B expires during it, C expires while the shop is down, D is paid "
               "after.\n\n";
  const std::vector<knell::opening> placed{{"A", 1s}, {"B", 500ms}, {"C", 1s}, {"D", 1min}};
  orders.open_many(placed);
  for (const knell::opening& order : placed) log(orders, order.key, "placed");
  log(orders, "A", "payment: " + to_string(orders.settle("A", "payment-1")));
  std::this_thread::sleep_for(30s);
  return 1;
}

int second_life(knell::ledger& orders) {
  std::set<std::string> awaited{"shipped D", "stock released B", "stock released C", "refunded C"};
  std::promise<void> all_done;
  const auto announce = [&](const std::string& what) {
    return [&, what](const knell::effect& owed) {
      log(orders, owed.key, what + (owed.attempt > 1 ? ", on attempt " + std::to_string(owed.attempt) : ""));
      if (awaited.erase(what + " " + owed.key) == 1 && awaited.empty()) all_done.set_value();
    };
  };
  orders.on(knell::state::settled, "ship", announce("shipped"));
  orders.on(knell::state::expired, "release", announce("stock released"));
  orders.on_refused("refund", announce("refunded"));
  const std::future<void> done = all_done.get_future();

  std::this_thread::sleep_for(700ms);
  log(orders, "-", "a new process opens the same file");
  log(orders, "A", "the same payment again: " + to_string(orders.settle("A", "payment-1")));
  log(orders, "C", "payment: " + to_string(orders.settle("C", "payment-2")));
  log(orders, "D", "payment: " + to_string(orders.settle("D", "payment-3")));
  const knell::thread_driver driver{orders};
  if (done.wait_for(30s) != std::future_status::ready) return 1;
  std::cout << "\nEvery order has one outcome, and all that was owed has been done.\n";
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 2 || (arguments[1] != "first" && arguments[1] != "second")) {
    std::cerr << "usage: restart FILE first|second\n";
    return 2;
  }
  knell::sqlite_store store{arguments[0]};
  // The second life takes over the work in hand when the lease runs out: after 30 s, by default.
  knell::ledger orders{store, "orders", {.worker = {.lease = 1s}}};
  return arguments[1] == "first" ? first_life(orders) : second_life(orders);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
