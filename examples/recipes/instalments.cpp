// An order that is paid in instalments, each with a key and a deadline of its own. The order has none. It is
// settled once every instalment is, and cancelled if one expires, so it cannot be both.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <string>
#include <vector>

#include <knell/knell.hpp>
#include <knell/testing.hpp>

using namespace std::chrono_literals;
using knell::state;

namespace {

void expect(bool holds) {
  if (!holds) std::abort();
}

}  // namespace

int main() {
  knell::testing::manual_clock clock;
  knell::memory_store store;
  knell::ledger orders{store, "orders", {.clock = clock}};
  // A paid instalment must be kept until its order has closed.
  knell::ledger parts{store, "instalments", {.clock = clock, .worker = {.retention = 365 * 24h}}};
  const auto parts_of = [](const std::string& order) { return std::vector{order + "/1", order + "/2"}; };
  const auto is_paid = [&](const std::string& part) {
    return parts.find(part).value_or(knell::record()).state == state::settled;
  };

  std::string done;
  parts.on(state::settled, "add up", [&](const knell::effect& e) {
    if (std::ranges::all_of(parts_of(e.payload), is_paid))
      static_cast<void>(orders.settle(e.payload, "in full"));
  });
  parts.on(state::expired, "give up",
           [&](const knell::effect& e) { static_cast<void>(orders.cancel(e.payload)); });
  parts.on_refused("refund", [&](const knell::effect& e) { done += "refund " + e.event_id + ';'; });
  orders.on(state::settled, "ship", [&](const knell::effect& e) { done += "ship " + e.key + ';'; });
  orders.on(state::cancelled, "refund", [&](const knell::effect& e) {
    for (const std::string& part : parts_of(e.key)) {
      // This can run twice, so give the provider e.idempotency_key + part as the refund's key.
      if (parts.cancel(part) == knell::verdict::conflict)
        done += "refund " + parts.find(part).value_or(knell::record()).event_id + ';';
    }
  });

  for (const std::string order : {"order-1", "order-2"}) {
    expect(succeeded(orders.open(order, knell::never)));
    expect(succeeded(parts.open(order + "/1", 30min, order)) &&
           succeeded(parts.open(order + "/2", 30 * 24h, order)));
    expect(succeeded(parts.settle(order + "/1", "deposit for " + order)));
  }
  knell::testing::run_for(clock, 20 * 24h, orders, parts);
  expect(succeeded(parts.settle("order-1/2", "balance for order-1")));
  knell::testing::run_for(clock, 20 * 24h, orders, parts);
  expect(done == "ship order-1;refund deposit for order-2;");
}
