// What needs no broker: URLs and options, the cascade's names, and which wake-ups need sending.
#include <chrono>
#include <set>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <knell/rabbitmq.hpp>
#include <knell/scheduler.hpp>
#include <knell/store/memory.hpp>

#include "support/on_rabbitmq.hpp"

using namespace std::chrono_literals;
using namespace support;

static_assert(!std::is_constructible_v<knell::rabbitmq_driver, std::string, knell::scheduler&>);

TEST_CASE("an AMQP URL gives the user and password and host and port and virtual host", "[pure]") {
  const auto shown = [](const char* url) {
    const amqp::settings how = amqp::settings_from(url, {});
    return how.user + ' ' + how.password + ' ' + how.server.name() + ' ' + how.virtual_host;
  };
  CHECK(shown("amqp://broker") == "guest guest broker:5672 /");
  CHECK(shown("amqps://broker/") == "guest guest broker:5671 /");
  CHECK(shown("amqp://shop@broker/%2F") == "shop guest broker:5672 /");
  CHECK(shown("amqp://shop:@[::1]:7/eu") == "shop  [::1]:7 eu");
  CHECK(shown("amqp://s%3Ap:a@b/c:%C3%A9@broker/a%2fb") == "s:p a@b/c:\xC3\xA9 broker:5672 a/b");
}

TEST_CASE("a bad AMQP URL or option is refused with its cause and without the password", "[pure]") {
  const std::vector<std::pair<std::string, const char*>> urls{
      {"", "another scheme"},
      {"redis://u:hunter@broker", "another scheme"},
      {"amqp://u:hunter@", "no host"},
      {"amqp://u:hunter", "port"},
      {"amqp://u:hunter%@broker", "two hex digits"},
      {"amqp://u:hunter%00@broker", "NUL"},
      {"amqp://u:hunter@broker?heartbeat=5", "query"},
      {"amqp://u:hunter@broker/" + std::string(256, 'v'), "virtual host has 256 bytes"},
      {"amqp://u:hunter" + std::string(3000, 'p') + "@broker", "over the limit of 2048"}};
  for (const auto& [url, cause] : urls) {
    CHECK_THROWS_WITH(amqp::settings_from(url, {}), mentions(cause) && !mentions("hunter"));
  }

  const private_port closed;
  const std::string url = amqp_url(closed.number);
  const auto publish = [&](const knell::rabbitmq_route& route, const knell::rabbitmq_options& options) {
    const knell::rabbitmq_publisher made(url, route, options);
  };
  CHECK_THROWS_WITH(publish({}, {.timeout = 0s}), mentions("timeout must be positive"));
  CHECK_THROWS_WITH(publish({}, {.timeout = std::chrono::hours::max()}), mentions("at most 24 hours"));
  CHECK_THROWS_WITH(publish({}, {.heartbeat = 999ms}), mentions("heartbeat must be"));
  CHECK_THROWS_WITH(publish({}, {.heartbeat = 19h}), mentions("heartbeat must be"));
  CHECK_THROWS_WITH(publish({}, {.tls = {"ca.pem"}}), mentions("not amqps://"));
  CHECK_THROWS_WITH(publish({std::string(256, 'x')}, {}), mentions("exchange's name has 256"));
  CHECK_THROWS_WITH(publish({"", std::string(256, 'x')}, {}), mentions("routing key has 256"));
  CHECK_THROWS_WITH(publish({}, {}), mentions(url.substr(7)) && mentions("refused"));

  knell::memory_store store;
  knell::ledger orders(store, "orders");
  for (const std::string& prefix : {std::string(), std::string("a b"), std::string(65, 'p')}) {
    CHECK_THROWS_WITH(knell::rabbitmq_driver(url, orders, {.prefix = prefix}), mentions("prefix"));
  }
  CHECK_THROWS_AS(knell::rabbitmq_driver(url, orders), knell::rabbitmq_error);
}

TEST_CASE("a delay is rounded up to a tick and cut to the cascade's length", "[pure]") {
  using amqp::cascade;
  CHECK(cascade::delay_for(std::chrono::nanoseconds::min()) == 10ms);
  CHECK(cascade::delay_for(10ms) == 10ms);
  CHECK(cascade::delay_for(10ms + 1ns) == 20ms);
  CHECK(cascade::delay_for(30min) == 30min);
  CHECK(cascade::delay_for(std::chrono::nanoseconds::max()) == 2'621'430ms);
}

// Messages that one release sent are routed and read by the next.
TEST_CASE("the cascade's names and routing keys stay as they were released", "[pure]") {
  const amqp::cascade names("knell", {"ledger", "orders"});
  CHECK(names.entrance() == "knell.delay.1310720ms");
  CHECK(names.below(1) == "knell.delay.10ms");
  CHECK(names.wake_queue() == "knell.wake.ledger:orders");
  CHECK(names.routing_key(1s) == "0.0.0.0.0.0.0.0.0.0.0.1.1.0.0.1.0.0.ledger:orders");
  CHECK(knell::detail::hint{knell::time_point(1s), "ledger:orders"}.text() == "1000000 ledger:orders");
}

TEST_CASE("every topic has a wake-up queue of its own with a short name", "[pure]") {
  const std::string nuls(127, '\0');
  const strings topics{"a.b", "a%2eb", "#", "*", "a", nuls + 'a', nuls + 'b'};
  std::set<std::string> queues;
  for (const std::string& topic : topics) {
    const amqp::cascade names(std::string(64, 'p'), {"ledger", topic});
    CHECK(names.wake_queue().size() <= 134);
    CHECK(names.wake_pattern().find_first_of(".*#", 2) == std::string::npos);
    queues.insert(names.wake_queue());
  }
  CHECK(queues.size() == topics.size());
}

TEST_CASE("a wake-up stands for later ones only while it must still be on its way", "[pure]") {
  const knell::detail::steady_time start{};
  amqp::pending_wakeups sent;
  CHECK_FALSE(sent.covers(start + 1h, start));
  sent.add("first", 10s, start);
  CHECK(sent.covers(start + 1h, start + 9s));
  CHECK(sent.covers(start + 9990ms, start));
  CHECK_FALSE(sent.covers(start + 9989ms, start));
  CHECK_FALSE(sent.covers(start + 1h, start + 9999ms));
  sent.remove("first");
  CHECK_FALSE(sent.covers(start + 1h, start));
}
