// The driver, on a real broker. Unless a test says otherwise, the sweep is an hour away.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <future>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include <knell/offers.hpp>
#include <knell/testing.hpp>

#include "support/driven.hpp"
#include "support/fixtures.hpp"
#include "support/on_rabbitmq.hpp"
#include "support/random.hpp"
#include "support/relay.hpp"

using namespace std::chrono_literals;
using enum knell::verdict;
using namespace support;

namespace {

struct woken : on_rabbitmq {
  explicit woken(knell::duration sweep = 1h, const std::optional<knell::any_clock>& clock = {})
      : orders(store, topic, {.clock = clock, .worker = worker(sweep)}) {
    orders.on(knell::state::expired, "release", note(orders));
  }

  knell::ledger orders;
  std::optional<knell::rabbitmq_driver> driver;

  // What earlier tests left in the cascade is purged.
  void start() {
    driver.emplace(url, orders, options);
    purge_cascade();
  }

  void await_sent() {
    wait_until("a wake-up is in the cascade", [&] { return delayed() > 0; });
  }

  // By then, what it had not acknowledged is back in the queue.
  void await_no_driver() {
    wait_until("the driver has gone", [&] { return admin().consumers(names.wake_queue()) == 0; });
  }
};

// The broker's time passes, and the ledger's does not.
struct frozen {
  knell::testing::manual_clock clock{t0};
};
struct woken_by_hand : frozen, woken {
  explicit woken_by_hand(knell::duration sweep = 1h) : woken(sweep, clock) {}
};

}  // namespace

TEST_CASE_METHOD(woken, "a second's delay opened after half an hour's fires first and not early") {
  start();
  REQUIRE(orders.open("long", 30min) == won);
  await_sent();
  REQUIRE(orders.open("short", 1s) == won);
  ran.await("release");
  CHECK(ran.lines() == strings{"release short"});
  CHECK(errors.lines().empty());
}

TEST_CASE_METHOD(woken, "it is the broker that wakes the driver") {
  start();
  admin().unbind(names.wake_queue(), names.exit(), names.wake_pattern());
  const auto opened = std::chrono::steady_clock::now();
  REQUIRE(orders.open("A", 630ms) == won);
  wait_until("its wake-up has gone astray", [&] { return admin().count(names.set_aside()) == 1; });
  CHECK(std::chrono::steady_clock::now() - opened >= 620ms);
  CHECK(ran.lines().empty());
  send_wake_up(t0);
  ran.await("release A");
}

TEST_CASE_METHOD(woken, "a paid order is never announced and an extended one is at its new time") {
  orders.on(knell::state::expired, "announce", publisher());
  start();
  const knell::time_point due = orders.now() + 2s;
  for (const char* key : {"paid", "extended", "unpaid"}) REQUIRE(orders.open(key, due, key) == won);
  await_sent();
  REQUIRE(orders.settle("paid", "payment") == won);
  REQUIRE(orders.reschedule("extended", due + 500ms) == won);
  wait_until("two are announced", [&] { return admin().count(topic) == 2; });
  CHECK(orders.now() >= due + 500ms);
  driver.reset();
  const std::vector<letter> got = admin().read(topic);
  REQUIRE(got.size() == 2);
  CHECK(got[0].body + ' ' + got[1].body == "unpaid extended");
}

TEST_CASE_METHOD(woken_by_hand, "an early or repeated message changes nothing") {
  start();
  REQUIRE(orders.open("A", 30min) == won);
  for ([[maybe_unused]] const int i : up_to(100)) send_wake_up(t0 + 30min);
  wait_until("they are all taken", [&] { return admin().count(names.wake_queue()) == 0; });
  CHECK(orders.find("A").value_or(knell::record{}).state == knell::state::pending);

  clock.advance(30min);
  for ([[maybe_unused]] const int i : up_to(100)) send_wake_up(t0 + 30min);
  wait_until("those are too", [&] { return admin().count(names.wake_queue()) == 0; });
  ran.await("release A");
  driver.reset();
  CHECK(ran.lines() == strings{"release A"});
}

// Just as one does that was cut to the cascade's length.
TEST_CASE_METHOD(woken_by_hand, "a wake-up that comes before its time is sent again") {
  relay network(broker.port());
  url = amqp_url(network.port());
  start();
  REQUIRE(orders.open("A", 50ms) == won);
  wait_until("it has gone round",
             [&, before = network.requests.load()] { return network.requests > before + 8; });
  CHECK(ran.lines().empty());
  clock.advance(50ms);
  ran.await("release A");
  driver.reset();
}

TEST_CASE_METHOD(woken, "a delay of days waits in a queue and not with a consumer") {
  start();
  REQUIRE(orders.open("A", 240h) == won);
  wait_until("it is at the top", [&] { return admin().count(names.entrance()) == 1; });
  CHECK(admin().count(names.wake_queue()) == 0);
}

TEST_CASE_METHOD(woken, "one wake-up stands for every later deadline") {
  start();
  for (const int i : up_to(500)) REQUIRE(orders.open(std::to_string(i), 30min) == won);
  driver.reset();
  CHECK(delayed() >= 1);
  CHECK(delayed() <= 3);  // one, unless the driver was held up between reading two clocks
}

TEST_CASE_METHOD(woken_by_hand, "a wake-up is acknowledged only after the store has committed") {
  relay network(broker.port());
  url = amqp_url(network.port());
  options.heartbeat = 1s;
  std::promise<void> go_on;
  orders.on(knell::state::expired, "slow", [&, gate = go_on.get_future().share()](const knell::effect&) {
    ran.add("slow");
    gate.wait_for(patience);
  });
  start();
  REQUIRE(orders.open("A", 30min) == won);
  await_sent();
  clock.advance(30min);
  // The driver may send a wake-up of its own with the same body, so this one has a header.
  send_wake_up(t0 + 30min, amqp::table().text("from", "the test"));
  const auto is_back = [&] {
    return std::ranges::any_of(admin().read(names.wake_queue()),
                               [](const letter& each) { return each.headers.contains("from"); });
  };
  ran.await("slow");

  wait_until("heartbeats have gone on meanwhile",
             [&, before = network.requests.load()] { return network.requests >= before + 3; });
  CHECK(errors.lines().empty());
  const bool commits_first = GENERATE(false, true);
  if (commits_first) {
    const std::size_t sent = admin().count(names.entrance());
    go_on.set_value();
    wait_until("the next is sent", [&] { return admin().count(names.entrance()) > sent; });
    // That poll may have begun just before the wake-up came, and then it is a later one that answers it.
    REQUIRE(orders.open("B", 25min) == won);
    wait_until("a later poll has ended", [&] { return admin().count(names.entrance()) > sent + 1; });
    // The broker drops an acknowledgement that it has yet to handle when the connection closes.
    REQUIRE(orders.open("C", 23min) == won);
    wait_until("it has handled what follows", [&] { return admin().count(names.entrance()) > sent + 2; });
    driver.reset();
    await_no_driver();
    CHECK_FALSE(is_back());
  } else {
    network.refusing = true;
    network.next_cut = relay::cut::at_request;
    wait_until("it is back in the queue", is_back);
    go_on.set_value();
    driver.reset();
  }
}

TEST_CASE_METHOD(on_rabbitmq, "a wake-up is kept while the store is down") {
  struct failing_clock {
    std::shared_ptr<std::atomic<bool>> fails = std::make_shared<std::atomic<bool>>(false);
    [[nodiscard]] knell::time_point now() const {
      if (*fails) throw knell::store_error(knell::store_fault::unavailable, "the store is down");
      return std::chrono::system_clock::now();
    }
  };
  const failing_clock clock;
  knell::ledger orders(store, topic, {.clock = clock, .worker = worker()});
  orders.on(knell::state::expired, "release", note(orders));
  std::optional<knell::rabbitmq_driver> driver(std::in_place, url, orders, options);
  *clock.fails = true;
  send_wake_up(t0);
  errors.await("the store is down", 4);
  driver.reset();
  wait_until("it is back in the queue", [&] { return admin().count(names.wake_queue()) == 1; });

  driver.emplace(url, orders, options);
  errors.await("the store is down", errors.count("the store is down") + 2);
  *clock.fails = false;
  REQUIRE(orders.open("A", 50ms) == won);
  ran.await("release A");
}

TEST_CASE_METHOD(woken, "what fell due with no driver up is found at the start") {
  REQUIRE(orders.open("A", 0s) == won);
  driver.emplace(url, orders, options);
  ran.await("release A");
  CHECK_THROWS_AS(knell::rabbitmq_driver(url, orders, options), std::logic_error);
}

TEST_CASE_METHOD(woken, "a deadline outlives the instance that opened it") {
  start();
  {
    knell::ledger other(store, topic, {.worker = worker()});
    const knell::rabbitmq_driver its_driver(url, other, options);
    REQUIRE(other.open("A", 1s) == won);
  }
  ran.await("release A");
  CHECK(ran.lines() == strings{"release A"});
}

TEST_CASE_METHOD(woken, "instances that get each other's wake-ups lose none") {
  knell::ledger other(store, topic, {.worker = worker()});
  other.on(knell::state::expired, "release", note(other));
  start();
  const knell::rabbitmq_driver its_driver(url, other, options);
  dice random(0);
  long opened = 0;
  while (opened < 60) {
    for (std::size_t more = 1 + random.below(3); more > 0; --more) {
      const std::chrono::microseconds delay(random.below(80'000));
      REQUIRE((random.one_in(4) ? other : orders).open(std::to_string(++opened), delay) == won);
    }
    ran.await("release", opened);
  }
  CHECK(ran.count("release") == opened);
  CHECK(ran.count("early") == 0);
}

TEST_CASE_METHOD(woken, "an instance whose wake-up went to another still sends the next") {
  start();
  admin().unbind(names.wake_queue(), names.exit(), names.wake_pattern());
  REQUIRE(orders.open("A", 300ms) == won);
  wait_until("its wake-up has gone elsewhere", [&] { return admin().count(names.set_aside()) == 1; });
  admin()->bind_queue(names.wake_queue(), names.exit(), names.wake_pattern());
  REQUIRE(orders.open("B", 50ms) == won);
  ran.await("release B");
}

// The broker refuses a declaration that differs. Without any one of these, a crash loses messages.
TEST_CASE_METHOD(woken, "the delay queues dead-letter at least once") {
  start();
  amqp::table released;
  released.text("x-queue-type", "quorum").text("x-dead-letter-strategy", "at-least-once");
  released.text("x-overflow", "reject-publish").text("x-dead-letter-exchange", "knell.delay.10ms");
  CHECK_NOTHROW(admin()->declare_queue("knell.delay.20ms", released.number("x-message-ttl", 20)));
}

TEST_CASE_METHOD(on_rabbitmq, "offers and retries are woken by the broker too") {
  knell::offer_options given{.window = 100ms, .max_offers = 2, .worker = worker()};
  given.worker.retry.first_delay = 50ms;
  knell::offers jobs(
      store, "a.#.* " + topic, [](const knell::job& job) { return job.tried.empty() ? "ann" : "bob"; },
      given);
  jobs.on(knell::offer_event::exhausted, "tell", [&](const knell::offer_effect& owed) {
    if (owed.attempt == 1) throw std::runtime_error("not yet");
    ran.add("tell " + owed.key);
  });
  const knell::rabbitmq_driver driver(url, jobs, options);
  REQUIRE(jobs.open("J") == won);
  ran.await("tell J");
  CHECK(jobs.find("J").value_or(knell::job{}).tried == strings{"ann", "bob"});
}

TEST_CASE_METHOD(woken, "a malformed message is set aside and reported once") {
  start();
  const strings bodies{"junk\xFF", "", "12 ledger:elsewhere", "1e9 ledger:" + topic,
                       std::string(3'000'000, '9')};
  for (const std::string& body : bodies) admin().send("", names.wake_queue(), body);
  wait_until("all are set aside", [&] { return admin().count(names.set_aside()) == bodies.size(); });
  REQUIRE(orders.open("A", 50ms) == won);
  ran.await("release A");
  CHECK(errors.count("malformed message in the queue \"" + names.wake_queue()) == 5);
  CHECK(errors.count("set aside in \"knell.set_aside\": \"junk%ff\"") == 1);
  std::multiset<std::string> kept;
  for (const letter& each : admin().read(names.set_aside())) kept.insert(each.body);
  CHECK((kept == std::multiset(bodies.begin(), bodies.end())));
}

TEST_CASE_METHOD(woken, "strays in a delay queue do not block it") {
  start();
  for ([[maybe_unused]] const int i : up_to(40)) admin().send("", names.level_name(0), "stray");
  wait_until("all are set aside", [&] { return admin().count(names.set_aside()) == 40; });
  REQUIRE(orders.open("A", 10ms) == won);
  ran.await("release A");
}

// The broker's own headers take it past the largest frame.
TEST_CASE_METHOD(woken, "a message that breaks the connection is set aside in the end", "[slow]") {
  start();
  const std::string padding(131'000, 'x');
  admin().send(names.entrance(), names.routing_key(amqp::ticks(3)), "poison",
               amqp::table().text("padding", padding));
  wait_until("it is set aside", [&] { return admin().count(names.set_aside()) == 1; });
  CHECK_FALSE(errors.lines().empty());
  REQUIRE(orders.open("A", 50ms) == won);
  ran.await("release A");
}

TEST_CASE_METHOD(woken, "a queue or exchange that exists with other arguments is named") {
  admin()->declare_queue(names.wake_queue(), {});
  CHECK_THROWS_WITH(start(),
                    mentions("declare the queue \"" + names.wake_queue()) && mentions("inequivalent arg"));
  options.prefix = topic;
  admin()->declare_exchange(topic + ".wake", "fanout");
  CHECK_THROWS_WITH(start(), mentions("declare the exchange \"" + topic + ".wake\""));
}

TEST_CASE("with the queues purged the sweep announces every expired order") {
  woken_by_hand shop(300ms);
  shop.orders.on(knell::state::expired, "announce", shop.publisher());
  shop.start();
  for (const int i : up_to(20)) REQUIRE(shop.orders.open(std::to_string(i), 30min) == won);
  shop.await_sent();
  shop.purge_cascade();
  shop.clock.advance(30min);
  wait_until("all are announced", [&] { return shop.admin().count(shop.topic) == 20; });
  CHECK(shop.errors.lines().empty());
}

TEST_CASE("queues that were deleted are declared again") {
  woken shop(1s);
  shop.start();
  shop.admin().delete_queue(shop.names.wake_queue());
  shop.errors.await("ended the subscription");
  const auto exists = [&](const std::string& queue) {
    return !knell::detail::attempt([&] { static_cast<void>(broker_admin(shop.url).count(queue)); });
  };
  wait_until("the wake-up queue is back", [&] { return exists(shop.names.wake_queue()); });

  const std::string level = shop.names.level_name(5);
  shop.admin().delete_queue(level);
  int opened = 0;
  wait_until("the delay queue is back", [&] {
    REQUIRE(shop.orders.open(std::to_string(++opened), 500ms) == won);
    shop.ran.await("release", opened);
    return exists(level);
  });
}

TEST_CASE_METHOD(woken, "a driver whose broker is silent keeps time itself and then reconnects") {
  relay network(broker.port());
  url = amqp_url(network.port());
  options = {.timeout = 2s, .heartbeat = 1s};
  start();
  network.silent = true;
  errors.await("heartbeat timeout");
  REQUIRE(orders.open("A", 100ms) == won);
  ran.await("release A");

  network.silent = false;
  REQUIRE(orders.open("B", 30min) == won);
  await_sent();
  driver.reset();
}

TEST_CASE_METHOD(woken, "an effect may destroy its RabbitMQ driver") {
  std::promise<void> made;
  // ThreadSanitizer cannot see inside set_value_at_thread_exit().
  const auto ended = std::make_shared<std::promise<void>>();
  std::future<void> thread_is_gone = ended->get_future();
  orders.on(knell::state::expired, "stop", [&, ready = made.get_future().share()](const knell::effect&) {
    thread_local const auto at_exit = on_destruction([ended] { ended->set_value(); });
    ready.wait();
    driver.reset();
    ran.add("stopped");
  });
  driver.emplace(url, orders, options);
  made.set_value();
  REQUIRE(orders.open("A", 20ms) == won);
  await(std::move(thread_is_gone));
  CHECK(ran.count("stopped") == 1);
  await_no_driver();
}

TEST_CASE_METHOD(on_rabbitmq, "a broker's error may destroy the driver") {
  std::promise<void> made;
  std::promise<void> returned;
  std::optional<knell::rabbitmq_driver> driver;
  const auto stop = [&, ready = made.get_future().share()](const std::exception_ptr& /*error*/) {
    ready.wait();
    driver.reset();
    returned.set_value();
  };
  knell::ledger orders(store, topic, {.worker = {.on_error = stop}});
  driver.emplace(url, orders, options);
  made.set_value();
  admin().send("", names.wake_queue(), "not a wake-up");
  await(returned.get_future());
}

TEST_CASE_METHOD(on_rabbitmq, "a RabbitMQ driver runs effects at once and stops as the other drivers do") {
  driven shop(
      [this](knell::ledger& orders) { return make_driver<knell::rabbitmq_driver>(url, orders, options); },
      topic);
  SECTION("concurrency") { shop.runs_as_many_as_its_concurrency(); }
  SECTION("slow stop") { shop.stops_quickly(GENERATE(1U, 4U), false); }
  SECTION("the destructor") { shop.stops_quickly(4, true); }
  SECTION("patience") { shop.gives_up_waiting_for_a_hung_handler(4); }
  SECTION("asynchronous") { shop.never_waits_for_an_asynchronous_handler(); }
  SECTION("stop from inside") { shop.is_destroyed_by_a_handler(GENERATE(1U, 4U)); }
  SECTION("stop from on_error") { shop.is_destroyed_by_on_error(1); }
  SECTION("one hung effect") { shop.gives_back_what_waits_behind_a_hung_handler(); }
}
