// knell::timer beside asio::steady_timer, in virtual time, where both must tell the same story.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>

#include <knell/asio.hpp>
#include <knell/testing/virtual_time.hpp>

#include "support/catch.hpp"
#include "support/random.hpp"

using namespace std::chrono_literals;
using std::chrono::microseconds;
using std::chrono::steady_clock;

namespace {

// Makes random calls, from the test and from handlers, and writes down each answer and each completion.
template <class Timer>
class story {
 public:
  story(std::uint64_t seed, std::size_t count) : dice_(seed), timers_(count) {
    for (std::optional<Timer>& each : timers_) each.emplace(io_, steady_clock::time_point::max());
  }

  std::vector<std::string> tell() {
    for (int round = 0; round < 60; ++round) {
      for (std::size_t calls = dice_.below(2 * timers_.size()); calls > 0; --calls) act();
      // Now and then the context is kept waiting, so that many timers are due at once.
      if (dice_.one_in(4)) {
        run_for(time_, 0s, io_);
        is_catching_up_ = true;
        run_for(time_, any_span());
        run_for(time_, 0s, io_);
        is_catching_up_ = false;
      } else {
        run_for(time_, any_span(), io_);
      }
    }
    return lines_;
  }

 private:
  microseconds any_span() { return microseconds(1 + dice_.below(dice_.any_of({50U, 50'000U, 50'000'000U}))); }

  // Neither timer promises an order of ties, so no two expiries are equal.
  steady_clock::time_point any_expiry() {
    steady_clock::time_point expiry = steady_clock::now() + any_span();
    while (!expiries_.insert(expiry).second) expiry += 1us;
    return expiry;
  }

  void note(const std::string& what) {
    lines_.push_back(std::to_string((steady_clock::now() - start_) / 1us) + " us: " + what);
  }

  void wait(Timer& timer) {
    timer.async_wait([this, serial = ++waits_](const asio::error_code& error) {
      note("wait " + std::to_string(serial) + (error ? " is aborted" : " expires"));
      if (!is_catching_up_ && dice_.one_in(2)) act();
    });
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): a timer is only ever replaced
  void act() {
    std::optional<Timer>& timer = timers_[dice_.below(timers_.size())];
    std::optional<Timer>& other = timers_[dice_.below(timers_.size())];
    const auto count = [&](std::size_t aborted) { note(std::to_string(aborted) + " aborted"); };
    switch (dice_.below(12)) {
      case 0: return count(timer->cancel());
      case 1: return count(timer->cancel_one());
      case 2: return wait(timer.emplace(io_, any_expiry()));
      case 3: return timer->expiry() > steady_clock::now() ? wait(*timer) : note("it has expired");
      case 4: return asio::post(io_, [this] { note("a post"); });
      case 5:
        if (&timer == &other) return;
        *timer = std::move(*other);
        return count(other->expires_at(any_expiry()));
      case 6: {
        Timer moved(std::move(*timer));
        timer.emplace(std::move(moved));
        return;
      }
      case 7: count(timer->expires_at(any_expiry())); return wait(*timer);
      default: count(timer->expires_after(any_expiry() - steady_clock::now())); return wait(*timer);
    }
  }
  // NOLINTEND(bugprone-unchecked-optional-access)

  knell::testing::virtual_time time_;
  steady_clock::time_point start_ = steady_clock::now();
  support::seeded_dice dice_;
  std::vector<std::string> lines_;
  std::set<steady_clock::time_point> expiries_;
  std::size_t waits_ = 0;
  bool is_catching_up_ = false;
  asio::io_context io_;
  std::vector<std::optional<Timer>> timers_;
};

// Returns the ticks of a 100 ms metronome in 1.15 s, with a step of the wall clock on the way.
int count_ticks(knell::testing::virtual_time& time, asio::io_context& io, auto& timer, knell::duration step) {
  int ticks = 0;
  steady_clock::time_point next = steady_clock::now();
  std::function<void()> wait = [&] {
    timer.expires_at(next += 100ms);
    timer.async_wait([&](const asio::error_code& /*error*/) {
      ++ticks;
      wait();
    });
  };
  wait();
  run_for(time, 350ms, io);
  time.step_wall(step);
  run_for(time, 800ms, io);
  return ticks;
}

}  // namespace

TEST_CASE("random calls on knell::timer give the same answers and completions as on steady_timer") {
  const std::size_t count = GENERATE(2U, 30U, 70U, 300U);  // a context takes up a wheel above 32
  const std::uint64_t seed = support::dice(count).bits();
  const std::vector<std::string> expected = story<asio::steady_timer>(seed, count).tell();
  const std::vector<std::string> told = story<knell::timer>(seed, count).tell();
  REQUIRE(expected.size() > 40 * count);
  for (std::size_t line = 0; line < expected.size() && line < told.size(); ++line) {
    if (told[line] != expected[line])
      FAIL("line " << line << " is \"" << told[line] << "\", not \"" << expected[line] << '"');
  }
  CHECK(told.size() == expected.size());
}

TEMPLATE_TEST_CASE("a timer keeps its beat through a step of the wall clock", "", asio::steady_timer,
                   knell::timer) {
  knell::testing::virtual_time time;
  asio::io_context io;
  TestType timer(io);
  CHECK(count_ticks(time, io, timer, GENERATE(-60s, 60s)) == 11);
}

TEST_CASE("a timer on a scheduler keeps its beat through a step of the wall clock") {
  knell::testing::virtual_time time;
  knell::scheduler scheduler;
  asio::io_context io;
  knell::timer timer(io.get_executor(), scheduler);
  CHECK(count_ticks(time, io, timer, GENERATE(-60s, 60s)) == 11);
}

TEST_CASE("a timer takes a time of the wall clock, and a later step does not move it") {
  knell::testing::virtual_time time;
  asio::io_context io;
  knell::timer timer(io);
  time.step_wall(-1h);
  timer.expires_at(std::chrono::system_clock::now() + 10min);
  CHECK(timer.expiry() == steady_clock::now() + 10min);
  time.step_wall(2h);
  const steady_clock::time_point start = steady_clock::now();
  timer.wait();
  CHECK(steady_clock::now() == start + 10min);
}
