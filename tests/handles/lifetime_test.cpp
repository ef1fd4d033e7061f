// Who outlives whom: handles, captures and schedulers.
#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <knell/scheduler.hpp>

#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using knell::state;
using knell::verdict;
using support::shop;

TEST_CASE_METHOD(shop, "dropping a handle cancels nothing") {
  order();
  CHECK(knell::testing::run_for(clock, 30min, scheduler) == 1);
}

TEST_CASE_METHOD(shop, "copies of a handle name one deadline") {
  knell::deadline first = order();
  const knell::deadline copy = first;
  const knell::deadline moved = std::move(first);
  CHECK(copy.settle() == verdict::won);
  CHECK(moved.settle() == verdict::duplicate);
}

TEST_CASE_METHOD(shop, "an old handle keeps its verdict and touches no later deadline") {
  const auto old = order();
  REQUIRE(old.settle() == verdict::won);
  for (int i = 0; i < 10'000; ++i) {
    const auto fresh = order();
    if (old.cancel() != verdict::conflict || fresh.cancel() != verdict::won) FAIL("at reuse " << i);
  }
  CHECK(old.state() == state::settled);
}

TEST_CASE_METHOD(shop, "captures are released once the deadline is decided") {
  const auto token = std::make_shared<int>();
  const auto paid = scheduler.after(1min, [token] {});
  const auto dropped = scheduler.after(1min, [token, padding = std::vector<int>()] {});
  const auto unpaid = scheduler.after(1min, [token] {});
  CHECK(paid.settle() == verdict::won);
  CHECK(dropped.cancel() == verdict::won);
  CHECK(token.use_count() == 2);
  clock.advance(1min);
  scheduler.poll();
  CHECK(token.use_count() == 1);
}

TEST_CASE("destroying a scheduler runs no handler and releases them all") {
  const auto token = std::make_shared<int>();
  auto closing = std::make_unique<shop>();
  const auto waiting = closing->scheduler.after(1h, [token] { ++*token; });
  const auto overdue = closing->scheduler.after(0s, [token] { ++*token; });
  CHECK(overdue.state() == state::expired);
  closing.reset();
  CHECK(*token == 0);
  CHECK(token.use_count() == 1);
  CHECK(waiting.settle() == verdict::won);
}

TEST_CASE_METHOD(shop, "a handler may drop its own last handle") {
  std::optional<knell::deadline> handle;
  handle = scheduler.after(0s, [&] {
    handle.reset();
    order();
    ++expiries;
  });
  CHECK(scheduler.poll() == 1);
  CHECK(expiries == 1);
}

TEST_CASE_METHOD(shop, "a handler's captures may own the handle that settles it") {
  auto owner = std::make_shared<knell::deadline>();
  const std::weak_ptr<knell::deadline> alive = owner;
  const knell::deadline& handle = *owner;
  *owner = scheduler.after(1h, [owner] {});
  owner.reset();
  CHECK(handle.settle() == verdict::won);
  CHECK(alive.expired());
}

TEST_CASE("a capture's destructor may call the scheduler") {
  enum class ending { settled, expired, destroyed };
  const ending end = GENERATE(ending::settled, ending::expired, ending::destroyed);
  auto owner = std::make_unique<shop>();
  shop& open = *owner;
  const auto other = open.order();
  const auto token = std::make_shared<int>();
  auto capture = support::on_destruction([&] {
    open.scheduler.after(1h, [token] {});
    CHECK(open.scheduler.poll() == 0);
    CHECK(other.cancel() == verdict::won);
  });
  const auto first = open.scheduler.after(1s, [held = std::move(capture)] {});

  if (end == ending::settled) CHECK(first.settle() == verdict::won);
  if (end == ending::expired) knell::testing::run_for(open.clock, 1s, open.scheduler);
  if (end == ending::destroyed) owner.reset();
  CHECK(other.state() == state::cancelled);
  owner.reset();
  CHECK(token.use_count() == 1);
}

TEST_CASE("a handler may destroy its scheduler") {
  auto owner = std::make_unique<shop>();
  bool ran_after = false;
  owner->scheduler.after(0s, [&] { owner.reset(); });
  owner->scheduler.after(0s, [&] { ran_after = true; });
  CHECK(owner->scheduler.poll() == 1);
  CHECK_FALSE(ran_after);
}

TEST_CASE_METHOD(shop, "a scoped deadline cancels when it ends or is replaced") {
  const auto first = order();
  knell::deadline second;
  {
    knell::scoped_deadline scoped(first);
    scoped = order();
    CHECK(first.state() == state::cancelled);
    second = scoped.get();
    const knell::scoped_deadline moved = std::move(scoped);
    scoped = {};
    CHECK(moved.reschedule(clock.now() + 1h) == verdict::won);
    CHECK(moved.due() == clock.now() + 1h);
    CHECK(moved.state() == state::pending);
  }
  CHECK(second.state() == state::cancelled);
}

TEST_CASE_METHOD(shop, "a scoped deadline leaves alone what is released or settled") {
  const auto released = knell::scoped_deadline(order()).release();
  CHECK(released.state() == state::pending);
  const auto paid = order();
  CHECK(knell::scoped_deadline(paid).settle() == verdict::won);
  CHECK(paid.state() == state::settled);
}

TEST_CASE_METHOD(shop,
                 "a scoped deadline that ends too late has expired and its handler is destroyed unrun") {
  const auto calls = std::make_shared<int>();
  knell::scoped_deadline owner = scheduler.after(30min, [calls] { ++*calls; });
  const knell::deadline plain = owner.get();
  clock.advance(30min);
  if (GENERATE(false, true)) CHECK(plain.state() == state::expired);
  owner = {};
  CHECK(calls.use_count() == 1);
  CHECK(plain.settle() == verdict::late);
  CHECK(scheduler.poll() == 0);
  CHECK(*calls == 0);
  CHECK_FALSE(scheduler.next_wake());
}

TEST_CASE_METHOD(shop, "a scoped deadline may end in an earlier handler of the same poll or in its own") {
  knell::scoped_deadline first;
  knell::scoped_deadline second;
  first = scheduler.after(1min, [&, word = std::make_shared<int>(7)] {
    first = {};
    second = {};
    expiries += *word;
  });
  second = scheduler.after(1min, count_expiry());
  clock.advance(1min);
  CHECK(scheduler.poll() == 1);
  CHECK(expiries == 7);
}

TEST_CASE_METHOD(shop, "a scoped deadline waits for its handler on another thread") {
  std::promise<void> entered;
  std::atomic<bool> is_ending{false};
  bool has_left = false;
  knell::scoped_deadline owner = scheduler.after(0s, [&] {
    entered.set_value();
    while (!is_ending) std::this_thread::yield();
    for (int turns = 0; turns < 100; ++turns) std::this_thread::yield();
    has_left = true;
  });
  std::thread poller([this] { scheduler.poll(); });
  support::await(entered.get_future());
  is_ending = true;
  owner = {};
  CHECK(has_left);
  poller.join();
}

TEST_CASE_METHOD(shop, "a deadline needs no handler") {
  const knell::deadline timed = scheduler.after(1min);
  const knell::deadline dated = scheduler.at(clock.now() + 2min);
  knell::testing::run_for(clock, 1min, scheduler);
  CHECK(scheduler.pending() == 1);
  CHECK(timed.settle() == verdict::late);
  CHECK(dated.settle() == verdict::won);
}
