// Real threads against poll(). Results are gathered first and checked after, as Catch2 is not thread-safe.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include <knell/scheduler.hpp>

#include "support/fixtures.hpp"
#include "support/random.hpp"

using namespace std::chrono_literals;
using knell::state;
using knell::time_point;
using knell::verdict;
using support::t0;

namespace {

// Runs `interruption` between a request's reading of the clock and its compare-and-set.
struct interrupted_clock {
  knell::testing::manual_clock time;
  std::function<void()>* interruption;

  [[nodiscard]] time_point now() const {
    const time_point read = time.now();
    if (const auto action = std::exchange(*interruption, nullptr)) action();
    return read;
  }
};

// Runs each role on a thread of its own, in step: all of them start round i together.
void in_step(std::size_t rounds, const std::vector<std::function<void(std::size_t)>>& roles) {
  std::atomic<std::size_t> arrived{0};
  std::vector<std::thread> threads;
  threads.reserve(roles.size());
  for (const auto& role : roles) {
    threads.emplace_back([&] {
      for (std::size_t round = 0; round < rounds; ++round) {
        ++arrived;
        for (int spins = 0; arrived < (round + 1) * roles.size(); ++spins) {
          if (spins > 2000) std::this_thread::yield();
        }
        role(round);
      }
    });
  }
  for (auto& thread : threads) thread.join();
}

struct contested {
  knell::deadline handle;
  std::atomic<int> expiries{0};
  time_point expired_at;
  verdict settled = verdict::unknown;
  verdict cancelled = verdict::unknown;
  verdict moved = verdict::unknown;
};

}  // namespace

TEST_CASE("a request that straddles the deadline loses to the poll that came between") {
  std::function<void()> interruption;
  const interrupted_clock clock{knell::testing::manual_clock(t0), &interruption};
  knell::scheduler scheduler(clock);
  const auto order = scheduler.after(30min, [] {});
  interruption = [&] { CHECK(knell::testing::run_for(clock.time, 30min, scheduler) == 1); };
  CHECK((GENERATE(false, true) ? order.settle() : order.reschedule(t0 + 1h)) == verdict::late);
  CHECK(order.due() == t0 + 30min);
}

TEST_CASE("a read that saw the old time expires nothing after a reschedule") {
  std::function<void()> interruption;
  const interrupted_clock clock{knell::testing::manual_clock(t0), &interruption};
  knell::scheduler scheduler(clock);
  const auto order = scheduler.after(30min, [] {});
  clock.time.advance(30min);
  interruption = [&] {
    clock.time.set(t0);
    CHECK(order.reschedule(t0 + 1h) == verdict::won);
  };
  CHECK(order.state() == state::pending);
}

TEST_CASE("threads that settle and cancel and reschedule against poll get one outcome") {
  // A pair of threads runs truly at once on two cores; all four add the mixtures.
  const unsigned cast = GENERATE(0b1001U, 0b1100U, 0b0011U, 0b0101U, 0b1111U);
  CAPTURE(cast);
  constexpr std::size_t rounds = 10'000;
  support::shop shop;
  std::vector<contested> orders(rounds);
  const auto due = [](std::size_t i) { return t0 + std::chrono::seconds(i + 1); };
  for (std::size_t i = 0; i < rounds; ++i) {
    orders[i].handle = shop.scheduler.at(due(i), [&shop, &order = orders[i]] {
      order.expired_at = shop.clock.now();
      ++order.expiries;
    });
  }

  const auto expire = [&](std::size_t i) {
    shop.clock.set(due(i));
    shop.scheduler.poll();
  };
  const std::array<std::function<void(std::size_t)>, 4> all{
      [&](std::size_t i) { orders[i].settled = orders[i].handle.settle(); },
      [&](std::size_t i) { orders[i].cancelled = orders[i].handle.cancel(); },
      [&](std::size_t i) { orders[i].moved = orders[i].handle.reschedule(due(i + 3)); }, expire};
  std::vector<std::function<void(std::size_t)>> roles;
  for (unsigned role = 0; role < all.size(); ++role) {
    if (((cast >> role) & 1U) != 0) roles.push_back(all[role]);
  }
  in_step(rounds, roles);
  expire(rounds + 3);

  for (std::size_t i = 0; i < rounds; ++i) {
    const contested& order = orders[i];
    CAPTURE(i, order.settled, order.cancelled, order.moved);
    const state outcome = order.handle.state();
    const verdict loser = outcome == state::expired ? verdict::late : verdict::conflict;
    REQUIRE(outcome != state::pending);
    REQUIRE(order.expiries == (outcome == state::expired ? 1 : 0));
    if ((cast & 1U) != 0) REQUIRE(order.settled == (outcome == state::settled ? verdict::won : loser));
    if ((cast & 2U) != 0) REQUIRE(order.cancelled == (outcome == state::cancelled ? verdict::won : loser));
    if ((cast & 4U) != 0) REQUIRE((order.moved == verdict::won || order.moved == loser));
    REQUIRE(order.handle.due() == due(order.moved == verdict::won ? i + 3 : i));
    if (outcome == state::expired) REQUIRE(order.expired_at >= order.handle.due());
  }
  CHECK(shop.scheduler.pending() == 0);
  CHECK_FALSE(shop.scheduler.next_wake());
}

TEST_CASE("threads that all schedule and settle and poll account for every deadline") {
  constexpr int each = 20'000;
  support::shop shop;
  std::atomic<int> expired{0};
  std::atomic<int> paid{0};
  std::array dice{support::dice(0), support::dice(1), support::dice(2)};
  const auto trade = [&](support::dice& random) {
    return [&](std::size_t /*round*/) {
      std::array<knell::deadline, 16> held;
      for (int i = 0; i < each; ++i) {
        knell::deadline& old = held[random.below(held.size())];
        if (random.one_in(2) && old.settle() == verdict::won) ++paid;
        old = shop.scheduler.after(std::chrono::milliseconds(random.below(40)), [&] { ++expired; });
        shop.clock.advance(1ms);
        if (random.one_in(8)) shop.scheduler.poll(random.below(16));
      }
    };
  };
  in_step(1, {trade(dice[0]), trade(dice[1]), trade(dice[2])});
  knell::testing::run_for(shop.clock, 1s, shop.scheduler);
  CHECK(paid + expired == 3 * each);
  CHECK(shop.scheduler.pending() == 0);
}

TEST_CASE("a handle may be used and dropped while its scheduler is being destroyed") {
  constexpr std::size_t rounds = 300;
  std::vector<std::unique_ptr<support::shop>> shops(rounds);
  std::vector<knell::deadline> orders(rounds);
  for (std::size_t i = 0; i < rounds; ++i) {
    shops[i] = std::make_unique<support::shop>();
    orders[i] = shops[i]->order();
  }
  std::size_t won = 0;
  in_step(rounds,
          {[&](std::size_t i) { shops[i].reset(); },
           [&](std::size_t i) { won += std::exchange(orders[i], {}).settle() == verdict::won ? 1U : 0U; }});
  CHECK(won == rounds);
}

// Only a thread that gets the lock in the middle of the poll can see some of the crowd expired and some not.
// A round may pass without the other thread running at all, so there are several.
TEST_CASE("a poll that fires a crowd lets requests in between its steps") {
  constexpr std::size_t crowd = 30'000;
  bool got_in = false;
  for (std::uint64_t round = 0; round < 200 && !got_in; ++round) {
    support::dice dice(round);
    const knell::testing::manual_clock clock{t0};
    knell::scheduler scheduler{clock};
    std::vector<time_point> fired;
    std::vector<knell::deadline> later;
    for (std::size_t i = 0; i < crowd; ++i) {
      const time_point due = t0 + std::chrono::microseconds(dice.below(1'000'000));
      scheduler.at(due, [&fired, due] { fired.push_back(due); });
      later.push_back(scheduler.at(t0 + 1h, [] {}));
    }
    clock.advance(1s);

    std::atomic<bool> is_polled{false};
    std::size_t won = 0;
    const auto poll = [&](std::size_t /*round*/) {
      scheduler.poll();
      is_polled = true;
    };
    const auto ask = [&](std::size_t /*round*/) {
      for (std::size_t i = 0; !is_polled; ++i) {
        const knell::deadline& next = later[i % crowd];
        static_cast<void>(next.reschedule(t0 + 2h));
        won += next.settle() == verdict::won ? 1U : 0U;
        const std::size_t unexpired = scheduler.pending() - (crowd - won);
        got_in = got_in || (unexpired > 0 && unexpired < crowd);
      }
    };
    in_step(1, {poll, ask});
    REQUIRE(fired.size() == crowd);
    REQUIRE(std::ranges::is_sorted(fired));
    REQUIRE(scheduler.pending() == crowd - won);
  }
  CHECK(got_in);
}
