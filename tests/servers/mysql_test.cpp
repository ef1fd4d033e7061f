// A mysql_store's schema, its errors, its settings and its stored formats.
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <latch>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <knell/detail/stores/mysql/schema.hpp>
#include <knell/ledger.hpp>
#include <knell/store/mysql.hpp>
#include <knell/thread_driver.hpp>

#include "support/certificates.hpp"
#include "support/exactly_once.hpp"
#include "support/format_debts.hpp"
#include "support/format_leftovers.hpp"
#include "support/format_scenario.hpp"
#include "support/on_mysql.hpp"
#include "support/random.hpp"
#include "support/relay.hpp"

using namespace std::chrono_literals;
using namespace std::string_literals;
using enum knell::verdict;
using knell::state;
using knell::store_fault;
using namespace support;

namespace {

// The SQL block of a page of the manual that starts so.
std::string from_the_manual(const std::string& name, const std::string& start) {
  const std::string page = text_of(KNELL_DOCS "/" + name);
  const std::size_t at = page.find("```sql\n" + start);
  REQUIRE(at != std::string::npos);
  return page.substr(at + 7, page.find(";\n```", at) - at - 7);
}

}  // namespace

TEST_CASE_METHOD(on_mysql, "no session's zone changes a verdict or what plain SQL reads", "[mysql]") {
  const my_connection users(url);
  users("SET time_zone = '" + GENERATE(as<std::string>(), "-11:00", "+13:00") + "'");
  knell::mysql_store borrowed{users.get()};
  CHECK(std::chrono::abs(borrowed.now() - std::chrono::system_clock::now()) < 1min);
  knell::ledger orders = bare().in(borrowed);
  open(orders, "A", 30min + 1us);
  CHECK(users(from_the_manual("formats.md", "SELECT CAST")) == "A|2023-11-14 22:43:20.000001");
}

TEST_CASE_METHOD(on_mysql, "keys that differ only in case or a trailing space or invalid UTF-8 stay apart",
                 "[mysql]") {
  const my_connection users(url);
  users("SET NAMES " + GENERATE(as<std::string>(), "latin1", "utf8mb4", "gbk") +
        "; SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'");
  knell::mysql_store borrowed{users.get()};
  knell::ledger& orders = bare();
  const strings keys{"a",        "A",     "a ",    "a  ",   "a\0"s,
                     "\xC3\xA4", "a\xFF", "a\xFE", "\xBF'", std::string(1024, '\xFF')};
  for (const std::string& key : keys) REQUIRE(orders.in(borrowed).open(key, 1h, key) == won);
  for (const std::string& key : keys) CHECK(must(orders.find(key)).payload == key);
  CHECK(orders.in(borrowed).list(state::pending).items.size() == keys.size());
  for (const char* topic : {"Orders", "orders "}) CHECK_FALSE(bare({}, topic).find("a"));
}

TEST_CASE_METHOD(on_mysql, "instances that start together on an empty MySQL database all start", "[mysql]") {
  constexpr int count = 5;
  std::latch ready(count);
  std::vector<std::future<std::shared_ptr<knell::store>>> starters;
  for ([[maybe_unused]] const int i : up_to(count))
    starters.push_back(std::async(std::launch::async, [&] { return ready.arrive_and_wait(), connect(); }));
  std::vector<knell::verdict> answers;
  answers.reserve(count);
  for (auto& each : starters) answers.push_back(knell::ledger(*each.get(), "orders").open("A", 1h));
  CHECK(answers == std::vector{won, duplicate, duplicate, duplicate, duplicate});
}

TEST_CASE_METHOD(on_mysql, "a user without DDL rights runs on the printed schema and one with SELECT looks",
                 "[mysql]") {
  admin(
      "DROP USER IF EXISTS clerk@localhost; CREATE USER clerk@localhost; GRANT SELECT ON shop.* TO "
      "clerk@localhost");
  connect = [&] { return std::make_shared<knell::mysql_store>(mysql_url(server.port(), "clerk")); };
  CHECK_THROWS_WITH(connect(), mentions("denied") && mentions("schema_sql()"));
  for (int times = 0; times < 2; ++times) admin(knell::mysql_store::schema_sql());
  knell::mysql_store admins{admin.get()};
  REQUIRE(knell::ledger(admins, "orders", {.clock = clock}).open("A", t0) == won);
  check_only_peeks(knell::ledger(new_store(), "orders"));

  std::string grant = from_the_manual("mysql.md", "GRANT");
  admin(grant.replace(grant.find(" TO "), std::string::npos, " TO clerk@localhost"));
  knell::ledger& orders = full({.worker = {.retention = 1h}});
  run(2h, orders);
  CHECK(log == strings{"release A"});
  CHECK_FALSE(orders.find("A"));
}

TEST_CASE_METHOD(on_mysql, "every statement refuses a newer MySQL format", "[mysql]") {
  knell::ledger& orders = full();
  for (const char* key : {"A", "B"}) open(orders, key, 0s);
  const std::string before = admin("SELECT version FROM knell_records");
  raw_topic raw(stores[0]);
  const std::vector<knell::detail::row> rows = raw.due(t0, 2);
  const std::array both{&rows.at(0), &rows.at(1)};
  const auto is_refused = [](const auto& call) {
    const knell::store_error error = error_of(call);
    return error.fault() == store_fault::newer_format && !error.may_have_written();
  };
  stores[0].before_write = [&] { admin("ALTER TABLE knell_records RENAME COLUMN format_3 TO format_4"); };
  CHECK(is_refused([&] { return orders.settle("A", "payment"); }));
  CHECK(is_refused([&] { return orders.open("C", 1h); }));
  CHECK(is_refused([&] { return orders.poll(); }));
  CHECK(is_refused([&] { return orders.stats(); }));
  CHECK(is_refused([&] { return stores[0].write(raw.ref, both, knell::detail::if_locked::skip); }));
  CHECK(is_refused([&] { return stores[0].erase(raw.ref, both, knell::detail::if_locked::skip); }));
  CHECK(admin("SELECT version FROM knell_records") == before);
  CHECK_THROWS_WITH(connect(), mentions("format version is 4") && mentions("upgrade knell"));
  knell::mysql_store borrowed{admin.get()};
  CHECK(is_refused([&] { return orders.in(borrowed).find("A"); }));

  admin("ALTER TABLE knell_records DROP COLUMN format_4");
  CHECK(error_of(connect).fault() == store_fault::corrupt);
  admin("DROP TABLE knell_records");
  CHECK_THROWS_WITH(orders.find("A"), mentions("doesn't exist"));
}

TEST_CASE_METHOD(on_mysql, "a MySQL row damaged by SQL is set aside and the rest proceed", "[mysql]") {
  knell::ledger& orders = full();
  static_cast<void>(orders.open_many(numbered_orders(5, 1min)));
  admin(
      "UPDATE knell_records SET body = IF(`key` = '1', '', body), state = IF(`key` = '2', '', state), "
      "payload = IF(`key` = '3', 'x', payload), due = IF(`key` = '4', -9223372036854775807, due)");
  run(1h, orders);
  CHECK(log == strings{"release 0"});
  CHECK(orders.parked().items.size() == 4);
  CHECK(orders.drop("1", ""));
}

TEST_CASE_METHOD(on_mysql, "a table that is not InnoDB is refused by name", "[mysql]") {
  admin("CREATE TABLE knell_records (format_1 BOOLEAN) ENGINE = MyISAM");
  CHECK_THROWS_WITH(connect(), mentions("MyISAM") && mentions("InnoDB"));
  knell::mysql_store borrowed{admin.get()};
  CHECK_THROWS_WITH(knell::ledger(borrowed, "orders").open("A", 1h), mentions("InnoDB"));
}

TEST_CASE_METHOD(on_mysql, "a key column that ignores case is named and no order is taken for another",
                 "[mysql]") {
  knell::ledger& orders = bare();
  open(orders, "A");
  admin("ALTER TABLE knell_records MODIFY `key` VARCHAR(1024) CHARACTER SET latin1 NOT NULL");
  CHECK_THROWS_WITH(orders.open("a", 1h), mentions("VARBINARY"));
  CHECK_THROWS_WITH(orders.settle("a", "payment"), mentions("VARBINARY"));
  CHECK(state_of(orders, "A") == state::pending);
}

TEST_CASE("a server that is too old for SKIP LOCKED is known by its version", "[mysql]") {
  using knell::detail::mysql::check_version;
  for (const char* old : {"5.7.44-log", "8.0.0-dmr", "10.5.23-MariaDB-0+deb11u1", "5.5.68-MariaDB", ""})
    CHECK_THROWS_WITH(check_version(old), mentions("lacks SKIP LOCKED"));
  for (const char* recent :
       {"8.0.1", "8.4.0-1.el9", "9.6.0", "10.6.0-MariaDB", "10.11.6-MariaDB-log", "12.0.2-MariaDB"})
    CHECK_NOTHROW(check_version(recent));
}

TEST_CASE_METHOD(on_mysql, "a read-only MySQL server is named and left for a new connection", "[mysql]") {
  knell::ledger& orders = bare();
  open(orders, "A");
  admin("SET GLOBAL read_only = ON");
  const long before = status("Connections");
  const knell::store_error single = error_of([&] { return orders.cancel("A"); });
  const knell::store_error many = error_of([&] { return orders.open_many(numbered_orders(2, 1h)); });
  CHECK(must(orders.peek("A")).state == state::pending);
  admin("SET GLOBAL read_only = OFF");
  for (const knell::store_error& error : {single, many}) {
    CHECK(error.fault() == store_fault::read_only);
    CHECK_FALSE(error.may_have_written());
    CHECK_THAT(error.what(), mentions("read-only") || mentions("read_only"));
  }
  CHECK(status("Connections") == before + 2);
  CHECK(orders.cancel("A") == won);
}

TEST_CASE_METHOD(on_mysql, "a malformed MySQL URL is refused by name and no error shows the password",
                 "[mysql]") {
  admin(
      "DROP USER IF EXISTS 'sh:op'@localhost; CREATE USER 'sh:op'@localhost IDENTIFIED BY 'p@ss/w%rd'; "
      "GRANT ALL ON shop.* TO 'sh:op'@localhost");
  const std::string port = std::to_string(server.port());
  CHECK_NOTHROW(knell::mysql_store("mysql://sh%3Aop:p@ss/w%25rd@localhost:" + port + "/shop"));
  CHECK_THROWS_WITH(knell::mysql_store(mysql_url(server.port(), "shop:hunter")),
                    mentions("Access denied") && !mentions("hunter"));
  const std::string at = "@127.0.0.1:" + port;
  for (const auto& [malformed, cause] : std::vector<std::pair<std::string, std::string>>{
           {"postgresql://shop:hunter" + at + "/shop", "another scheme"},
           {"mysql://shop:hunter" + at, "no database"},
           {"mysql://:hunter" + at + "/shop", "no user"},
           {"mysql://shop:hunter%00" + at + "/shop", "NUL"},
           {"mysql://shop:hunter" + at + "/shop?ssl-mode=REQUIRED", "has a query"},
           {"mysql://shop:hunter/shop", "port"}}) {
    const auto make = [&text = malformed] { return knell::mysql_store(text); };
    CHECK_THROWS_AS(make(), std::invalid_argument);
    CHECK_THROWS_WITH(make(), mentions(cause) && !mentions("hunter"));
  }
  CHECK_THROWS_WITH(knell::mysql_store(url, {.tls = {"ca.pem"}}), mentions("not mysqls://"));
}

TEST_CASE_METHOD(on_mysql, "a batch larger than the packet is split and a record larger is refused unwritten",
                 "[mysql]") {
  admin("SET GLOBAL max_allowed_packet = 131072");
  const auto restore = on_destruction([&] { admin("SET GLOBAL max_allowed_packet = DEFAULT"); });
  knell::ledger& orders = full();
  std::vector<knell::opening> many;
  for (const int i : up_to(300))
    many.push_back({std::to_string(i) + std::string(1000, 'k'), 0s, std::string(i < 9 ? 100'000 : 0, 'p')});
  many.push_back({"large", 0s, std::string(131'072, 'p')});
  CHECK_THROWS_WITH(orders.open_many(many), mentions("max_allowed_packet of 131072"));
  CHECK(admin("SELECT count(*) FROM knell_records WHERE kind = 'ledger'") == "0");
  many.pop_back();
  CHECK(orders.open_many(many) == std::vector(300, won));
  CHECK(orders.open_many(many) == std::vector(300, late));
  CHECK(orders.poll() == 300);
}

TEST_CASE_METHOD(on_mysql, "a batch is in doubt only if it was cut at its commit", "[mysql]") {
  relay network(server.port());
  const auto store = server.open(network.port(), {});
  knell::ledger orders{*store, "orders"};
  const auto [words, when, is_stored] =
      GENERATE(table<const char*, relay::cut, bool>({{"INSERT", relay::cut::at_reply, false},
                                                     {"COMMIT AND", relay::cut::at_request, false},
                                                     {"COMMIT AND", relay::cut::at_reply, true}}));
  network.cut_at(words, when);
  const knell::store_error error = error_of([&] { return orders.open_many(numbered_orders(3, 1h)); });
  CHECK(error.may_have_written() == (words != "INSERT"s));
  CHECK(orders.open_many(numbered_orders(3, 1h)) == std::vector(3, is_stored ? duplicate : won));
}

TEST_CASE_METHOD(on_mysql, "a worker that stalls inside its commit holds its locks only until the timeout",
                 "[mysql]") {
  relay network(server.port());
  const auto store = server.open(network.port(), {.timeout = 1s});
  knell::ledger stalled{*store, "orders", {.clock = clock}};
  knell::ledger& other = bare();
  open(other, "A");
  network.cut_at("COMMIT AND", relay::cut::for_good);
  auto batch = std::async(std::launch::async, [&] { return stalled.open_many(numbered_orders(2, 1h)); });
  wait_until("it has stalled", [&] { return network.silent.load(); });
  CHECK(other.open("0", 1h) == won);
  CHECK_THROWS_AS(batch.get(), knell::store_error);
}

// KNELL_SECONDS makes it longer.
TEST_CASE_METHOD(on_mysql, "no deadlock reaches sixteen threads of requests beside a worker", "[deadlocks]") {
  const char* const chosen = std::getenv("KNELL_SECONDS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  const auto end =
      std::chrono::steady_clock::now() + std::chrono::seconds(chosen != nullptr ? std::stoi(chosen) : 4);
  std::atomic<int> failures{0};
  const auto count_failure = [&](const std::exception_ptr& error) {
    // With such short deadlines, some pass while they are being extended.
    if (knell::detail::message_of(error).find("before extend_pending()") == std::string::npos) ++failures;
  };
  const auto store = connect();
  knell::ledger orders{
      *store,
      "orders",
      {.worker = {.max_idle = 10ms, .retention = 1s, .on_error = count_failure, .concurrency = 4}}};
  for (const state outcome : {state::settled, state::cancelled, state::expired})
    orders.on(outcome, "note", [](const knell::effect&) {});
  orders.on_refused("note", [](const knell::effect&) {});
  const knell::thread_driver driver{orders};

  // All work on the latest few keys, and half of them in transactions of their own at REPEATABLE READ.
  std::atomic<std::size_t> latest{100};
  const auto make_requests = [&](std::uint64_t seed, bool joins) {
    seeded_dice luck(seed);
    const my_connection sql(url);
    knell::mysql_store borrowed{sql.get()};
    knell::ledger joined = orders.in(borrowed);
    knell::ledger& to = joins ? joined : orders;
    std::size_t requests = 0;
    for (; std::chrono::steady_clock::now() < end; ++requests) {
      const auto recent = [&] { return std::to_string(latest - luck.below(12)); };
      const std::chrono::milliseconds timeout(luck.below(60));
      if (joins) sql("BEGIN");
      switch (luck.below(joins ? 6 : 8)) {
        case 0: static_cast<void>(to.open(std::to_string(++latest), timeout)); break;
        case 1: static_cast<void>(to.open(recent(), timeout)); break;
        case 2: static_cast<void>(to.settle(recent(), std::to_string(luck.below(3)))); break;
        case 3: static_cast<void>(to.amend(recent(), std::to_string(requests))); break;
        case 4: static_cast<void>(to.reschedule(recent(), to.now() + timeout)); break;
        case 5: static_cast<void>(to.cancel(recent())); break;
        case 6:
          to.open_many(std::array<knell::opening, 3>{
              {{recent(), timeout}, {recent(), timeout}, {std::to_string(++latest), timeout}}});
          break;
        default: to.extend_pending(to.now() + timeout);
      }
      if (joins) sql("COMMIT");
    }
    return requests;
  };
  dice random(0);
  std::vector<std::future<std::size_t>> clients;
  for (const int i : up_to(16))
    clients.push_back(std::async(std::launch::async, make_requests, random.bits(), i % 2 == 0));
  std::size_t requests = 0;
  for (auto& each : clients) requests += each.get();
  std::cout << requests << " requests met " << status("Innodb_row_lock_waits") << " waits for a lock\n";
  CHECK(status("Innodb_row_lock_waits") > 0);
  CHECK(failures == 0);
}

TEST_CASE("what a MySQL server is started with: TLS and its version and a replica and its room",
          "[mysql_flags]") {
  mysql_server server;
  const auto connect = [&](const knell::mysql_options& options = {}) {
    return std::make_shared<knell::mysql_store>(server.url(), options);
  };
  site at(connect);

  {
    INFO("mysqls:// verifies the certificate and the name, and never falls back");
    const certificates ours("IP:127.0.0.1");
    const knell::tls_files right{ours.file("server.pem"), ours.file("client.pem"), ours.file("client.key")};
    const std::string secure = "mysqls" + server.url().substr(5);
    CHECK_THROWS_AS(knell::mysql_store(secure, {.tls = right}), knell::store_error);
    const auto earlier = connect();
    server.restart_with({"--ssl-cert=" + ours.file("server.pem").string(),
                         "--ssl-key=" + ours.file("server.key").string(),
                         "--ssl-ca=" + ours.file("client.pem").string()});
    my_connection{server.url("root")}("ALTER USER shop@localhost REQUIRE X509");
    knell::mysql_store store{secure, {.tls = right}};
    CHECK(knell::ledger(store, "orders").open("A", 1h, std::string(knell::max_payload_size, 'x')) == won);
    const auto certified =
        knell::detail::mysql::connect(knell::detail::mysql::settings_from(secure, {.tls = right}));
    CHECK(knell::mysql_store{certified.get()}.borrowed()->open_aside());
    for (const knell::tls_files& wrong :
         {knell::tls_files{ours.file("client.pem"), right.certificate_file, right.key_file},
          knell::tls_files{{}, right.certificate_file, right.key_file}, knell::tls_files{right.ca_file}})
      CHECK_THROWS_AS(knell::mysql_store(secure, {.tls = wrong}), knell::store_error);
    CHECK_THROWS_AS(
        knell::mysql_store("mysqls://shop:secret@localhost:" + std::to_string(server.port()) + "/shop",
                           {.tls = right}),
        knell::store_error);
    my_connection{server.url("root")}("ALTER USER shop@localhost REQUIRE SSL");
    {
      INFO("mysql:// uses TLS when it is offered, and so does a store aside");
      CHECK_NOTHROW(connect());
      CHECK(knell::ledger(*earlier, "orders").peek("A"));
      const auto users = knell::detail::mysql::connect(knell::detail::mysql::settings_from(server.url(), {}));
      CHECK(knell::mysql_store{users.get()}.borrowed()->open_aside());
    }
    my_connection{server.url("root")}("ALTER USER shop@localhost REQUIRE NONE");

    const std::string unnamed = "mysqls://shop:secret@localhost:" + std::to_string(server.port()) + "/shop";
    CHECK_NOTHROW(knell::mysql_store(unnamed, {.tls = {right.ca_file}, .check_tls_name = false}));
    CHECK_THROWS_AS(knell::mysql_store(unnamed, {.tls = {ours.file("client.pem")}, .check_tls_name = false}),
                    knell::store_error);
    CHECK_THROWS_WITH(knell::mysql_store(unnamed, {.check_tls_name = false}), mentions("tls.ca_file"));
    server.shut_down();  // a read-only InnoDB cannot recover from a crash
    server.restart_with({"--innodb-read-only"});
    CHECK_THROWS_AS(knell::mysql_store(unnamed, {.tls = {right.ca_file}, .check_tls_name = false}),
                    knell::store_error);
    CHECK(error_of([&] { return knell::ledger(*connect(), "orders").cancel("A"); }).fault() ==
          store_fault::read_only);
  }
  if (mysql_server::is_mariadb()) {  // MySQL cannot be told to give another version
    server.restart_with({"--version=10.5.9-MariaDB"});
    CHECK_THROWS_WITH(connect(), mentions("10.5.9") && mentions("lacks SKIP LOCKED"));
  }
  {
    INFO("a won that is lost: nothing rests on a commit that waits for a replica");
    const std::string semi_sync =
        mysql_server::is_mariadb() ? "rpl_semi_sync_master_" : "rpl_semi_sync_source_";
    server.restart_with(
        {"--log-bin=binlog", "--server-id=1",
         mysql_server::is_mariadb() ? "--binlog-format=MIXED" : "--plugin-load=semisync_source.so",
         "--" + semi_sync + "wait_point=AFTER_SYNC", "--" + semi_sync + "timeout=3600000"});
    const my_connection admin(server.url("root"));
    knell::ledger& patient = at.full();
    open(patient, "B");
    const auto store = connect({.timeout = 1s});
    knell::ledger orders{*store, "orders", {.clock = at.clock}};
    admin("SET GLOBAL sync_binlog = 0");
    CHECK_THROWS_WITH(connect(), mentions("sync_binlog is not 1"));
    admin("SET GLOBAL sync_binlog = 1; SET GLOBAL " + semi_sync + "enabled = ON");
    const char* const payment = "\xF0\x9F\x92\xB3";  // a character that information_schema cannot hold
    CHECK(error_of([&] { return orders.settle("B", payment); }).may_have_written());
    CHECK(state_of(patient, "B") == state::pending);
    CHECK(patient.poll() == 0);
    for (const int i : up_to(20))
      CHECK_THROWS_WITH(orders.open(std::to_string(i), 1h),
                        mentions("an earlier commit has not ended") && mentions("semi-sync"));
    admin("SET GLOBAL " + semi_sync + "enabled = OFF");
    wait_until("the commit ends",
               [&] { return !knell::detail::attempt([&] { static_cast<void>(orders.open("C", 1h)); }); });
    CHECK(orders.settle("B", payment) == duplicate);
  }
  {
    INFO("a tablespace that is full");
    server.shut_down();
    server.restart_with(
        {"--innodb-file-per-table=0", "--innodb-data-file-path=ibdata1:12M:autoextend:max:16M"});
    server.wipe();
    knell::ledger& orders = at.full();
    const knell::store_error error = error_of([&] {
      for (const int i : up_to(1000))
        static_cast<void>(orders.open(std::to_string(i), 1h, std::string(knell::max_payload_size, 'x')));
    });
    CHECK(error.fault() == store_fault::full);
    CHECK_FALSE(error.may_have_written());
    CHECK(orders.find("0"));
  }
}

namespace {

void dump(const my_connection& admin, const std::string& name) {
  REQUIRE_FALSE(std::filesystem::exists(name));
  admin("SET SESSION group_concat_max_len = 1000000");
  std::ofstream(name) << knell::mysql_store::schema_sql() << "INSERT INTO knell_records VALUES\n"
                      << admin(R"(
      SELECT GROUP_CONCAT(CONCAT('(', CONCAT_WS(', ', QUOTE(kind), QUOTE(topic), CONCAT('x''', HEX(`key`), ''''), QUOTE(state),
        due, lane, wake_at, version, lease, parked, QUOTE(wants), 'NULL', payload_size, CONCAT('x''', HEX(body), ''''),
        CONCAT('x''', HEX(payload), '''')), ')') SEPARATOR ',\n') FROM knell_records)")
                      << ";\n";
}

}  // namespace

TEST_CASE_METHOD(on_mysql, "write a MySQL fixture", "[.]") {
  const std::string name = "format-" + std::to_string(knell::detail::format) + ".mysql.sql";
  std::cout << name << ' ' << format_scenario::write(*this) << '\n';
  dump(admin, name);
}

TEST_CASE_METHOD(on_mysql, "write the MySQL leftovers", "[.]") {
  const std::string name = "leftovers-" + std::to_string(knell::detail::format) + ".mysql.sql";
  format_leftovers::write(*this);
  dump(admin, name);
  format_leftovers::write_outcome(*this, name);
}

TEST_CASE_METHOD(on_mysql, "what format 2 or 3 left unfinished in MySQL ends with the same effects",
                 "[mysql]") {
  const std::string name = GENERATE("leftovers-2.mysql.sql", "leftovers-3.mysql.sql");
  admin(text_of(std::filesystem::path(KNELL_FIXTURES) / name));
  format_leftovers::check(*this, name);
}

TEST_CASE_METHOD(on_mysql, "the records of every released MySQL format open whole and carry on", "[mysql]") {
  const auto [name, parked_key] = GENERATE(
      table<std::string, std::string>({{"format-1.mysql.sql", "f06f6224eaf488512639bb565417722bddda7405"},
                                       {"format-2.mysql.sql", "53ee18ee56629cc14d60086e5417722bddda7405"},
                                       {"format-3.mysql.sql", "0244c8f8e1faf1ff94d7c4f45417722bddda7405"}}));
  admin(text_of(std::filesystem::path(KNELL_FIXTURES) / name));
  format_scenario::check_histories(*this, name);
  format_scenario::check(*this, parked_key);
}

TEST_CASE_METHOD(on_mysql, "write the MySQL debts", "[.]") {
  const std::string name = "debts-" + std::to_string(knell::detail::format) + ".mysql.sql";
  format_debts::write(*this, name);
  dump(admin, name);
}

TEST_CASE_METHOD(on_mysql, "what format 2 or 3 owed in MySQL is paid under the same keys", "[mysql]") {
  const std::string name = GENERATE("debts-2.mysql.sql", "debts-3.mysql.sql");
  admin(text_of(std::filesystem::path(KNELL_FIXTURES) / name));
  format_debts::check(*this, name);
}
