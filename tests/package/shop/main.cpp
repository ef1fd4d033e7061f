// The main job, on SQLite: of two orders one is paid in time. After a restart the other is closed, and paid
// late.
#include <chrono>
#include <iostream>

#include <knell/ledger.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/testing.hpp>

using namespace std::chrono_literals;

int main() {
  const knell::testing::manual_clock clock;
  {
    knell::sqlite_store store{"orders.db"};
    knell::ledger orders{store, "orders", {.clock = clock}};
    std::cout << orders.open("A", 30min) << ' ' << orders.open("B", 30min) << ' ' << orders.settle("A", "1");
  }
  knell::sqlite_store store{"orders.db"};
  knell::ledger orders{store, "orders", {.clock = clock}};
  const auto say = [](const knell::effect& owed) { std::cout << ", " << owed.name << ' ' << owed.key; };
  orders.on(knell::state::settled, "ship", say);
  orders.on(knell::state::expired, "release", say);
  orders.on_refused("refund", say);
  knell::testing::run_for(clock, 30min, orders);
  std::cout << ", " << orders.settle("B", "2");
  orders.poll();
  std::cout << '\n';
}
