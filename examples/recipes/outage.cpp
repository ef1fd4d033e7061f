// A payment provider's outage. extend_pending moves the deadlines that have not passed, and a last check
// keeps the others pending until the provider answers again.
#include <chrono>
#include <cstdlib>

#include <knell/knell.hpp>
#include <knell/testing.hpp>

using namespace std::chrono_literals;

namespace {

void expect(bool holds) {
  if (!holds) std::abort();
}

}  // namespace

int main() {
  knell::testing::manual_clock clock;
  knell::memory_store store;
  knell::ledger orders{store, "orders", {.clock = clock}};
  const knell::time_point back_at = clock.now() + 2h;  // as the provider announces
  const knell::time_point pay_by = back_at + 15min;
  orders.last_check([&](const knell::record& order) {
    if (clock.now() < back_at) return knell::check_result::ask_later(1min);
    // Ask the provider here, and answer paid() if it has a payment.
    return order.due < pay_by ? knell::check_result::extend(pay_by) : knell::check_result::unpaid();
  });

  expect(succeeded(orders.open("overdue", 5min)) && succeeded(orders.open("open", 30min)));
  knell::testing::run_for(clock, 10min, orders);
  expect(orders.extend_pending(pay_by) == 1);
  knell::testing::run_for(clock, 2h, orders);
  expect(succeeded(orders.settle("overdue", "payment-1")) && succeeded(orders.settle("open", "payment-2")));
}
