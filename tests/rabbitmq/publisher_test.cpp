// The publisher, on a real broker.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <fstream>
#include <future>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <knell/offers.hpp>
#include <knell/testing.hpp>

#include "support/fixtures.hpp"
#include "support/forked.hpp"
#include "support/on_rabbitmq.hpp"
#include "support/relay.hpp"

using namespace std::chrono_literals;
using enum knell::verdict;
using namespace support;

namespace {

// Polled by the test, on the manual clock.
struct announcing : on_rabbitmq {
  knell::testing::manual_clock clock{t0};
  knell::ledger orders{store, "orders", {.clock = clock, .worker = worker()}};

  void expire(const std::string& key, const std::string& payload = "{}") {
    REQUIRE(orders.open(key, 30min, payload) == won);
    knell::testing::run_for(clock, 30min, orders);
  }

  bool owes(const std::string& key) { return !orders.find(key).value_or(knell::record{}).owed.empty(); }

  // The publisher's own back-off is in real time.
  void retry_until_done(const std::string& key) {
    wait_until("it is announced", [&] {
      for (const knell::parked_effect& each : orders.parked().items)
        orders.retry(each.key, each.idempotency_key);
      knell::testing::run_for(clock, 1h, orders);
      return !owes(key);
    });
  }
};

bool succeeds(const knell::rabbitmq_publisher& announce) {
  return !knell::detail::attempt([&] { announce(knell::effect{}); });
}

}  // namespace

TEST_CASE_METHOD(announcing, "another client reads the payload with its id and headers") {
  std::string id;
  const knell::rabbitmq_publisher announce(url, {topic, "cancel", "application/json"}, options);
  orders.on(knell::state::expired, "announce", [&](const knell::effect& owed) {
    id = owed.idempotency_key;
    announce(owed);
  });
  expire(std::string("A\0'\xFF", 4), std::string("{\"n\":1}\0\xFE", 9));
  CHECK(output_of(outsider({url, "read", topic, "1"})) ==
        topic + " cancel mode=2 type=application/json effect=announce key=A%00%27%FF outcome=expired " +
            "topic=orders body={\"n\":1}%00%FE id=" + id + '\n');
  CHECK_FALSE(owes(std::string("A\0'\xFF", 4)));
}

TEST_CASE_METHOD(announcing, "the longest key and payload and an empty payload pass unchanged") {
  orders.on(knell::state::expired, "announce", publisher());
  const std::string key(knell::max_key_size, '\xFF');
  const std::string payload(knell::max_payload_size, '\xCE');  // the byte that ends a frame
  expire(key, payload);
  expire("empty", "");
  const std::vector<letter> got = admin().read(topic);
  REQUIRE(got.size() == 2);
  CHECK((got[0].body == payload && got[0].headers.at("key") == key));
  CHECK(got[1].body.empty());
}

TEST_CASE_METHOD(announcing, "a refund names its payment and an offer its contractor") {
  orders.on_refused("refund", publisher());
  expire("A");
  REQUIRE(orders.settle("A", "payment-7") == late);
  orders.poll();
  knell::offers jobs(store, "jobs", [](const knell::job&) { return "ann"; }, {.clock = clock});
  jobs.on(knell::offer_event::offered, "ask", publisher());
  REQUIRE(jobs.open("J") == won);
  jobs.poll();

  using fields = decltype(letter::headers);
  const std::vector<letter> got = admin().read(topic);
  REQUIRE(got.size() == 2);
  CHECK(got[0].headers == fields{{"topic", "orders"},
                                 {"key", "A"},
                                 {"outcome", "expired"},
                                 {"effect", "refund"},
                                 {"event_id", "payment-7"}});
  CHECK(
      got[1].headers ==
      fields{
          {"topic", "jobs"}, {"key", "J"}, {"outcome", "offered"}, {"effect", "ask"}, {"contractor", "ann"}});
}

TEST_CASE_METHOD(announcing, "a message that no queue takes stays owed") {
  orders.on(knell::state::expired, "announce", publisher());
  admin().unbind(topic, topic, "cancel");
  expire("A", std::string(knell::max_payload_size, 'x'));
  CHECK(errors.count("routing key \"cancel\": no queue is bound") == 1);

  admin()->declare_queue(topic + "full",
                         amqp::table().number("x-max-length", 0).text("x-overflow", "reject-publish"));
  admin()->bind_queue(topic + "full", topic, "cancel");
  knell::testing::run_for(clock, 1s, orders);
  CHECK(errors.count("a queue refused it") == 1);
  CHECK(owes("A"));

  admin().delete_queue(topic + "full");
  admin()->bind_queue(topic, topic, "cancel");
  knell::testing::run_for(clock, 2s, orders);
  CHECK_FALSE(owes("A"));
  CHECK(admin().count(topic) == 1);
}

TEST_CASE_METHOD(announcing, "a message whose confirm is lost is sent again with the same id") {
  relay network(broker.port());
  url = amqp_url(network.port());
  orders.on(knell::state::expired, "announce", publisher());
  network.next_cut = relay::cut::at_reply;
  expire("A");
  CHECK(owes("A"));
  retry_until_done("A");
  const std::vector<letter> got = admin().read(topic);
  REQUIRE(got.size() == 2);
  CHECK(got[0].id == got[1].id);
}

TEST_CASE_METHOD(on_rabbitmq, "an exchange is declared if it is missing and used as it is if not") {
  const std::string name = topic + "events";
  const knell::rabbitmq_publisher first(url, {name, "order.cancel", {}, "topic"}, options);
  admin()->bind_queue(topic, name, "order.*");
  const knell::rabbitmq_publisher second(url, {name, "order.cancel"}, options);
  const knell::rabbitmq_publisher direct(url, {"", topic}, options);
  CHECK((succeeds(first) && succeeds(second) && succeeds(direct)));
  CHECK(admin().count(topic) == 3);

  admin().delete_exchange(name);
  CHECK_THROWS_WITH(first(knell::effect{}), mentions("NOT_FOUND") && mentions(name));
  wait_until("it is declared again", [&] { return !succeeds(first) && admin()->has_exchange(name); });
  CHECK_THROWS_WITH(knell::rabbitmq_publisher(url, {topic + "odd", "", "", "no-such-type"}, options),
                    mentions("exchange \"" + topic + "odd\"") && mentions("no-such-type"));
}

TEST_CASE_METHOD(on_rabbitmq, "an idle publisher keeps its connection by heartbeats") {
  relay network(broker.port());
  const knell::rabbitmq_publisher announce(amqp_url(network.port()), {topic, "cancel"}, {.heartbeat = 1s});
  wait_until("it has outlived the broker's patience",
             [&, before = network.requests.load()] { return network.requests >= before + 3; });
  CHECK(succeeds(announce));
  CHECK(network.connections == 1);
}

TEST_CASE_METHOD(on_rabbitmq, "a connection that was lost while idle fails no call") {
  relay network(broker.port());
  const knell::rabbitmq_publisher announce(amqp_url(network.port()), {topic, "cancel"}, {.heartbeat = 1s});
  network.next_cut = relay::cut::at_reply;
  wait_until("a heartbeat has cut it", [&] { return network.next_cut == relay::cut::none; });
  wait_until("it is closed", [&] { return network.open == 0; });
  CHECK(succeeds(announce));
}

TEST_CASE_METHOD(announcing, "a silent broker costs a batch of effects one timeout and not one each") {
  relay network(broker.port());
  url = amqp_url(network.port());
  options.timeout = 1s;
  orders.on(knell::state::expired, "announce", publisher());
  for (const int i : up_to(20)) REQUIRE(orders.open(std::to_string(i), 0s) == won);
  network.silent = true;
  orders.poll();
  CHECK(errors.count("not confirmed within the timeout") == 20);
  CHECK(network.connections == 1);
  CHECK_THROWS_WITH(publisher(), mentions("cannot log in: it did not answer within the timeout"));

  network.silent = false;
  retry_until_done("19");
}

TEST_CASE_METHOD(on_rabbitmq, "a broker that has stopped reading fails a call within the timeout", "[slow]") {
  options.timeout = 1s;
  const knell::rabbitmq_publisher small = publisher();
  const knell::rabbitmq_publisher large = publisher();
  {
    broker.control({"set_vm_memory_high_watermark", "0"});
    const knell::detail::scope_exit undo([&] { broker.control({"set_vm_memory_high_watermark", "0.4"}); });
    wait_until("the alarm is on", [&] { return !succeeds(small); });
    CHECK_THROWS_WITH(small(knell::effect{}), mentions("within the timeout, as the broker is low on memory"));
    // More than the sockets' buffers hold, so that it is the send which waits.
    CHECK_THROWS_WITH(large(knell::effect{.payload = std::string(std::size_t{15} << 20U, 'x')}),
                      mentions("within the timeout"));
  }
  wait_until("the alarm is off", [&] { return succeeds(large); });
}

TEST_CASE_METHOD(on_rabbitmq,
                 "a send to a frozen broker just after two missed heartbeats ends at the timeout") {
  relay network(broker.port());
  const amqp::settings how = amqp::settings_from(amqp_url(network.port()), {.heartbeat = 1s});
  amqp::channel through(how, "frozen");
  network.holds_replies = true;
  wait_until("two heartbeats are overdue", [overdue = std::chrono::steady_clock::now() + 2100ms] {
    return std::chrono::steady_clock::now() > overdue;
  });
  auto sent = std::async(std::launch::async,
                         [&] { through.send({topic, "cancel", ""}, knell::detail::time_limit(300ms)); });
  const bool has_ended = sent.wait_for(patience) == std::future_status::ready;
  network.holds_replies = false;
  CHECK(has_ended);
  // From 0.14 on, rabbitmq-c finds out by itself.
  CHECK_THROWS_WITH(sent.get(), mentions("timeout") || mentions("heartbeat"));
}

#if !KNELL_SANITIZED
TEST_CASE_METHOD(on_rabbitmq,
                 "a forked child publishes on a connection of its own and leaves its parent's open") {
  const relay network(broker.port());
  url = amqp_url(network.port());
  std::optional announce = publisher();
  const bool child_publishes = GENERATE(false, true);
  forked child([&] {
    if (child_publishes) (*announce)(knell::effect{});
    announce.reset();
    return "done";
  });
  CHECK(child.answer() == "done");
  CHECK(succeeds(*announce));
  CHECK(network.connections == (child_publishes ? 2 : 1));
}
#endif

TEST_CASE_METHOD(on_rabbitmq, "many messages are unconfirmed at once and each call gets its own answer") {
  admin().unbind(topic, topic, "cancel");
  admin()->declare_exchange(topic + "by-header", "headers");
  output_of(outsider({url, "bind", topic, topic + "by-header", "effect", "wanted"}));
  relay network(broker.port());
  const knell::rabbitmq_publisher announce(amqp_url(network.port()), {topic + "by-header", ""}, options);

  network.holds_replies = true;
  std::vector<std::future<void>> calls;
  for (const int i : up_to(30)) {
    calls.push_back(std::async(std::launch::async, [announce, i] {
      announce(
          knell::effect{.idempotency_key = std::to_string(i), .name = i % 3 == 0 ? "unwanted" : "wanted"});
    }));
  }
  wait_until("the broker has them all", [&] { return admin().count(topic) == 20; });
  CHECK(
      std::ranges::none_of(calls, [](auto& call) { return call.wait_for(0s) == std::future_status::ready; }));
  network.holds_replies = false;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    if (i % 3 == 0) CHECK_THROWS_WITH(calls[i].get(), mentions("no queue is bound"));
    if (i % 3 != 0) CHECK_NOTHROW(calls[i].get());
  }
  CHECK(network.connections == 1);
}

TEST_CASE_METHOD(on_rabbitmq, "a lost connection fails every call that awaits a confirm") {
  relay network(broker.port());
  url = amqp_url(network.port());
  const knell::rabbitmq_publisher announce = publisher();
  network.holds_replies = true;
  std::vector<std::future<bool>> calls(8);
  for (std::future<bool>& each : calls) each = std::async(std::launch::async, succeeds, announce);
  wait_until("the broker has them all", [&] { return admin().count(topic) == calls.size(); });
  network.next_cut = relay::cut::at_reply;
  network.holds_replies = false;
  for (std::future<bool>& each : calls) CHECK_FALSE(each.get());
  wait_until("it has connected again", [&] { return succeeds(announce); });
}

TEST_CASE_METHOD(on_rabbitmq, "a refused login names its cause and not the password") {
  const std::string at = url.substr(7);
  url = "amqp://guest:hunter2@" + at;
  CHECK_THROWS_WITH(publisher(), mentions("cannot log in: ACCESS_REFUSED") && !mentions("hunter2"));
  url = "amqp://" + at + "/elsewhere";
  CHECK_THROWS_WITH(publisher(), mentions("elsewhere not found"));
}

TEST_CASE_METHOD(on_rabbitmq, "amqps verifies the broker's certificate and name") {
  const std::string port = std::to_string(broker.tls_port());
  const knell::tls_files right{broker.file("ca.pem"), broker.file("client.pem"), broker.file("client.key")};
  url = "amqps://localhost:" + port;
  options.tls = right;
  {
    knell::ledger orders(store, topic, {.worker = worker()});
    orders.on(knell::state::expired, "announce", publisher());
    const knell::rabbitmq_driver driver(url, orders, options);
    REQUIRE(orders.open("A", 100ms, std::string(knell::max_payload_size, 'x')) == won);
    wait_until("it is announced", [&] { return admin().count(topic) == 1; });
  }

  options.tls.ca_file = broker.file("client.pem");
  CHECK_THROWS_WITH(publisher(), mentions("from no trusted authority"));
  options.tls.ca_file.clear();
  CHECK_THROWS_WITH(publisher(), mentions("authorit"));
  options.tls = {right.ca_file};
  CHECK_THROWS_AS(publisher(), knell::rabbitmq_error);
  options.tls = right;
  url = "amqps://127.0.0.1:" + port;
  CHECK_THROWS_WITH(publisher(), mentions("none of its DNS names"));

  std::ofstream(files.file("junk.pem")) << "junk";
  output_of({"openssl", "pkey", "-in", right.key_file, "-aes128", "-passout", "pass:secret", "-out",
             files.file("locked.key")});
  for (const knell::tls_files& wrong :
       {knell::tls_files{files.file("absent.pem")}, knell::tls_files{files.file("junk.pem")},
        knell::tls_files{right.ca_file, right.certificate_file, files.file("locked.key")}}) {
    options.tls = wrong;
    CHECK_THROWS_WITH(publisher(), mentions("PEM file") && mentions(files.folder()));
  }
}

TEST_CASE_METHOD(on_rabbitmq, "a connection that breaks in mid-send raises no SIGPIPE") {
  const bool secure = GENERATE(false, true);
  relay network(secure ? broker.tls_port() : broker.port());
  url = (secure ? "amqps://localhost:" : "amqp://127.0.0.1:") + std::to_string(network.port());
  if (secure) options.tls = {broker.file("ca.pem"), broker.file("client.pem"), broker.file("client.key")};
  const knell::rabbitmq_publisher announce = publisher();
  network.next_cut = relay::cut::at_request;
  CHECK_THROWS_AS(announce(knell::effect{.payload = std::string(std::size_t{15} << 20U, 'x')}),
                  knell::rabbitmq_error);
}
