// What the two thread-safe contenders are put through in real time: two threads, and lateness on an
// io_context.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <limits>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include <asio/io_context.hpp>

#include "suite/suite.hpp"
#include "timers/orders.hpp"

namespace timers {

// Any thread may schedule and settle, each its own orders. `settle` says whether it won.
template <class T>
concept shared_contender =
    std::constructible_from<T, std::size_t, tally&> && requires(T& timers, order which, delay after) {
      timers.schedule_shared(which, after);
      { timers.settle(which) } -> std::same_as<bool>;
      timers.tidy();  // now and then, from any thread
    };

// Nanoseconds an order, with the orders dealt out to that many threads.
template <shared_contender Timers>
double on_threads(Timers& timers, const crowd& orders, std::size_t threads,
                  const std::predicate<order> auto& work) {
  std::atomic<std::size_t> wins{0};
  const auto share = [&](std::size_t thread) {
    std::size_t won = 0;
    for (std::size_t i = orders.size() * thread / threads; i < orders.size() * (thread + 1) / threads; ++i) {
      won += work(orders.shuffled[i]) ? 1U : 0U;
      if (i % 1024 == 0) timers.tidy();
    }
    wins += won;
  };
  const double each = suite::time_each(orders.size(), [&] {
    std::vector<std::jthread> running;
    running.reserve(threads);
    for (std::size_t thread = 0; thread < threads; ++thread) running.emplace_back(share, thread);
  });
  suite::expect(wins == orders.size(), "every payment wins");
  return each;
}

template <shared_contender Timers>
suite::figures threads(const crowd& orders) {
  tally expired;
  Timers timers(orders.size(), expired);
  const auto fill = [&] {
    for (order i = 0; i < orders.size(); ++i) timers.schedule_shared(i, orders.delays[i]);
  };
  const auto settle = [&](order which) { return timers.settle(which); };
  const auto replace = [&](order which) {
    const bool won = timers.settle(which);
    timers.schedule_shared(which, (timeout / 2) + (delay(which * 2'654'435'761ULL) % (timeout / 2)));
    return won;
  };
  suite::figures times;
  fill();
  times["one"] = on_threads(timers, orders, 1, settle);
  fill();
  times["two"] = on_threads(timers, orders, 2, settle);
  fill();
  times["mixed"] = on_threads(timers, orders, 2, replace);
  times["crowded"] = on_threads(timers, orders, 8, replace);
  suite::expect(expired.count == 0, "nothing expires early");
  return times;
}

// The longest settle, in microseconds, while another thread fires as many as are pending. The least of a few
// runs leaves out the machine's own pauses.
template <shared_contender Timers>
suite::figures wait_for_poll(const crowd& orders) {
  const auto count = static_cast<order>(orders.size());
  double least = std::numeric_limits<double>::max();
  for (int runs = 0; runs < 7; ++runs) {
    suite::virtual_time clock;
    tally expired;
    Timers timers(2 * orders.size(), expired);
    for (order i = 0; i < count; ++i) timers.schedule_shared(i, orders.delays[i]);
    for (order i = 0; i < count; ++i) timers.schedule_shared(count + i, 2 * timeout);
    clock.advance(timeout + 10ms);
    std::atomic<bool> is_polled{false};
    std::jthread poller([&] {
      timers.tidy();
      is_polled = true;
    });
    std::chrono::duration<double, std::micro> longest{};
    for (order i = 0; i < count && !is_polled; ++i) {
      longest = std::max<decltype(longest)>(longest, suite::time_of([&] { timers.settle(count + i); }));
      for (const auto next = suite::real_time() + 2us; suite::real_time() < next;) continue;
    }
    poller.join();
    suite::expect(expired == orders.all, "exactly the unpaid orders expire");
    least = std::min(least, longest.count());
  }
  return {{"settle", least}};
}

// `Timers` is made on the context. Its after(delay, handler) starts one more timer.
template <std::constructible_from<asio::io_context&> Timers>
suite::figures lateness(std::size_t pending) {
  using clock = std::chrono::steady_clock;
  asio::io_context io;
  Timers timers(io);
  for (const delay each : crowd(pending).delays) timers.after(each, [] {});
  io.poll();
  const auto idle = static_cast<double>(io.run_for(1s));

  // One a millisecond, on average.
  const crowd soon(std::max<std::size_t>(pending / 200, 100), 0s);
  const std::chrono::duration<double> span = 1ms * soon.size();
  std::vector<double> late;
  late.reserve(soon.size());
  for (const delay each : soon.delays) {
    const auto wait = 50ms + std::chrono::ceil<delay>(span * (each / std::chrono::duration<double>(timeout)));
    timers.after(wait, [&late, due = clock::now() + wait] {
      late.push_back(std::chrono::duration<double, std::micro>(clock::now() - due).count());
    });
  }
  while (late.size() < soon.size()) suite::expect(io.run_one_for(10s) > 0, "every timer fires");
  std::ranges::sort(late);
  suite::expect(late.front() >= 0, "no timer fires early");
  return {{"median", late[late.size() / 2]}, {"99th", late[late.size() * 99 / 100]}, {"idle", idle}};
}

template <shared_contender Shared, class OnContext>
void add_real_time(const std::string& name, const suite::scale& size) {
  suite::add("threads/" + name, suite::repeat::as_asked,
             [&size] { return threads<Shared>(crowd(size.pending)); });
  suite::add("lateness/" + name, suite::repeat::as_asked,
             [&size] { return lateness<OnContext>(size.pending); });
}

}  // namespace timers
