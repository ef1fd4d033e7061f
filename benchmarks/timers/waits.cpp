// What an Asio service pays for a wait: on a steady_timer, on a knell::timer, and on a deadline. Each figure
// includes running the completion handler. The timers are constructed outside the time, but not the
// deadlines.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>

#include <knell/asio.hpp>

#include "suite/suite.hpp"
#include "timers/orders.hpp"

namespace timers {
namespace {

struct endings {
  std::size_t expired = 0;
  std::size_t early = 0;
};

struct context {
  asio::io_context io;
  asio::executor_work_guard<asio::io_context::executor_type> keep_going{io.get_executor()};
  endings ended;
};

template <class Timer>
struct on_timers : context {
  void wait(order which, delay after) {
    timers[which].expires_after(after);
    timers[which].async_wait(
        [this](const asio::error_code& error) { ++(error ? ended.early : ended.expired); });
  }
  void cancel(order which) { timers[which].cancel(); }
  void reset(order which, delay after) { wait(which, after); }

  std::deque<Timer> timers;
};

struct on_steady_timers : on_timers<asio::steady_timer> {
  explicit on_steady_timers(std::size_t count) {
    while (timers.size() < count) timers.emplace_back(io);
  }

  // The kernel's timer knows nothing of virtual time. One that is due at once makes Asio look at the rest.
  void fire() {
    bool has_looked = false;
    asio::steady_timer nudge(io, std::chrono::steady_clock::time_point());
    nudge.async_wait([&](const asio::error_code& /*error*/) { has_looked = true; });
    while (!has_looked) io.poll();
  }
};

template <class Base>
struct driven : Base {
  void fire() {
    scheduler.poll();
    this->io.poll();
  }

  knell::scheduler scheduler;
  knell::asio_driver driver{this->io.get_executor(), scheduler};
};

struct on_knell_timers : driven<on_timers<knell::timer>> {
  explicit on_knell_timers(std::size_t count) {
    while (timers.size() < count) timers.emplace_back(io, scheduler);
  }
};

struct on_deadlines : driven<context> {
  explicit on_deadlines(std::size_t count) : deadlines(count) {}

  void wait(order which, delay after) {
    deadlines[which] = scheduler.after(after);
    knell::async_wait(deadlines[which], [this](const asio::error_code& /*error*/, knell::state outcome) {
      ++(outcome == knell::state::expired ? ended.expired : ended.early);
    });
  }
  void cancel(order which) { static_cast<void>(deadlines[which].cancel()); }

  // The wait goes on, so no handler runs.
  void reset(order which, delay after) {
    if (deadlines[which].reschedule(scheduler.now() + after) == knell::verdict::won) ++ended.early;
  }

  std::vector<knell::deadline> deadlines;
};

template <class Waits>
suite::figures waits(std::size_t count, std::size_t rounds) {
  const crowd orders(count);
  suite::virtual_time clock;
  const double heap_before = suite::heap_bytes();
  Waits all(count);
  const auto start = [&] {
    for (order i = 0; i < count; ++i) all.wait(i, orders.delays[i]);
  };
  const auto in_random_order = [&](const auto& work) {
    for (std::size_t i = 0; i < count; ++i) {
      work(orders.shuffled[i]);
      if (i % 256 != 255 && i + 1 != count) continue;
      clock.advance(1us);
      all.io.poll();
    }
  };
  suite::figures total;
  for (std::size_t round = 0; round <= rounds; ++round) {
    const auto time = [&](const char* name, const auto& work) {
      const double each = suite::time_each(count * rounds, work);
      total[name] += round > 0 ? each : 0;
    };
    time("cancel", [&] {
      start();
      in_random_order([&](order which) { all.cancel(which); });
    });
    start();
    total["bytes"] = (suite::heap_bytes() - heap_before) / static_cast<double>(count);
    time("reset", [&] { in_random_order([&](order which) { all.reset(which, timeout); }); });
    clock.advance(2 * timeout);
    time("fire", [&] { all.fire(); });
    const endings ended = std::exchange(all.ended, {});
    suite::expect(ended.expired == count && ended.early == 2 * count, "every wait ends once");
  }
  return total;
}

template <class Waits>
void add_waits(const std::string& name, const suite::scale& size) {
  for (const auto& [label, share] : {std::pair("thousandth", 1000U), {"tenth", 10U}, {"whole", 1U}}) {
    const std::size_t count = std::max<std::size_t>(1, size.pending / share);
    suite::add("waits_" + std::string(label) + '/' + name, suite::repeat::as_asked,
               [count, rounds = std::min(share, 200U)] { return waits<Waits>(count, rounds); });
  }
}

}  // namespace
}  // namespace timers

void suite::add_waits(const scale& size) {
  timers::add_waits<timers::on_knell_timers>("knell::timer", size);
  timers::add_waits<timers::on_deadlines>("async_wait", size);
  timers::add_waits<timers::on_steady_timers>("steady_timer", size);
}
