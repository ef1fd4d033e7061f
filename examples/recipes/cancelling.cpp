// Cancelling after payment. Shipping and cancelling are a second race, which has a second deadline: the order
// is shipped when that expires, and refunded if that is cancelled first.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <string>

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
  knell::ledger shipments{store, "shipments", {.clock = clock}};
  const auto hold = [&](const std::string& key) {
    const knell::record paid = orders.find(key).value_or(knell::record());
    static_cast<void>(shipments.open(key, paid.decided_at.value_or(clock.now()) + 1h,
                                     paid.event_id));  // a repeat changes nothing
  };
  std::string done;
  orders.on(knell::state::settled, "hold", [&](const knell::effect& e) { hold(e.key); });
  shipments.on(knell::state::expired, "ship", [&](const knell::effect& e) { done += "ship " + e.key; });
  shipments.on(knell::state::cancelled, "refund",
               [&](const knell::effect& e) { done += "refund " + e.payload; });

  const auto cancel = [&](const std::string& key) {
    const knell::verdict unpaid = orders.cancel(key);
    if (unpaid != knell::verdict::conflict) return unpaid;
    if (std::ranges::count(orders.find(key).value_or(knell::record()).owed, "hold") > 0)
      hold(key);                   // the "hold" effect has not run yet
    return shipments.cancel(key);  // late means that the order has shipped
  };
  expect(succeeded(orders.open("order-1", 30min)) && succeeded(orders.settle("order-1", "payment-1")));
  expect(succeeded(cancel("order-1")));
  knell::testing::run_for(clock, 2h, orders, shipments);
  expect(done == "refund payment-1");
}
