// An authorisation that is captured later. An order takes one payment, so the authorisation settles it, and
// the capture has a deadline of its own, at which the authorisation is voided.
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
  knell::ledger captures{store, "captures", {.clock = clock}};
  std::string done;
  orders.on(knell::state::settled, "await capture", [&](const knell::effect& authorised) {
    static_cast<void>(
        captures.open(authorised.key, 7 * 24h, authorised.event_id));  // a repeat changes nothing
  });
  orders.on_refused("void", [&](const knell::effect& e) { done += "void " + e.event_id + ';'; });
  captures.on(knell::state::expired, "void",
              [&](const knell::effect& e) { done += "void " + e.payload + ';'; });
  captures.on_refused("refund", [&](const knell::effect& e) { done += "refund " + e.event_id + ';'; });

  expect(succeeded(orders.open("order-1", 30min)) && succeeded(orders.settle("order-1", "authorisation-1")));
  expect(succeeded(orders.open("order-2", 30min)) && succeeded(orders.settle("order-2", "authorisation-2")));
  knell::testing::run_for(clock, 24h, orders, captures);
  expect(
      succeeded(captures.settle("order-1", "capture-1")));  // the capture's webhook; on `unknown`, try again
  knell::testing::run_for(clock, 7 * 24h, orders, captures);
  expect(done == "void authorisation-2;");
}
