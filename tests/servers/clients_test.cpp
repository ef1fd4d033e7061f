// The programs in examples/clients, against the real libraries. KNELL_CLIENTS names another folder of them.
#include <cstdlib>
#include <filesystem>
#include <future>
#include <string>

#include <knell/store/sqlite.hpp>

#include "support/child.hpp"
#include "support/on_mysql.hpp"
#include "support/on_postgres.hpp"
#include "support/scratch.hpp"
#include "support/sql.hpp"

using namespace support;

namespace {

struct client_program {
  std::string name;
  strings connection;

  [[nodiscard]] finished attempt(const strings& request) const {
    const char* const folder =
        std::getenv("KNELL_CLIENTS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
    strings words{std::filesystem::path(folder != nullptr ? folder : KNELL_CLIENT_PROGRAMS) / name};
    for (const strings& more : {connection, request}) words.insert(words.end(), more.begin(), more.end());
    return run_to_end(words);
  }

  std::string operator()(const strings& request) const { return attempt(request).output; }

  void check(knell::store& store, const auto& sql) const {
    knell::ledger orders{store, "orders"};
    strings refunded;
    orders.on_refused("refund", [&](const knell::effect& refused) { refunded.push_back(refused.event_id); });
    orders.poll();
    CHECK(attempt({"place", "A", "1800"}).exit_code == 1);
    CHECK_FALSE(orders.find("A"));

    sql("CREATE TABLE orders (id varchar(40) PRIMARY KEY, state varchar(40))");
    CHECK((*this)({"place", "A", "1800"}) == "won\n");
    CHECK((*this)({"place", "A", "1800"}) == "duplicate\n");
    CHECK((*this)({"pay", "A", "first"}) == "won\n");
    CHECK((*this)({"place", "B's", "0"}) == "won\n");
    CHECK((*this)({"pay", "B's", "second"}) == "late\n");
    CHECK(sql("SELECT id, state FROM orders ORDER BY id") == "A|paid B's|unpaid");
    CHECK(must(orders.find("A")).event_id == "first");
    orders.poll();
    CHECK(refunded == strings{"second"});
  }
};

client_program on_the_port(const std::string& name, const chosen_server& server) {
  return {name, {"127.0.0.1", std::to_string(server.port()), "shop", "secret"}};
}

}  // namespace

TEST_CASE_METHOD(on_postgres, "libpqxx commits a row with its deadline and keeps a refusal",
                 "[postgres_clients][pqxx]") {
  client_program{"libpqxx", {url}}.check(new_store(), admin);
}

TEST_CASE_METHOD(on_postgres, "pqxx::perform retries a serialization failure of knell's",
                 "[postgres_clients][pqxx]") {
  const client_program program{"libpqxx", {url}};
  admin("CREATE TABLE orders (id text PRIMARY KEY, state text)");
  REQUIRE(program({"place", "A", "1800"}) == "won\n");
  const pg_connection rival(direct_url);
  rival("BEGIN; UPDATE knell_rows SET version = version + 1");
  auto answer = std::async(std::launch::async, [&] { return program({"pay", "A", "evt"}); });
  wait_for_a_lock_wait();
  rival("COMMIT");
  CHECK(answer.get() == "won\n");
}

TEST_CASE_METHOD(on_postgres, "SOCI commits a row with its deadline and keeps a refusal",
                 "[postgres_clients]") {
  client_program{"soci", {url}}.check(new_store(), admin);
}

TEST_CASE_METHOD(on_mysql, "Connector/C++ commits a row with its deadline and keeps a refusal",
                 "[mysql_clients]") {
  on_the_port("connector_cpp", server).check(new_store(), admin);
}

TEST_CASE_METHOD(on_mysql, "Boost.MySQL commits a row with its deadline and keeps a refusal",
                 "[.boost_mysql]") {
  on_the_port("boost_mysql", server).check(new_store(), admin);
}

TEST_CASE("SQLiteCpp commits a row with its deadline and keeps a refusal", "[service]") {
  const scratch home;
  knell::sqlite_store store{home.file()};
  client_program{"sqlitecpp", {home.file()}}.check(store, sql_connection(home.file()));
}
