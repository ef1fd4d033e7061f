// The in-memory layers, built with -fno-exceptions -fno-rtti. With an argument, it makes a mistake instead.
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <iostream>
#include <string>

#include <knell/knell.hpp>
#include <knell/testing.hpp>

#if defined(__cpp_exceptions) || defined(__cpp_rtti)
#error "This is to be built without exceptions and RTTI."
#endif

using namespace std::chrono_literals;

namespace {

void use_wheel() {
  knell::wheel<std::string> wheel{knell::time_point()};
  wheel.cancel(wheel.schedule(knell::time_point(1s), "cancelled"));
  wheel.reschedule(wheel.schedule(knell::time_point(1h), "fired"), knell::time_point(2s));
  wheel.advance(knell::time_point(2s), [](const std::string& value) { std::cout << value; });
}

void use_scheduler() {
  knell::scheduler deadlines;
  std::promise<void> expired;
  const knell::thread_driver driver{deadlines};
  const knell::scoped_deadline paid = deadlines.after(1h, [] {});
  const knell::deadline unpaid = deadlines.after(0s, [&] { expired.set_value(); });
  if (expired.get_future().wait_for(30s) != std::future_status::ready) std::cout << " no expiry";
  std::cout << ' ' << paid.settle() << ' ' << unpaid.settle();
}

void use_records() {
  const knell::testing::manual_clock clock;
  knell::memory_store store;
  knell::ledger orders{store, "orders", {.clock = clock}};
  orders.on(knell::state::expired, "release",
            [](const knell::effect& owed) { std::cout << ' ' << owed.name; });
  knell::offers jobs{store,
                     "jobs",
                     [](const knell::job& job) { return std::to_string(job.tried.size()); },
                     {.clock = clock}};
  std::cout << ' ' << orders.open("A", 10min) << ' ' << jobs.open("B");
  knell::testing::run_for(clock, 20min, orders, jobs);
  std::cout << ' ' << orders.settle("A", "1") << ' ' << jobs.accept("B", "0") << ' ' << jobs.accept("B", "1");
}

}  // namespace

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    std::signal(SIGABRT, [](int /*signal*/) { std::_Exit(0); });
    knell::memory_store store;
    const knell::ledger nameless{store, ""};
    std::cout << "it went on\n";
    return 1;
  }
  use_wheel();
  use_scheduler();
  use_records();
  std::cout << '\n';
}
