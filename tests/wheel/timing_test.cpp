// When a wheel delivers, and in what order.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <set>
#include <vector>

#include <knell/wheel.hpp>

#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using knell::duration;
using knell::time_point;
using support::deliver;
using support::t0;
using support::tick;
using values = std::vector<int>;

namespace {

// One unit before, on and after the next boundary of every power of two, and at that distance too.
std::vector<time_point> edges_after(time_point from) {
  std::set<time_point> edges;
  const auto key = static_cast<std::uint64_t>(knell::detail::to_key(from));
  for (unsigned bit = 0; bit < 64; ++bit) {
    const std::uint64_t width = std::uint64_t{1} << bit;
    for (const std::uint64_t edge : {(key | (width - 1)) + 1, key + width}) {
      for (const std::uint64_t near : {edge - 1, edge, edge + 1}) {
        if (near > key) edges.insert(knell::detail::from_key<time_point>(knell::detail::time_key{near}));
      }
    }
  }
  return {edges.begin(), edges.end()};
}

}  // namespace

TEST_CASE("each timer fires at its own time") {
  const time_point from =
      GENERATE(time_point(), time_point(-tick), time_point(duration(1LL << 40)), t0 + 12345 * tick,
               time_point::min(), time_point::max() - 1h, time_point(duration((1LL << 56) - 2)));
  const int copies = GENERATE(1, 40);  // sorted in place, and cascaded
  CAPTURE(from, copies);
  const std::vector<time_point> edges = edges_after(from);
  knell::wheel<time_point> wheel(from);
  for (int copy = 0; copy < copies; ++copy) {
    for (std::size_t i = edges.size(); i > 0; --i) wheel.schedule(edges[i - 1], edges[i - 1]);
  }
  for (const time_point edge : edges) {
    REQUIRE(deliver(wheel, edge - tick).empty());
    REQUIRE(deliver(wheel, edge) == std::vector(static_cast<std::size_t>(copies), edge));
  }
  CHECK(wheel.size() == 0);
}

TEST_CASE("a timer one tick ahead is not delivered") {
  knell::wheel<int> wheel(t0);
  wheel.schedule(t0 + tick, 1);
  CHECK(deliver(wheel, t0).empty());
  CHECK(deliver(wheel, t0 + tick) == values{1});
}

TEST_CASE("a wheel covers the whole range of time") {
  const time_point from = GENERATE(time_point::min(), time_point(-1h), t0, time_point::max());
  knell::wheel<int> wheel(from);
  wheel.schedule(time_point::max(), 3);
  wheel.schedule(time_point(), 2);
  wheel.schedule(time_point::min(), 1);
  CHECK(wheel.next_wake() == time_point::min());
  CHECK(deliver(wheel, time_point::min()) == values{1});
  CHECK(deliver(wheel, time_point::max() - tick) == values{2});
  CHECK(deliver(wheel, time_point::max()) == values{3});
  CHECK_FALSE(wheel.next_wake());
}

TEST_CASE("a wheel delivers equal times in scheduling order") {
  knell::wheel<int> wheel(t0);
  const time_point due = t0 + 1h;
  for (int i = 0; i < 1000; ++i) {
    // Ever closer to the due time, with neighbours that force cascades on the way.
    const time_point now = due - (duration(1h) / (1 + (i * i * i)));
    wheel.schedule(due, i);
    wheel.schedule(due - ((due - now) / 2), -1);
    wheel.advance(now, [](int value) { REQUIRE(value == -1); });
  }
  deliver(wheel, due - tick);
  CHECK(deliver(wheel, due) == support::up_to(1000));
}

TEST_CASE("a rescheduled timer keeps its id and goes last among ties") {
  knell::wheel<int> wheel(t0);
  const auto first = wheel.schedule(t0 + 1s, 1);
  wheel.schedule(t0 + 1s, 2);
  const auto third = wheel.schedule(t0 + 1ms, 3);
  CHECK(wheel.reschedule(first, t0 + 1s));
  CHECK(wheel.reschedule(third, t0 + 1h));
  CHECK(deliver(wheel, t0 + 1min) == values{2, 1});
  CHECK(wheel.cancel(third));
}

TEST_CASE("a wheel whose time goes back fires nothing early") {
  knell::wheel<int> wheel(t0);
  wheel.schedule(t0 + 1h, 1);
  wheel.schedule(t0 + 2h, 4);
  wheel.schedule(t0 + 2h, 5);
  CHECK(deliver(wheel, t0 + 3h, 1) == values{1});

  wheel.schedule(t0 + 2h, 6);
  wheel.schedule(t0 + 1min, 3);
  wheel.schedule(t0 - 1min, 2);
  CHECK(deliver(wheel, t0) == values{2});
  CHECK(deliver(wheel, t0 + 2h - tick) == values{3});
  CHECK(deliver(wheel, t0 + 2h) == values{4, 5, 6});
}

TEST_CASE("a limit leaves the rest for the next call") {
  knell::wheel<int> wheel(t0);
  for (int i = 4; i >= 0; --i) wheel.schedule(t0 + (i * 1s), i);
  CHECK(deliver(wheel, t0 + 1h, 0).empty());
  CHECK(deliver(wheel, t0 + 1h, 2) == values{0, 1});
  CHECK(wheel.next_wake() <= t0 + 2s);
  CHECK(deliver(wheel, t0 + 1h) == values{2, 3, 4});
}

TEST_CASE("ten idle years and many cancelled timers take few wake-ups") {
  knell::wheel<int> wheel(t0);
  for (int i = 0; i < 10'000; ++i) wheel.cancel(wheel.schedule(t0 + 1h + (i * 1ms), i));
  wheel.schedule(t0 + 87'600h, -1);
  int wakes = 0;
  for (; wheel.size() != 0; ++wakes) deliver(wheel, wheel.next_wake().value_or(t0));
  CHECK(wakes <= 3);
}

TEST_CASE("a wheel takes other clocks and units") {
  using narrow = std::chrono::time_point<std::chrono::steady_clock, std::chrono::duration<std::int16_t>>;
  using natural = std::chrono::time_point<std::chrono::steady_clock, std::chrono::duration<std::uint64_t>>;
  const auto check = []<class Time>(Time from) {
    knell::wheel<int, Time> wheel(from);
    wheel.schedule(Time::max(), 2);
    wheel.schedule(Time::min(), 1);
    CHECK(deliver(wheel, from) == values{1});
    CHECK((wheel.next_wake() == Time::max()));
    CHECK(deliver(wheel, Time::max()) == values{2});
  };
  check(narrow());
  check(natural());
}
