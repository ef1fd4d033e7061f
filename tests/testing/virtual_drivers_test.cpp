// Asio, and knell's own drivers and stores, in virtual time.
#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include <sqlite3.h>

#include <knell/detail/stores/net/sockets.hpp>
#include <knell/knell.hpp>
#include <knell/store/sql.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/testing/virtual_time.hpp>

#include "support/scratch.hpp"
#include "support/short_holds.hpp"
#include "testing/asio_cases.hpp"

using namespace std::chrono_literals;
using knell::time_point;
using knell::verdict;
using knell::testing::virtual_time;
using std::chrono::system_clock;
using in_virtual_time = asio_cases::context<virtual_time>;

TEST_CASE_METHOD(in_virtual_time, "virtual time waits for a name lookup") { waits_for_a_lookup(); }
TEST_CASE_METHOD(in_virtual_time, "virtual time waits for bytes that will be sent") {
  waits_for_unsent_bytes();
}
TEST_CASE_METHOD(in_virtual_time, "virtual time stops where a handler stops the context") {
  returns_at_stop();
}
TEST_CASE_METHOD(in_virtual_time, "run_next moves virtual time to what is due") { runs_to_the_next(); }

TEST_CASE_METHOD(in_virtual_time, "run_for ends with its span when each tick sleeps") {
  ends_with_its_span([](knell::duration span) { std::this_thread::sleep_for(span); });
}

TEMPLATE_TEST_CASE("Asio's timers tick on time, however their context is run", "", asio::steady_timer,
                   asio::system_timer) {
  const virtual_time time;
  const time_point start = time.now();
  asio::io_context io;
  TestType timer(io);
  int ticks = 0;
  int late = 0;
  std::function<void()> wait = [&] {
    timer.expires_after(6min);
    timer.async_wait([&](asio::error_code /*error*/) {
      late += time.now() == start + (++ticks * 6min) ? 0 : 1;
      if (ticks < 5) wait();
    });
  };
  wait();
  SECTION("as a source") { run_for(time, 30min, io); }
  SECTION("by run()") { io.run(); }
  SECTION("by run_for()") { io.run_for(1h); }
  SECTION("by other threads") {
    const std::jthread one([&] { io.run(); });
    const std::jthread other([&] { io.run(); });
    std::this_thread::sleep_for(30min);
  }
  SECTION("by run_for() and another thread") {
    const std::jthread other([&] { io.run(); });
    run_for(time, 0s);
    io.run_for(1h);
  }
  CHECK(ticks == 5);
  CHECK(late == 0);
  CHECK(time.now() == start + 30min);
}

TEST_CASE("a timer that was set before virtual time began is taken over") {
  asio::io_context io;
  asio::steady_timer timer(io, 1h);
  timer.async_wait([](asio::error_code /*error*/) {});
  const virtual_time time;
  CHECK(run_for(time, 1h, io) == 1);
}

TEST_CASE_METHOD(in_virtual_time, "run_next passes over the wake-ups that an io_context makes for nothing") {
  asio::steady_timer timer(io, 72h);
  timer.async_wait([](asio::error_code /*error*/) {});
  CHECK((run_next(clock, io) && clock.now() == start + 72h));
  CHECK((!run_next(clock, io) && clock.now() == start + 72h));
  timer.expires_after(1h);
  timer.async_wait([](asio::error_code /*error*/) {});
  CHECK((run_next(clock, io) && clock.now() == start + 73h));
}

TEST_CASE_METHOD(in_virtual_time, "virtual time refuses a source on a manual clock") {
  knell::scheduler other{knell::testing::manual_clock()};
  CHECK_THROWS_WITH(run_for(clock, 1h, other), mentions("not built on this clock"));
}

TEST_CASE_METHOD(in_virtual_time, "virtual time stands still while an async_call is in flight") {
  asio::thread_pool pool(1);
  std::promise<void> go;
  knell::async_call(pool.get_executor(), [&] { go.get_future().wait(); }, [](const std::exception_ptr&) {});
  {
    const support::short_holds impatient;
    CHECK_THROWS_WITH(run_for(clock, 1h), mentions("async_call"));
  }
  go.set_value();
  CHECK_NOTHROW(run_for(clock, 1h));
}

TEMPLATE_TEST_CASE("a driver runs a scheduler and a ledger on time", "", knell::thread_driver,
                   knell::asio_driver) {
  const virtual_time time;
  const time_point start = time.now();
  const support::scratch folder;
  knell::memory_store memory;
  knell::sqlite_store file{folder.file(), {.synchronous = knell::sqlite_sync::normal}};
  knell::ledger orders{GENERATE(false, true) ? static_cast<knell::store&>(file) : memory, "orders"};
  knell::scheduler scheduler;
  std::atomic<time_point> released;
  std::atomic<time_point> expired;
  orders.on(knell::state::expired, "release", [&](const knell::effect&) { released = system_clock::now(); });
  asio::io_context io;
  const auto drive = [&](auto& source) {
    if constexpr (std::same_as<TestType, knell::asio_driver>) {
      return TestType{io.get_executor(), source};
    } else {
      return TestType{source};
    }
  };
  const TestType one = drive(orders);
  const TestType other = drive(scheduler);
  REQUIRE(orders.open("A", 3min) == verdict::won);
  scheduler.after(5min, [&] { expired = system_clock::now(); });
  run_for(time, 4min, io);
  CHECK(released.load() == start + 3min);
  CHECK(orders.cancel("A") == verdict::late);
  run_for(time, 1min, io);
  CHECK(expired.load() == start + 5min);
}

TEST_CASE_METHOD(in_virtual_time, "awaited requests take no virtual time, so the last second is in time") {
  const support::scratch folder;
  knell::sqlite_store file{folder.file(), {.synchronous = knell::sqlite_sync::normal}};
  knell::ledger orders{file, "orders"};
  std::map<time_point, int> wins;
  auto note = asio::bind_executor(io, [&](const std::exception_ptr& /*error*/, verdict answer) {
    wins[clock.now()] += answer == verdict::won ? 1 : 0;
  });
  for (int i = 0; i < 600; ++i) knell::async_open(orders, std::to_string(i), 30min, note);
  asio::steady_timer payments(io, 30min - 1s);
  payments.async_wait([&](asio::error_code /*error*/) {
    for (int i = 0; i < 600; ++i) knell::async_settle(orders, std::to_string(i), "payment", note);
  });
  run_for(clock, 1h, io, orders);
  CHECK(wins == std::map<time_point, int>{{start, 600}, {start + 30min - 1s, 600}});
}

TEST_CASE_METHOD(in_virtual_time, "run_next goes to a ledger's next deadline, and then finds none") {
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  REQUIRE(orders.open("A", 30min) == verdict::won);
  CHECK((run_next(clock, orders) && clock.now() == start + 30min));
  int steps = 0;
  while (steps < 10 && run_next(clock, orders)) ++steps;
  CHECK(steps < 10);
}

TEST_CASE("a ledger refuses a server's clock in virtual time") {
  knell::sql_store server{knell::sql_dialect::postgres,
                          [](const auto&, const auto&) { return knell::sql_rows(); }};
  const virtual_time time;
  CHECK_THROWS_WITH(knell::ledger(server, "orders"), mentions("pass a clock"));
}

TEST_CASE_METHOD(in_virtual_time, "knell's own pauses take real time, and end") {
  SECTION("for a lock") { knell::detail::spin_wait::pause(1000); }
  SECTION("for a server") {
    CHECK_FALSE(knell::detail::wait_for(-1, POLLIN, knell::detail::time_limit(5ms)));
  }
  SECTION("for SQLite") {
    const support::scratch folder;
    knell::sqlite_store store{folder.file(), {.busy_timeout = 20ms}};
    knell::ledger orders{store, "orders"};
    sqlite3* writer = nullptr;
    sqlite3_open(folder.file().c_str(), &writer);
    const std::unique_ptr<sqlite3, int (*)(sqlite3*)> owner(writer, sqlite3_close);
    REQUIRE(sqlite3_exec(writer, "BEGIN IMMEDIATE", nullptr, nullptr, nullptr) == SQLITE_OK);
    CHECK_THROWS_AS(orders.open("A", 1h), knell::store_error);
  }
  CHECK(clock.now() == start);
}
