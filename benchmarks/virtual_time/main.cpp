// Measures how many steps a test's clock takes in a second of real time. In each step one timer fires.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <list>
#include <thread>
#include <utility>

#include <asio.hpp>

#include <knell/scheduler.hpp>
#include <knell/testing/virtual_time.hpp>

namespace {

using namespace std::chrono_literals;
using knell::testing::manual_clock;
using knell::testing::virtual_time;
using std::chrono::seconds;

// Prints the median of five runs. `run` returns how many timers fired.
void measure(const char* name, seconds span, const std::function<long()>& run) {
  std::array<double, 5> rates{};
  for (double& rate : rates) {
    const auto began = std::chrono::steady_clock::now();
    if (run() != span.count()) std::abort();
    rate = std::chrono::duration<double>(span) / (std::chrono::steady_clock::now() - began);
  }
  std::ranges::sort(rates);
  std::printf("%-52s %10.0f steps/s\n", name, rates[2]);
}

long tick_scheduler(const auto& clock, knell::scheduler& scheduler, seconds span, auto&... more) {
  std::function<void()> again = [&] { scheduler.after(1s, [&] { again(); }); };
  again();
  return static_cast<long>(run_for(clock, span, scheduler, more...));
}

long tick_asio(seconds span, const std::function<void(virtual_time&, asio::io_context&)>& run) {
  virtual_time time;
  asio::io_context io;
  asio::steady_timer timer(io);
  long ticks = 0;
  std::function<void()> again = [&] {
    timer.expires_after(1s);
    timer.async_wait([&](asio::error_code /*error*/) {
      if (++ticks < span.count()) again();
    });
  };
  again();
  run(time, io);
  return ticks;
}

}  // namespace

int main(int count, char** arguments) {
  const seconds span(count > 1 ? std::strtol(arguments[1], nullptr, 10) : 20'000);
  const auto as_source = [&] {
    return tick_asio(span, [&](auto& time, auto& io) { run_for(time, span, io); });
  };
  const auto on_manual_clock = [&](auto&... more) {
    const manual_clock clock;
    knell::scheduler scheduler{clock};
    return tick_scheduler(clock, scheduler, span, more...);
  };

  measure("manual_clock, scheduler", span, on_manual_clock);
  measure("manual_clock, scheduler and io_context", span, [&] {
    asio::io_context io;
    return on_manual_clock(io);
  });
  measure("virtual_time, scheduler", span, [&] {
    const virtual_time time;
    knell::scheduler scheduler;
    return tick_scheduler(time, scheduler, span);
  });
  measure("virtual_time, steady_timer", span, as_source);
  measure("virtual_time, steady_timer, io.run()", span,
          [&] { return tick_asio(span, [](auto& /*time*/, auto& io) { io.run(); }); });
  measure("virtual_time, steady_timer on another thread", span, [&] {
    return tick_asio(span, [&](auto& time, auto& io) {
      const std::jthread other([&] { io.run(); });
      run_for(time, span);
    });
  });
  {
    const asio::thread_pool idle(8);
    measure("virtual_time, steady_timer, 8 idle threads", span, as_source);
  }
  asio::io_context other;
  std::list<asio::ip::tcp::socket> idle;
  while (idle.size() < 100) idle.emplace_back(other, asio::ip::tcp::v4());
  measure("virtual_time, steady_timer, 100 idle sockets", span, as_source);
}
