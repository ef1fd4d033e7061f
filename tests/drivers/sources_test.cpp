// One driver with several sources, and every order in which the parts of a service may be destroyed.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <deque>
#include <exception>
#include <future>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include <knell/asio.hpp>
#include <knell/knell.hpp>
#include <knell/testing.hpp>

#include "support/asio.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/watched_store.hpp"

using namespace std::chrono_literals;

namespace sources_test {
namespace {

using support::wait_until;

struct on_threads {
  knell::thread_driver driver;
};

struct on_one_asio_thread {
  asio::thread_pool pool{1};
  knell::asio_driver driver{pool};
};

std::string ann(const knell::job& /*job*/) { return "Ann"; }

class thread_ids {
 public:
  void note() {
    const std::scoped_lock lock(mutex_);
    ids_.insert(std::this_thread::get_id());
  }
  std::size_t count() {
    const std::scoped_lock lock(mutex_);
    return ids_.size();
  }

 private:
  std::mutex mutex_;
  std::set<std::thread::id> ids_;
};

}  // namespace

TEMPLATE_TEST_CASE("hung handlers and hung stores hold up no other source of their driver", "", on_threads,
                   on_one_asio_thread) {
  constexpr int stuck = 12;
  std::promise<void> may_end;
  std::atomic<int> hung{0};
  const auto hang = [&, ended = may_end.get_future().share()] {
    ++hung;
    ended.wait_for(support::patience);
  };
  const auto shared = std::make_shared<knell::memory_store>();
  std::deque<support::watched_store> stores;
  std::deque<knell::ledger> ledgers;
  knell::offers jobs{*shared, "jobs", ann};
  knell::scheduler deadlines;
  std::atomic<int> done{0};
  jobs.on(knell::offer_event::offered, "push", [&](const knell::offer_effect&) { ++done; });
  TestType service;
  const auto end = support::on_destruction([&] { may_end.set_value(); });
  for (const int i : support::up_to(stuck)) {
    knell::ledger& orders = ledgers.emplace_back(stores.emplace_back(shared), std::to_string(i));
    orders.on(knell::state::expired, "hang", [&](const knell::effect&) { hang(); });
    i % 2 == 0 ? void(orders.open("A", 0s)) : void(stores.back().after_next_wake = hang);
    service.driver.add(orders);
  }
  service.driver.add(jobs);
  service.driver.add(deadlines);
  wait_until("all hang", [&] { return hung == stuck; });
  REQUIRE(succeeded(jobs.open("J")));
  deadlines.after(1ms, [&] { ++done; });
  wait_until("the others have run", [&] { return done == 2; });
  CHECK_FALSE(service.driver.stop(0s));
  CHECK_THROWS_WITH(service.driver.add(deadlines), mentions("has stopped"));
}

TEST_CASE("a driver with one source runs its handlers on one thread") {
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  thread_ids threads;
  std::atomic<int> done{0};
  orders.on(knell::state::expired, "release", [&](const knell::effect&) { threads.note(), ++done; });
  const knell::thread_driver driver{orders};
  for (const int i : support::up_to(100)) {
    REQUIRE(succeeded(orders.open(std::to_string(i), 0s)));
    wait_until("it has run", [&] { return done > i; });
  }
  CHECK(threads.count() == 1);
}

TEST_CASE("a source that has a driver is refused and leaves the others free") {
  knell::scheduler first;
  knell::scheduler second;
  const knell::thread_driver taken{second};
  CHECK_THROWS_WITH(knell::thread_driver(first, second), mentions("only one driver"));
  asio::io_context io;
  CHECK_THROWS_WITH(knell::asio_driver(io, first, second), mentions("only one driver"));
  CHECK_NOTHROW(knell::thread_driver(first));
}

TEST_CASE("among several sources an asio_driver starts on its executor all but the blocking handlers") {
  asio::io_context io;
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  knell::scheduler deadlines;
  std::atomic<int> on_io{0};
  std::atomic<int> elsewhere{0};
  const auto note = [&] { ++(io.get_executor().running_in_this_thread() ? on_io : elsewhere); };
  orders.on(knell::state::expired, "blocking", [&](const knell::effect&) { note(); });
  orders.on(knell::state::expired, "asynchronous",
            [&](const knell::effect&, const knell::completion& done) { note(), done(); });
  knell::asio_driver driver{io, orders, deadlines};
  REQUIRE(succeeded(orders.open("A", 0s)));
  deadlines.after(0s, note);
  wait_until("all have run", [&] { return io.poll(), on_io + elsewhere == 3; });
  CHECK(on_io == 2);
  CHECK_FALSE(io.stopped());
  CHECK(driver.stop(support::patience));
  io.run_for(support::patience);
  CHECK(io.stopped());
}

TEST_CASE("under a driver a name with slots of its own runs beside a hung handler") {
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  std::atomic<int> shipping{0};
  std::atomic<int> refunding{0};
  const auto hang = [](std::atomic<int>& count) {
    return [&count](const knell::effect& ran) {
      ++count;
      wait_until("it is told to stop", [&] { return ran.stop.requested(); });
    };
  };
  orders.on(knell::state::expired, "ship", hang(shipping));
  orders.on_refused("refund", hang(refunding), {.concurrency = 3, .rate = {100, 1s}});
  knell::thread_driver driver{orders};
  for (const int i : support::up_to(10)) REQUIRE(succeeded(orders.open(std::to_string(i), 0s)));
  wait_until("a shipment hangs", [&] { return shipping == 1; });
  for (const int i : support::up_to(10))
    REQUIRE(orders.settle(std::to_string(i), "payment") == knell::verdict::late);
  wait_until("three refunds hang", [&] { return refunding == 3; });
  CHECK(driver.stop(support::patience));
  CHECK(std::pair(shipping.load(), refunding.load()) == std::pair(1, 3));
}

namespace {

// A store that seems to have borrowed a connection to another, and owns its backend.
struct lent_store : knell::store {
  explicit lent_store(const knell::store& real) : store(backend_of(real)) {}

  static std::shared_ptr<support::watched_store> backend_of(const knell::store& real) {
    // NOLINTNEXTLINE(modernize-make-shared): a store cannot be moved
    auto made = std::make_shared<support::watched_store>(std::shared_ptr<store>(new store(real.share())));
    made->seems_borrowed = true;
    return made;
  }
};

enum class driven_by { threads, asio_alone, asio_among_others };

// Each part has work in flight.
struct whole_service {
  static constexpr std::size_t parts = 6;

  std::unique_ptr<asio::io_context> io = std::make_unique<asio::io_context>();
  std::unique_ptr<knell::memory_store> store = std::make_unique<knell::memory_store>();
  std::unique_ptr<knell::ledger> orders = std::make_unique<knell::ledger>(
      *store, "orders", knell::ledger_options{.worker = {.on_error = [](const auto&) {}}});
  std::unique_ptr<knell::ledger> view{new knell::ledger(orders->in(*std::make_unique<lent_store>(*store)))};
  std::unique_ptr<knell::scheduler> deadlines = std::make_unique<knell::scheduler>();
  std::shared_ptr<void> driver;
  int keys = 0;

  whole_service(driven_by how, const std::shared_ptr<int>& captured) {
    const auto strand = asio::make_strand(*io);
    orders->on(knell::state::expired, "blocking", [captured](const knell::effect&) {});
    orders->on(
        knell::state::expired, "coroutine",
        knell::spawn_on(strand, [captured](const knell::effect&) -> asio::awaitable<void> { co_return; }));
    if (how == driven_by::threads) driver = std::make_shared<knell::thread_driver>(*orders, *deadlines);
    if (how == driven_by::asio_alone) driver = std::make_shared<knell::asio_driver>(strand, *orders);
    if (how == driven_by::asio_among_others)
      driver = std::make_shared<knell::asio_driver>(strand, *orders, *deadlines);
    static_cast<void>(orders->open("awaited", 1h));
    knell::async_wait(*orders, "awaited",
                      asio::bind_executor(*io, [captured](asio::error_code, knell::state) {}));
    knell::async_wait(deadlines->after(1h),
                      asio::bind_executor(*io, [captured](asio::error_code, knell::state) {}));
  }

  // Returns whether what is left still works.
  bool use() {
    if (io) io->poll();
    if (deadlines) deadlines->after(0s, [] {});
    return (!orders || succeeded(orders->open(std::to_string(++keys), 0s))) &&
           (!view || view->peek("awaited"));
  }

  void destroy(std::size_t part) {
    std::apply([part, next = std::size_t{0}](
                   auto&... each) mutable { ((next++ == part ? each.reset() : void()), ...); },
               std::tie(io, store, orders, view, deadlines, driver));
  }
};

}  // namespace

TEST_CASE("no order of destruction is wrong") {
  const driven_by how = GENERATE(driven_by::threads, driven_by::asio_alone, driven_by::asio_among_others);
  const auto captured = std::make_shared<int>();
  std::array<std::size_t, whole_service::parts> order{0, 1, 2, 3, 4, 5};
  for (bool has_more = true; has_more; has_more = std::ranges::next_permutation(order).found) {
    whole_service service(how, captured);
    for (const std::size_t part : order) {
      if (!service.use()) FAIL("a part stopped working before part " << part << " was destroyed");
      service.destroy(part);
    }
  }
  wait_until("every handler is destroyed", [&] { return captured.use_count() == 1; });
}

TEMPLATE_TEST_CASE("a source may be destroyed by its own handler or beside its driver", "", on_threads,
                   on_one_asio_thread) {
  knell::memory_store store;
  for (const int round : support::up_to(40)) {
    auto service = std::make_unique<TestType>();
    auto orders = std::make_unique<knell::ledger>(store, std::to_string(round));
    auto deadlines = std::make_unique<knell::scheduler>();
    std::atomic<int> gone{0};
    std::atomic<bool> is_ready{false};
    const auto destroy = [&](auto& source) {
      wait_until("the test has let go of it", [&] { return is_ready.load(); });
      source.reset();
      ++gone;
    };
    const bool by_handler = round % 2 == 0;
    orders->on(knell::state::expired, "quit",
               [&](const knell::effect&) { by_handler ? destroy(orders) : void(); });
    REQUIRE(succeeded(orders->open("A", 0s)));
    deadlines->after(0s, [&] { by_handler ? destroy(deadlines) : void(); });
    service->driver.add(*orders);
    service->driver.add(*deadlines);
    is_ready = true;
    std::thread other([&] { by_handler ? void() : (destroy(orders), destroy(deadlines)); });
    if (by_handler) wait_until("both are gone", [&] { return gone == 2; });
    service.reset();
    other.join();
    CHECK(gone == 2);
  }
}

TEST_CASE("under run_for a wait on a key or a job needs no driver") {
  const knell::testing::manual_clock clock;
  asio::io_context io;
  knell::memory_store store;
  knell::ledger orders{store, "orders", {.clock = clock}};
  knell::ledger other{store, "orders", {.clock = clock}};
  knell::offers jobs{store, "jobs", ann, {.clock = clock, .max_offers = 1}};
  std::set<std::string> told;
  const auto await = [&](const auto& source, const std::string& key) {
    knell::async_wait(
        source, key, asio::bind_executor(io, [&told, key](asio::error_code error, auto outcome) {
          told.insert(key + ' ' + (error == asio::error::not_found ? "missing" : to_string(outcome)));
        }));
  };
  for (const char* const key : {"paid", "unpaid"}) REQUIRE(succeeded(orders.open(key, 30min)));
  for (const char* const key : {"taken", "ignored", "dropped"}) REQUIRE(succeeded(jobs.open(key)));
  for (const char* const key : {"paid", "unpaid", "absent"}) await(orders, key);
  for (const char* const key : {"taken", "ignored", "dropped"}) await(jobs, key);
  run_for(clock, 1min, io, orders, jobs);
  CHECK(told == std::set<std::string>{"absent missing"});

  REQUIRE(succeeded(other.settle("paid", "payment")));
  REQUIRE((succeeded(jobs.accept("taken", "Ann")) && succeeded(jobs.withdraw("dropped"))));
  run_for(clock, 0s, io, orders, jobs);
  CHECK(told.size() == 4);
  run_for(clock, 1h, io, orders, jobs);
  CHECK(told == std::set<std::string>{"absent missing", "paid settled", "unpaid expired", "taken accepted",
                                      "ignored exhausted", "dropped withdrawn"});
}

TEST_CASE("under run_for a store's failure goes to on_error and is retried after a growing pause") {
  const knell::testing::manual_clock clock{support::t0};
  knell::memory_store store;
  std::vector<knell::duration> failures;
  const auto note = [&](const std::exception_ptr&) { failures.push_back(clock.now() - support::t0); };
  knell::ledger orders{store, "orders", {.clock = clock, .worker = {.on_error = note}}};
  int released = 0;
  orders.on(knell::state::expired, "release", [&](const knell::effect&) { ++released; });
  REQUIRE(succeeded(orders.open("A", 0s)));

  const knell::store_fault fault = GENERATE(knell::store_fault::unavailable, knell::store_fault::full);
  store.fail(fault);
  CHECK_THROWS_WITH(orders.open("B", 1h), mentions(to_string(fault)));
  CHECK((knell::detail::attempt([&] { static_cast<void>(orders.peek("A")); }) == nullptr) ==
        (fault == knell::store_fault::full));
  run_for(clock, 100ms, orders);
  CHECK(failures == std::vector<knell::duration>{0ms, 10ms, 30ms, 70ms});
  CHECK(run_next(clock, orders));
  store.recover();
  run_for(clock, 1s, orders);
  CHECK(released == 1);
  CHECK_FALSE(orders.find("B"));
}

}  // namespace sources_test
