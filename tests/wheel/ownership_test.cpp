// Ids, values, and what a callback or a destructor may do to its wheel.
#include <chrono>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include <knell/wheel.hpp>

#include "support/fixtures.hpp"
#include "wheel/inspector.hpp"

using namespace std::chrono_literals;
using knell::detail::inspector;
using support::deliver;
using support::t0;
using values = std::vector<int>;

static_assert(sizeof(knell::timer_id) == 8 && std::is_trivially_copyable_v<knell::timer_id>);

TEST_CASE("a default or spent id names no timer") {
  knell::wheel<int> wheel(t0);
  CHECK_FALSE(wheel.cancel({}));
  const auto fired = wheel.schedule(t0, 1);
  const auto cancelled = wheel.schedule(t0, 2);
  CHECK_FALSE(wheel.cancel({}));
  CHECK(wheel.cancel(cancelled));
  CHECK(deliver(wheel, t0) == values{1});
  for (const knell::timer_id id : {fired, cancelled, knell::timer_id()}) {
    CHECK_FALSE(wheel.cancel(id));
    CHECK_FALSE(wheel.reschedule(id, t0));
  }
  CHECK(static_cast<bool>(fired));
  CHECK_FALSE(static_cast<bool>(knell::timer_id()));
}

TEST_CASE("an old id never touches a later timer") {
  knell::wheel<int> wheel(t0);
  std::vector<knell::timer_id> old{wheel.schedule(t0, 0)};
  deliver(wheel, t0);
  if (GENERATE(false, true)) inspector::age_generations(wheel, 2);

  for (int i = 0; i < 2000; ++i) {
    const knell::timer_id current = wheel.schedule(t0 + 1s, i);
    for (const knell::timer_id id : old) {
      if (wheel.cancel(id) || wheel.reschedule(id, t0 + 1h)) FAIL("an old id matched timer " << i);
    }
    REQUIRE(deliver(wheel, t0 + 1s) == values{i});
    old.push_back(current);
  }
}

TEST_CASE("a timer that has been rescheduled two billion times does not fire at a former time") {
  const knell::time_point former = GENERATE(t0 + 2s, t0 - 2s);
  knell::wheel<int> wheel(t0);
  const auto id = wheel.schedule(t0 + 1s, 1);
  wheel.reschedule(id, former);
  for (const std::uint32_t serial : {0x7FFF'FFFFU, 0xFFFF'FFFFU}) {
    inspector::age_serial(wheel, serial);
    wheel.reschedule(id, t0 + 3s);
  }
  wheel.reschedule(id, t0 + 1h);  // with the serial that `former` had
  inspector::check(wheel);
  CHECK(deliver(wheel, t0 + 1min).empty());
  CHECK(deliver(wheel, t0 + 1h) == values{1});
}

TEST_CASE("a timer cancelled by a callback is not delivered") {
  knell::wheel<int> wheel(t0);
  const auto a = wheel.schedule(t0 + 1s, 1);
  const auto b = wheel.schedule(t0 + 1s, 2);
  CHECK(wheel.advance(t0 + 1s, [&](int value) {
    CHECK(value == 1);
    CHECK_FALSE(wheel.cancel(a));
    CHECK(wheel.cancel(b));
  }) == 1);
  CHECK(wheel.size() == 0);
}

TEST_CASE("what a callback schedules or reschedules waits for the next call") {
  knell::wheel<int> wheel(t0);
  wheel.schedule(t0 + 1s, 1);
  const auto second = wheel.schedule(t0 + 2s, 2);
  wheel.schedule(t0 + 3s, 3);
  values seen;
  wheel.advance(t0 + 1min, [&](int value) {
    seen.push_back(value);
    wheel.schedule(t0, value * 10);
    wheel.reschedule(second, t0 + 2s);
  });
  CHECK(seen == values{1, 3});
  CHECK(deliver(wheel, t0 + 1min) == values{10, 30, 2});
}

TEST_CASE("when a callback throws the rest stay pending") {
  knell::wheel<int> wheel(t0);
  for (int i = 0; i < 3; ++i) wheel.schedule(t0 + 1s, i);
  CHECK_THROWS_WITH(wheel.advance(t0 + 1s, [](int) { throw std::runtime_error("no"); }), "no");
  inspector::check(wheel);
  CHECK(deliver(wheel, t0 + 1s) == values{1, 2});
}

TEST_CASE("advancing from a callback is refused") {
  knell::wheel<int> wheel(t0);
  wheel.schedule(t0, 1);
  wheel.schedule(t0, 2);
  CHECK_THROWS_WITH(wheel.advance(t0, [&](int) { deliver(wheel, t0); }), mentions("its own callback"));
  CHECK(deliver(wheel, t0) == values{2});
}

TEST_CASE("a value that throws when moved loses no timer") {
  struct fragile {
    explicit fragile(const bool& breaks) : broken(&breaks) {}
    fragile(const fragile& other) : broken(other.broken) {
      if (*broken) throw std::runtime_error("moved");
    }
    const bool* broken;
  };
  bool broken = false;
  knell::wheel<fragile> wheel(t0);
  wheel.schedule(t0, fragile(broken));
  broken = true;
  CHECK_THROWS_WITH(wheel.schedule(t0, fragile(broken)), "moved");
  CHECK_THROWS_WITH(deliver(wheel, t0), "moved");
  inspector::check(wheel);
  broken = false;
  CHECK(deliver(wheel, t0).size() == 1);
}

TEST_CASE("a value is destroyed when it is cancelled or delivered or its wheel goes") {
  const auto token = std::make_shared<int>();
  {
    knell::wheel<std::unique_ptr<std::shared_ptr<int>>> wheel(t0);
    const auto add = [&](auto due) {
      return wheel.schedule(due, std::make_unique<std::shared_ptr<int>>(token));
    };
    add(t0);
    add(t0 + 1h);
    wheel.cancel(add(t0 + 1h));
    CHECK(token.use_count() == 3);
    deliver(wheel, t0);
    CHECK(token.use_count() == 2);
  }
  CHECK(token.use_count() == 1);
}

TEST_CASE("a value's destructor may use the wheel") {
  // Members are destroyed last to first, so `kept` is still to go while the other's destructor runs.
  struct value {
    std::shared_ptr<void> kept;
    std::shared_ptr<void> meddler;
  };
  knell::wheel<value> wheel(t0);
  const auto token = std::make_shared<int>();
  // Enough traffic to sweep the dying timer's record and to come round to its cell.
  const auto churn = [&] {
    for (int i = 0; i < 1000; ++i) wheel.cancel(wheel.schedule(t0 + 1h, {}));
  };
  CHECK(wheel.cancel(wheel.schedule(t0 + 1s, {token, support::on_destruction(churn)})));
  CHECK(token.use_count() == 1);
  inspector::check(wheel);
}

TEST_CASE("a moved wheel takes its timers along and leaves an empty one") {
  knell::wheel<int> first(t0);
  const auto id = first.schedule(t0 + 1s, 1);
  first.schedule(t0 + 2s, 2);
  knell::wheel<int> second(t0);
  second.schedule(t0, 9);
  second = std::move(first);
  CHECK(second.cancel(id));
  CHECK(deliver(second, t0 + 1h) == values{2});

  // NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move): its state is the promise
  CHECK_FALSE(first.next_wake());
  first.schedule(t0, 3);
  CHECK(deliver(first, t0) == values{3});
  // NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
}

TEST_CASE("reserving past the limit is refused at once") {
  knell::wheel<int> wheel(t0);
  CHECK_THROWS_WITH(wheel.reserve((1U << 30U) + 1), mentions("at most 2^30"));
  CHECK_THROWS_AS(wheel.reserve(knell::no_limit), std::length_error);
}
