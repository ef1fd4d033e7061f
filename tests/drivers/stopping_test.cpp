// Concurrency and stopping, under the thread driver and the Asio one.
#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>

#include <knell/asio.hpp>
#include <knell/knell.hpp>

#include "support/asio.hpp"
#include "support/driven.hpp"

using namespace std::chrono_literals;

namespace {

struct either_driver {
  asio::thread_pool pool{2};
  support::driven shop{[this, on_asio = GENERATE(false, true)](knell::ledger& orders) {
    return on_asio ? support::make_driver<knell::asio_driver>(pool.get_executor(), orders)
                   : support::make_driver<knell::thread_driver>(orders);
  }};

  static std::size_t any_concurrency() { return GENERATE(1U, 4U); }
};

}  // namespace

TEST_CASE_METHOD(either_driver, "a driver runs as many blocking handlers at once as its concurrency") {
  shop.runs_as_many_as_its_concurrency();
}

TEST_CASE_METHOD(either_driver,
                 "at a stop what is running ends and the rest are free at once with no attempt spent") {
  const bool by_destructor = GENERATE(false, true);
  shop.stops_quickly(any_concurrency(), by_destructor);
}

TEST_CASE_METHOD(either_driver, "stop is false while a handler outlasts its patience") {
  shop.gives_up_waiting_for_a_hung_handler(any_concurrency());
}

TEST_CASE_METHOD(either_driver,
                 "a driver's destructor gives back what is asynchronous and does not wait for it") {
  shop.never_waits_for_an_asynchronous_handler();
}

TEST_CASE_METHOD(either_driver,
                 "once a handler has destroyed its driver nothing more starts and nothing dangles") {
  shop.is_destroyed_by_a_handler(any_concurrency());
}

TEST_CASE_METHOD(either_driver, "a stop from on_error returns when a renewal has failed") {
  shop.is_destroyed_by_on_error(any_concurrency());
}

TEST_CASE_METHOD(either_driver, "if an effect hangs a driver gives back the rest and reports the hang") {
  shop.gives_back_what_waits_behind_a_hung_handler();
}

TEST_CASE_METHOD(either_driver, "a blocking handler that ignores its timeout keeps its slot and its lease") {
  shop.keeps_the_slot_of_a_handler_that_ignores_its_timeout();
}

TEST_CASE_METHOD(either_driver, "a handler declared after the driver is always refused") {
  shop.refuses_a_late_declaration();
}

TEST_CASE("a handler may destroy its driver and then its ledger and its store") {
  auto store = std::make_unique<knell::memory_store>();
  auto orders = std::make_unique<knell::ledger>(
      *store, "orders", knell::ledger_options{.worker = {.concurrency = GENERATE(1U, 2U)}});
  std::unique_ptr<knell::thread_driver> driver;
  std::atomic<bool> is_made{false};
  std::atomic<bool> is_gone{false};
  orders->on(knell::state::expired, "quit",
             [&, last = support::on_destruction([&] { is_gone = true; })](const knell::effect&) {
               support::wait_until("the driver is made", [&] { return is_made.load(); });
               driver.reset();
               orders.reset();
               store.reset();
             });
  REQUIRE(orders->open("A", 0s) == knell::verdict::won);
  driver = std::make_unique<knell::thread_driver>(*orders);
  is_made = true;
  support::wait_until("the last thread has let go of the handler", [&] { return is_gone.load(); });
}

TEST_CASE(
    "a stopped asio_driver lets its context run out of work and leaves a scheduler's deadlines pending") {
  asio::io_context io;
  knell::scheduler deadlines;
  knell::asio_driver driver{io.get_executor(), deadlines};
  const knell::deadline later = deadlines.after(1h, [] {});
  io.poll();
  CHECK(driver.stop(0s));
  io.run_for(support::patience);
  CHECK(io.stopped());
  CHECK(later.state() == knell::state::pending);
}
