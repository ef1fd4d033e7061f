// What every timer library is put through, on one thread and in virtual time. Each workload checks the count
// and the sum of the orders that expired.
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <limits>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "suite/suite.hpp"
#include "timers/orders.hpp"

namespace timers {

// It is made with room for that many orders. A delay counts from the last run(), which fires what is due.
template <class T>
concept contender =
    std::constructible_from<T, std::size_t, tally&> && requires(T& timers, order which, delay after) {
      timers.schedule(which, after);
      timers.cancel(which);
      timers.reschedule(which, after);
      timers.run();
    };

template <contender Timers>
class trial {
 public:
  explicit trial(std::size_t orders) : timers(orders, expired_) {}

  void schedule(const crowd& all) {
    for (order i = 0; i < all.size(); ++i) timers.schedule(i, all.delays[i]);
  }

  void pass(delay time) {
    clock_.advance(time);
    timers.run();
  }

  // The extra is for the peers that round up, and for folly, which fires a tick after a long jump.
  void finish(const tally& expected) {
    pass(timeout + 10ms);
    pass(20ms);
    suite::expect(std::exchange(expired_, {}) == expected, "exactly the unpaid orders expire");
  }

  [[nodiscard]] double heap_taken() const { return suite::heap_bytes() - heap_before_; }

 private:
  suite::virtual_time clock_;
  tally expired_;
  double heap_before_ = suite::heap_bytes();

 public:
  Timers timers;  // last, since it reads the clock and takes from the heap
};

// Schedule all, cancel 57% in random order, and fire the rest. The first two lives warm the memory.
template <contender Timers>
suite::figures life(const crowd& orders) {
  trial<Timers> run(orders.size());
  const auto pay = [&] {
    for (const order each : orders.paid()) run.timers.cancel(each);
  };
  for (int lives = 0; lives < 2; ++lives) {
    run.schedule(orders);
    pay();
    run.finish(orders.unpaid);
  }
  const std::size_t count = orders.size();
  suite::figures each{{"schedule", suite::time_each(count, [&] { run.schedule(orders); })},
                      {"cancel", suite::time_each(count, pay)},
                      {"fire", suite::time_each(count, [&] { run.finish(orders.unpaid); })}};
  each["ns"] = each["schedule"] + each["cancel"] + each["fire"];
  each["bytes"] = run.heap_taken() / static_cast<double>(count);
  return each;
}

// Each alone, on all the orders. What a cancel leaves for later is not counted here, but it is in life and
// churn.
template <contender Timers>
suite::figures operations(const crowd& orders, std::size_t rounds) {
  trial<Timers> run(orders.size());
  suite::figures total;
  for (std::size_t round = 0; round <= rounds; ++round) {
    const auto time = [&](const char* name, const auto& work) {
      const double each = suite::time_each(orders.size() * rounds, work);
      total[name] += round > 0 ? each : 0;
    };
    time("schedule", [&] { run.schedule(orders); });
    time("fire", [&] { run.finish(orders.all); });
    run.schedule(orders);
    time("cancel", [&] {
      for (const order each : orders.shuffled) run.timers.cancel(each);
    });
    run.finish({});
    run.schedule(orders);
    time("reschedule", [&] {
      for (std::size_t i = 0; i < orders.size(); ++i)
        run.timers.reschedule(orders.shuffled[i], orders.delays[i]);
    });
    run.finish(orders.all);
  }
  return total;
}

// Five cancel-and-schedules for each order. Asio frees a cancelled wait only when it runs, so all run now and
// then.
template <contender Timers>
suite::figures churn(const crowd& orders) {
  constexpr std::size_t laps = 5;
  trial<Timers> run(orders.size());
  run.schedule(orders);
  const double each = suite::time_each(laps * orders.size(), [&] {
    for (std::size_t lap = 0; lap < laps; ++lap) {
      for (std::size_t i = 0; i < orders.size(); ++i) {
        run.timers.cancel(orders.shuffled[i]);
        run.timers.schedule(orders.shuffled[i], orders.delays[(i + lap) % orders.size()]);
        if (i % 1024 == 0) run.timers.run();
      }
    }
  });
  const double bytes = run.heap_taken() / static_cast<double>(orders.size());
  run.finish(orders.all);
  return {{"ns", each}, {"bytes", bytes}};
}

// Idle timeouts of 30 s, each pushed back about once a second, at random. The first half warms the memory.
template <contender Timers>
suite::figures idle(std::size_t count) {
  constexpr delay patience = 30s;
  const crowd connections(count);
  std::mt19937_64 random(3);
  std::vector<order> active(10 * count);
  for (order& each : active) each = static_cast<order>(random() % count);
  const std::size_t in_a_step = (count + 999) / 1000;

  trial<Timers> run(count);
  for (order i = 0; i < count; ++i) run.timers.schedule(i, patience);
  const auto traffic = [&] {
    for (std::span<const order> rest = active; !rest.empty(); run.pass(1ms)) {
      const std::span<const order> some = rest.first(std::min(in_a_step, rest.size()));
      for (const order each : some) run.timers.reschedule(each, patience);
      rest = rest.subspan(some.size());
    }
  };
  traffic();
  const double each = suite::time_each(active.size(), traffic);
  run.finish(connections.all);
  return {{"ns", each}};
}

template <contender Timers>
void add_idle(const std::string& name, const suite::scale& size) {
  suite::add("idle/" + name, suite::repeat::as_asked,
             [&size] { return idle<Timers>((size.pending + 9) / 10); });
}

// The longest of a series of calls, where each call counts with its least time over several runs. That leaves
// out the machine's own pauses.
class worst_case {
 public:
  explicit worst_case(std::size_t calls) : least_(calls, std::numeric_limits<double>::max()) {}

  void time(const std::invocable auto& call) {
    double& least = least_[next_++ % least_.size()];
    least = std::min(least, std::chrono::duration<double, std::micro>(suite::time_of(call)).count());
  }

  [[nodiscard]] double microseconds() const { return std::ranges::max(least_); }

 private:
  std::vector<double> least_;
  std::size_t next_ = 0;
};

// Schedule all, cancel and schedule each once more, then step through the 30 minutes. With fewer than a
// million orders the steps are longer, and as full.
template <contender Timers>
suite::figures stalls(std::size_t count) {
  const crowd orders(count, 0s);
  const delay step = 1ms * std::max<delay::rep>(1, static_cast<delay::rep>(1'000'000 / count));
  const auto steps = static_cast<std::size_t>(timeout / step);
  worst_case calls(3 * count);
  worst_case stepping(steps);
  for (int runs = 0; runs < 3; ++runs) {
    trial<Timers> run(count);
    for (order i = 0; i < count; ++i) calls.time([&] { run.timers.schedule(i, orders.delays[i] + 1ms); });
    for (const order each : orders.shuffled) {
      calls.time([&] { run.timers.cancel(each); });
      calls.time([&] { run.timers.schedule(each, orders.delays[each] + 1ms); });
    }
    run.timers.run();
    for (std::size_t i = 0; i < steps; ++i) stepping.time([&] { run.pass(step); });
    run.finish(orders.all);
  }
  return {{"call", calls.microseconds()}, {"step", stepping.microseconds()}};
}

// No cancels, and dues from minute 15 to 30. The steps that are hard reach the first due, and cross a
// multiple of 2^40 ns, which the virtual clock's start puts among the dues.
template <contender Timers>
suite::figures onset(std::size_t count) {
  const crowd orders(count);
  const delay step = 1ms * std::max<delay::rep>(1, static_cast<delay::rep>(1'000'000 / count));
  const auto steps = static_cast<std::size_t>(timeout / step);
  worst_case stepping(steps);
  for (int runs = 0; runs < 3; ++runs) {
    trial<Timers> run(count);
    run.schedule(orders);
    for (std::size_t i = 0; i < steps; ++i) stepping.time([&] { run.pass(step); });
    run.finish(orders.all);
  }
  return {{"step", stepping.microseconds()}};
}

// It runs whenever the time moves.
template <contender Timers>
suite::figures play(const script& events) {
  trial<Timers> run(events.orders);
  const auto whole = [&] {
    delay now{};
    for (const auto& [at, which, pays] : events.events) {
      if (at > now) run.pass(at - std::exchange(now, at));
      if (pays) {
        run.timers.cancel(which);
      } else {
        run.timers.schedule(which, timeout);
      }
    }
    run.finish(events.unpaid);
  };
  whole();
  return {{"ns", suite::time_each(events.orders, whole)}};
}

template <contender Timers>
void add_workloads(const std::string& name, const suite::scale& size) {
  using enum suite::repeat;
  const std::size_t count = size.pending;
  const std::size_t few = std::min<std::size_t>(count, 10'000);
  suite::add("life/" + name, as_asked, [count] { return life<Timers>(crowd(count)); });
  suite::add("instant/" + name, as_asked, [count] { return life<Timers>(crowd(count, timeout - 1us)); });
  suite::add("operations/" + name, as_asked, [count] { return operations<Timers>(crowd(count), 1); });
  suite::add("few/" + name, as_asked, [=] { return operations<Timers>(crowd(few), count / few); });
  suite::add("churn/" + name, once, [count] { return churn<Timers>(crowd(count)); });
  suite::add("stalls/" + name, once, [count] { return stalls<Timers>(count); });
  suite::add("onset/" + name, once, [count] { return onset<Timers>(count); });
  suite::add("fixed/" + name, as_asked, [count] { return play<Timers>(steady_trade(count)); });
  add_idle<Timers>(name, size);
  if (size.history.empty()) return;
  suite::add("history/" + name, as_asked, [&size] { return play<Timers>(script_of(size.history)); });
}

template <contender Timers>
void add_tenfold(const std::string& name, const suite::scale& size) {
  suite::add("tenfold/" + name, suite::repeat::as_asked,
             [&size] { return life<Timers>(crowd(10 * size.pending)); });
}

}  // namespace timers
