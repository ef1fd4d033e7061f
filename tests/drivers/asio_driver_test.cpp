// How the Asio driver shares its executor.
#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>

#include <knell/asio.hpp>

#include "support/asio.hpp"
#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using knell::verdict;

namespace {

struct service {
  knell::scheduler scheduler;
  asio::io_context io;
  std::optional<knell::asio_driver> driver{std::in_place, io.get_executor(), scheduler};

  bool runs_out_of_work() {
    io.run_for(support::patience);
    return io.stopped();
  }
};

}  // namespace

TEST_CASE_METHOD(service, "run returns at once when nothing is pending") { CHECK(runs_out_of_work()); }

TEST_CASE_METHOD(service, "run returns after the last handler and may be run again") {
  int ran = 0;
  for (int round = 1; round <= 2; ++round) {
    scheduler.after(2ms, [&] { scheduler.after(2ms, [&] { ++ran; }); });
    CHECK(runs_out_of_work());
    CHECK(ran == round);
    io.restart();
  }
}

TEST_CASE_METHOD(service, "run goes on while a deadline is pending and returns once it is decided") {
  io.poll();
  io.restart();
  const auto order = scheduler.after(GENERATE(std::chrono::hours(1), std::chrono::hours::max()), [] {});
  io.poll();
  REQUIRE_FALSE(io.stopped());
  CHECK(order.settle() == verdict::won);
  CHECK(runs_out_of_work());
}

TEST_CASE_METHOD(service, "run returns once the driver is gone") {
  scheduler.after(1h, [] {});
  if (GENERATE(false, true)) io.poll();
  driver.reset();
  CHECK(runs_out_of_work());
  CHECK(scheduler.pending() == 1);
}

TEST_CASE_METHOD(service, "other handlers get their turn during a burst") {
  constexpr std::size_t burst = 10'000;
  std::size_t ran = 0;
  std::size_t ran_before_the_other = burst;
  scheduler.after(0s, [&] { asio::post(io, [&] { ran_before_the_other = ran; }); });
  for (std::size_t i = 0; i < burst; ++i) scheduler.after(0s, [&] { ++ran; });
  CHECK(runs_out_of_work());
  CHECK(ran == burst);
  CHECK(ran_before_the_other <= 256);
}

TEST_CASE_METHOD(service, "a burst takes few trips through a queue that is slow") {
  constexpr std::size_t burst = 5'000;  // 40 turns
  std::size_t ran = 0;
  std::size_t trips = 0;
  for (std::size_t i = 0; i < burst; ++i) scheduler.after(0s, [&] { ++ran; });
  std::function<void()> slow = [&] {
    ++trips;
    asio::steady_timer(io, 40ms).wait();
    if (ran < burst) asio::post(io, slow);
  };
  asio::post(io, slow);
  CHECK(runs_out_of_work());
  CHECK(trips < 30);
}

TEST_CASE_METHOD(service, "handlers run on the strand that the driver was given") {
  const auto strand = asio::make_strand(io);
  driver.emplace(strand, scheduler);
  bool on_strand = false;
  scheduler.after(1ms, [&] { on_strand = strand.running_in_this_thread(); });
  CHECK(runs_out_of_work());
  CHECK(on_strand);
}

TEST_CASE("a driver hears when a request finds that the clock has jumped") {
  support::shop shop;
  asio::io_context io;
  const knell::asio_driver driver(io.get_executor(), shop.scheduler);
  const auto order = shop.order();
  io.poll();
  shop.clock.advance(1h);
  CHECK(order.settle() == verdict::late);
  io.poll();
  CHECK(shop.expiries == 1);
}
