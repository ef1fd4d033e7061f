#include <chrono>
#include <cstdint>
#include <limits>
#include <ratio>
#include <type_traits>

#include <knell/clock.hpp>

#include "support/catch.hpp"

using namespace std::chrono_literals;
namespace chrono = std::chrono;
using knell::duration;
using knell::time_point;

namespace {

duration as_timeout(knell::detail::saturating_duration span) { return span.get(); }
time_point as_time(knell::detail::saturating_time time) { return time.get(); }

struct fixed_clock {
  time_point time;
  [[nodiscard]] time_point now() const { return time; }
};

static_assert(std::is_convertible_v<chrono::system_clock, knell::any_clock>);
static_assert(!std::is_convertible_v<chrono::steady_clock, knell::any_clock>);
static_assert(!std::is_convertible_v<int, knell::detail::saturating_duration>);
static_assert(!std::is_convertible_v<time_point, knell::detail::saturating_duration>);

}  // namespace

TEST_CASE("a duration in range converts exactly") {
  CHECK(as_timeout(30min) == 30min);
  CHECK(as_timeout(-30min) == -30min);
  CHECK(as_timeout(1.5s) == 1500ms);
  CHECK(as_timeout(chrono::duration<double>(0.1)) == 100ms);
  CHECK(as_timeout(chrono::duration<std::int8_t>(std::int8_t{-128})) == -128s);
  CHECK(as_timeout(duration::max() - duration(1)) == duration::max() - duration(1));
  CHECK(as_timeout(duration::min() + duration(1)) == duration::min() + duration(1));
}

TEST_CASE("a duration finer than the clock rounds up") {
  using thirds = chrono::duration<std::int64_t, std::ratio_divide<duration::period, std::ratio<3>>>;
  CHECK(as_timeout(thirds(1)) == duration(1));
  CHECK(as_timeout(thirds(3)) == duration(1));
  CHECK(as_timeout(thirds(4)) == duration(2));
  CHECK(as_timeout(thirds(-4)) == duration(-1));
  using fractional = chrono::duration<double, duration::period>;
  CHECK(as_timeout(fractional(0.25)) == duration(1));
  CHECK(as_timeout(fractional(-1.75)) == duration(-1));
}

TEST_CASE("a duration out of range saturates") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  CHECK(as_timeout(chrono::hours::max()) == duration::max());
  CHECK(as_timeout(chrono::hours::min()) == duration::min());
  CHECK(as_timeout(chrono::duration<std::uint64_t, duration::period>::max()) == duration::max());
  CHECK(as_timeout(duration::min()) == duration::min());
  CHECK(as_timeout(chrono::duration<double>(1e300)) == duration::max());
  CHECK(as_timeout(chrono::duration<double>(infinity)) == duration::max());
  CHECK(as_timeout(chrono::duration<double>(-infinity)) == duration::min());
  CHECK(as_timeout(knell::never) == duration::max());

  constexpr auto last_whole = chrono::floor<chrono::seconds>(duration::max());
  CHECK(as_timeout(last_whole) == last_whole);
  CHECK(as_timeout(last_whole + 1s) == duration::max());
}

TEST_CASE("a duration that is not a number is refused") {
  CHECK_THROWS_WITH(as_timeout(chrono::duration<double>(std::numeric_limits<double>::quiet_NaN())),
                    mentions("NaN"));
}

TEST_CASE("a time point of any precision converts and saturates") {
  CHECK(as_time(chrono::sys_days(chrono::days(-1))) == time_point(-24h));
  CHECK(as_time(chrono::sys_seconds::max()) == knell::never);
  CHECK(as_time(chrono::sys_seconds::min()) == time_point::min());
  CHECK(as_time(knell::never) == time_point::max());
}

TEST_CASE("the distance between two times saturates") {
  CHECK(knell::detail::time_until(time_point::max(), time_point::min()) == duration::max());
  CHECK(knell::detail::time_until(time_point::min(), time_point::max()) == 0s);
  CHECK(knell::detail::time_until(time_point(1s), time_point(-1s)) == 2s);
}

TEST_CASE("any_clock holds its clock by value") {
  fixed_clock source{time_point(5s)};
  const knell::any_clock held = source;
  source.time = time_point(6s);
  CHECK(held.now() == time_point(5s));
  CHECK(knell::any_clock(held).now() == time_point(5s));
}

TEST_CASE("monotonic_clock starts at UTC and moves with steady_clock") {
  const time_point before = chrono::system_clock::now();
  const knell::monotonic_clock clock;
  const time_point first = clock.now();
  CHECK(chrono::abs(first - before) < 1min);

  const auto steady = chrono::steady_clock::now();
  while (chrono::steady_clock::now() - steady < 2us) {
  }
  CHECK(knell::any_clock(clock).now() >= first + 1us);
}
