// What an effect throws for each HTTP status. 429 holds back every effect of that name, 400 parks this one,
// and any other failure is retried.
#include <chrono>
#include <cstdlib>
#include <stdexcept>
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
  int status = 429;  // the status of your HTTP call, which should send the idempotency_key
  orders.on(knell::state::cancelled, "release", [&](const knell::effect&) {
    if (status == 429) throw knell::throttled{120s};  // from its Retry-After header
    if (status == 400) throw knell::give_up{"the warehouse knows no such item"};
    if (status != 200) throw std::runtime_error("the warehouse answered " + std::to_string(status));
  });

  expect(succeeded(orders.open("order-1", 30min)) && succeeded(orders.cancel("order-1")));
  knell::testing::run_for(clock, 1h, orders);
  expect(orders.parked().items.empty() && orders.stats().failures == 0);
  status = 400;
  knell::testing::run_for(clock, 2min, orders);
  expect(orders.parked().items.size() == 1);
  status = 200;
  expect(orders.retry_all("release") == 1);
}
