// Both sides in one database, with fsync and synchronous commits on.
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <libpq-fe.h>

#include <knell/store/postgres.hpp>

#include "stores/workloads.hpp"
#include "support/postgres_server.hpp"

namespace stores {
namespace {

class on_postgres final : public by_hand {
 public:
  explicit on_postgres(const std::string& url) : db_(PQconnectdb(url.c_str()), PQfinish) {
    run("CREATE TABLE orders (key text PRIMARY KEY, state text, due timestamptz, payload text);"
        "CREATE INDEX unpaid ON orders (due) WHERE state = 'unpaid'");
    prepare("fill", R"(
        INSERT INTO orders
        SELECT 'order-' || 1000000000 + $1::bigint + i, 'unpaid', to_timestamp(($3::bigint + i) / 1e6), $4
        FROM generate_series(0, $2::bigint - 1) i)");
    prepare("create",
            "INSERT INTO orders VALUES ($1, 'unpaid', now() + '30 min', $2) ON CONFLICT DO NOTHING");
    prepare("pay", "UPDATE orders SET state = 'paid' WHERE key = $1 AND state = 'unpaid' AND due > now()");
    prepare("first",
            "SELECT key FROM orders WHERE state = 'unpaid' AND due <= now() ORDER BY due LIMIT 1 FOR UPDATE "
            "SKIP LOCKED");
    prepare("close", "UPDATE orders SET state = 'closed' WHERE key = $1");
  }

  void fill(std::size_t first, std::size_t count, knell::time_point due) override {
    call("fill", {std::to_string(first).c_str(), std::to_string(count).c_str(),
                  std::to_string(microseconds_of(due)).c_str(), payload_.c_str()});
  }

  void after_filling() override {
    run("VACUUM ANALYZE");
    run("CHECKPOINT");
  }

  bool create(const std::string& key) override {
    return changed(call("create", {key.c_str(), payload_.c_str()}));
  }
  bool pay(const std::string& key) override { return changed(call("pay", {key.c_str()})); }

  bool close_one() override {
    run("BEGIN");
    const result first = call("first", {});
    const bool closed =
        PQntuples(first.get()) == 1 && changed(call("close", {PQgetvalue(first.get(), 0, 0)}));
    run("COMMIT");
    return closed;
  }

 private:
  using result = std::unique_ptr<PGresult, void (*)(PGresult*)>;

  static bool changed(const result& done) { return std::string_view(PQcmdTuples(done.get())) == "1"; }

  result checked(PGresult* answer) {
    result owned(answer, PQclear);
    if (PQresultStatus(answer) == PGRES_FATAL_ERROR) throw std::runtime_error(PQerrorMessage(db_.get()));
    return owned;
  }

  void run(const char* sql) { checked(PQexec(db_.get(), sql)); }
  void prepare(const char* name, const char* sql) { checked(PQprepare(db_.get(), name, sql, 0, nullptr)); }

  result call(const char* name, const std::vector<const char*>& values) {
    return checked(
        PQexecPrepared(db_.get(), name, static_cast<int>(values.size()), values.data(), nullptr, nullptr, 0));
  }

  std::unique_ptr<PGconn, void (*)(PGconn*)> db_;
  std::string payload_{payload};
};

}  // namespace
}  // namespace stores

void suite::add_postgres(const scale& size) {
  add("store/PostgreSQL", repeat::once, [&size] {
    const support::postgres_server server(support::postgres_server::syncs::yes);
    knell::postgres_store store{server.url()};
    stores::on_postgres peer(server.url());
    return stores::compare(store, peer, size.pending);
  });
}
