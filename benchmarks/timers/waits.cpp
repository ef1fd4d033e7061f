// What an Asio service pays for a wait: on a steady_timer, on a knell::timer, and on a deadline. Each figure
// includes running the completion handler.
#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <deque>
#include <memory>
#include <string>
#include <thread>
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
  // The kernel's timer knows nothing of virtual time. One that is due at once makes Asio look at the rest.
  void fire(std::size_t count) {
    asio::steady_timer nudge(io, std::chrono::steady_clock::time_point());
    nudge.async_wait([](const asio::error_code& /*error*/) {});
    while (ended.expired < count) io.poll();
  }

  asio::io_context io;
  asio::executor_work_guard<asio::io_context::executor_type> keep_going{io.get_executor()};
  endings ended;
};

// The timers are constructed outside the time. A handler is as large as one that holds a shared_ptr.
template <class Timer>
struct on_timers : context {
  explicit on_timers(std::size_t count) {
    while (timers.size() < count) timers.emplace_back(io);
  }

  void wait(order which, delay after) {
    Timer& timer = timers[which];
    timer.expires_after(after);
    timer.async_wait([early = &ended.early, expired = &ended.expired](const asio::error_code& error) {
      ++*(error ? early : expired);
    });
  }
  void cancel(order which) { timers[which].cancel(); }
  void reset(order which, delay after) { wait(which, after); }

  std::deque<Timer> timers;
};

// These three keep their wait when they are reset, so no handler runs.
struct on_deadlines : context {
  explicit on_deadlines(std::size_t count) : deadlines(count) {}

  void wait(order which, delay after) {
    deadlines[which] = scheduler.after(after);
    knell::async_wait(deadlines[which], [early = &ended.early, expired = &ended.expired](
                                            const asio::error_code& /*error*/, knell::state outcome) {
      ++*(outcome == knell::state::expired ? expired : early);
    });
  }
  void cancel(order which) { static_cast<void>(deadlines[which].cancel()); }
  void reset(order which, delay after) {
    if (deadlines[which].reschedule(scheduler.now() + after) == knell::verdict::won) ++ended.early;
  }

  knell::scheduler& scheduler = knell::scheduler_of(io);
  std::vector<knell::deadline> deadlines;
};

struct on_rescheduled_timers : on_timers<knell::timer> {
  using on_timers::on_timers;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the workloads are templates
  void reset(order which, delay after) { ended.early += timers[which].reschedule(after) ? 1U : 0U; }
};

// The usual hand-written watchdog notes the new time, and waits again when the old one comes.
struct on_watchdogs : context {
  struct watchdog {
    asio::steady_timer timer;
    std::chrono::steady_clock::time_point due{};
  };

  explicit on_watchdogs(std::size_t count) {
    while (dogs.size() < count) dogs.push_back({asio::steady_timer(io)});
  }

  void wait(order which, delay after) {
    dogs[which].due = std::chrono::steady_clock::now() + after;
    watch(dogs[which]);
  }
  void watch(watchdog& dog) {
    dog.timer.expires_at(dog.due);
    dog.timer.async_wait([this, &dog](const asio::error_code& error) {
      if (!error && dog.due > std::chrono::steady_clock::now()) {
        watch(dog);
      } else {
        ++(error ? ended.early : ended.expired);
      }
    });
  }
  void reset(order which, delay after) {
    dogs[which].due = std::chrono::steady_clock::now() + after;
    ++ended.early;
  }

  std::deque<watchdog> dogs;
};

void in_random_order(const crowd& orders, context& on, suite::virtual_time& clock, delay step,
                     const std::invocable<order> auto& work) {
  for (std::size_t i = 0; i < orders.size(); ++i) {
    work(orders.shuffled[i]);
    if (i % 256 != 255 && i + 1 != orders.size()) continue;
    clock.advance(step);
    on.io.poll();
  }
}

template <std::derived_from<context> Waits>
suite::figures waits(std::size_t count, std::size_t rounds) {
  const crowd orders(count);
  suite::virtual_time clock;
  const double heap_before = suite::heap_bytes();
  Waits all(count);
  const auto start = [&] {
    for (order i = 0; i < count; ++i) all.wait(i, orders.delays[i]);
  };
  suite::figures total;
  for (std::size_t round = 0; round <= rounds; ++round) {
    const auto time = [&](const char* name, const auto& work) {
      const double each = suite::time_each(count * rounds, work);
      total[name] += round > 0 ? each : 0;
    };
    time("cancel", [&] {
      start();
      in_random_order(orders, all, clock, 1us, [&](order which) { all.cancel(which); });
    });
    start();
    total["bytes"] = (suite::heap_bytes() - heap_before) / static_cast<double>(count);
    time("reset",
         [&] { in_random_order(orders, all, clock, 1us, [&](order which) { all.reset(which, timeout); }); });
    clock.advance(2 * timeout);
    time("fire", [&] { all.fire(count); });
    const endings ended = std::exchange(all.ended, {});
    suite::expect(ended.expired == count && ended.early == 2 * count, "every wait ends once");
  }
  return total;
}

// Each timeout of 30 s is pushed back once a second for 40 s, so the figure includes the work that is put off
// until an old time comes.
template <std::derived_from<context> Waits>
suite::figures idle_timeouts(std::size_t count) {
  constexpr std::size_t seconds = 40;
  const crowd orders(count);
  suite::virtual_time clock;
  Waits all(count);
  for (order i = 0; i < count; ++i) all.wait(i, 30s);
  const delay step = delay(1s) / static_cast<delay::rep>((count + 255) / 256);
  const double each = suite::time_each(count * seconds, [&] {
    for (std::size_t second = 0; second < seconds; ++second) {
      in_random_order(orders, all, clock, step, [&](order which) { all.reset(which, 30s); });
      bool has_looked = false;
      asio::steady_timer nudge(all.io, std::chrono::steady_clock::time_point());
      nudge.async_wait([&](const asio::error_code& /*error*/) { has_looked = true; });
      while (!has_looked) all.io.poll();  // NOLINT(bugprone-infinite-loop): the handler sets it
    }
  });
  suite::expect(all.ended.expired == 0 && all.ended.early == count * seconds, "no idle timeout expires");
  return {{"ns", each}};
}

// One of a chain of timers, each of which is made, waited on once and destroyed, in real time. It either
// expires at once, or is cancelled by its destructor.
template <class Timer>
struct short_lived {
  asio::io_context* io;
  std::size_t* left;
  bool expires;

  void operator()(const asio::error_code& /*error*/ = {}) const {
    if (--*left == 0) return;
    if (!expires) return Timer(*io, 30s).async_wait(*this);
    auto timer = std::make_unique<Timer>(*io, 0s);
    Timer& waited = *timer;
    waited.async_wait([next = *this, kept = std::move(timer)](const asio::error_code& /*error*/) { next(); });
  }
};

template <class Timer>
double chains(std::size_t each, std::size_t count, std::size_t threads, bool expires) {
  struct alignas(64) counter {
    std::size_t left;
  };
  asio::io_context io;
  std::vector<counter> counters(count, {each + 1});
  const double time = suite::time_each(each * count, [&] {
    for (counter& one : counters) short_lived<Timer>{&io, &one.left, expires}();
    std::vector<std::jthread> others(threads - 1);
    for (std::jthread& thread : others) thread = std::jthread([&] { io.run(); });
    io.run();
  });
  suite::expect(std::ranges::all_of(counters, [](const counter& one) { return one.left == 0; }),
                "every chain ends");
  return time;
}

// Each of a thousand timers is reset by its own handler, on whichever thread that runs.
template <class Timer>
double resets_on_threads(std::size_t each, std::size_t threads) {
  struct connection {
    Timer timer;
    std::size_t left;

    void reset() {
      timer.expires_after(30s);
      timer.async_wait([](const asio::error_code& /*error*/) {});
      asio::post(timer.get_executor(), [this] { --left == 0 ? static_cast<void>(timer.cancel()) : reset(); });
    }
  };
  asio::io_context io;
  std::deque<connection> all;
  while (all.size() < 1000) all.push_back({Timer(io), each});
  return suite::time_each(each * all.size(), [&] {
    for (connection& one : all) one.reset();
    std::vector<std::jthread> running(threads);
    for (std::jthread& thread : running) thread = std::jthread([&] { io.run(); });
  });
}

template <class Timer>
suite::figures brief_uses(std::size_t count) {
  const std::size_t contexts = (count / 100) + 1;
  const double context_time = suite::time_each(contexts, [&] {
    for (std::size_t i = 0; i < contexts; ++i) chains<Timer>(1, 1, 1, true);
  });
  return {{"cancelled", chains<Timer>(count, 1, 1, false)},
          {"expired", chains<Timer>(count / 4, 1, 1, true)},
          {"threads", resets_on_threads<Timer>((count / 1000) + 1, 4)},
          {"context", context_time}};
}

void for_each_size(const suite::scale& size, const auto& add) {
  for (const auto& [label, share] : {std::pair("thousandth/", 1000U), {"tenth/", 10U}, {"whole/", 1U}})
    add(std::string(label), std::max<std::size_t>(1, size.pending / share), std::min(share, 200U));
}

template <std::derived_from<context> Waits>
void add_waits(const std::string& name, const suite::scale& size) {
  for_each_size(size, [&](const std::string& label, std::size_t count, std::size_t rounds) {
    suite::add("waits_" + label + name, suite::repeat::as_asked, [=] { return waits<Waits>(count, rounds); });
  });
}

template <std::derived_from<context> Waits>
void add_idle(const std::string& name, const suite::scale& size) {
  for_each_size(size, [&](const std::string& label, std::size_t count, std::size_t rounds) {
    if (rounds > 1)
      suite::add("waits_idle_" + label + name, suite::repeat::as_asked,
                 [=] { return idle_timeouts<Waits>(count); });
  });
}

template <class Timer>
void add_timer(const std::string& name, const suite::scale& size) {
  add_waits<on_timers<Timer>>(name, size);
  add_idle<on_timers<Timer>>(name, size);
  suite::add("waits_brief/" + name, suite::repeat::as_asked,
             [&size] { return brief_uses<Timer>((size.pending / 5) + 4); });
}

}  // namespace
}  // namespace timers

void suite::add_waits(const scale& size) {
  timers::add_timer<asio::steady_timer>("steady_timer", size);
  timers::add_timer<knell::timer>("knell::timer", size);
  timers::add_waits<timers::on_deadlines>("async_wait", size);
  timers::add_idle<timers::on_rescheduled_timers>("reschedule", size);
  timers::add_idle<timers::on_watchdogs>("watchdog", size);
}
