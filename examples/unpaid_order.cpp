// An order that is not paid within 30 minutes. The shop's own row and the deadline are written in one
// transaction. The clock is a manual one and the database is in memory, so that it all takes a moment and
// leaves nothing behind.
#include <chrono>
#include <concepts>
#include <exception>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>

#include <sqlite3.h>

#include <knell/ledger.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/testing.hpp>

using namespace std::chrono_literals;

namespace {

class database {
 public:
  explicit database(const char* file) {
    sqlite3* opened = nullptr;
    sqlite3_open(file, &opened);
    handle_.reset(opened);
  }

  [[nodiscard]] sqlite3* handle() const { return handle_.get(); }

  // Binds `order` to ?1. Returns the first column of the first row, if there is one.
  int run(const char* sql, const std::string& order = {}) const {  // NOLINT(modernize-use-nodiscard)
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(handle(), sql, -1, &prepared, nullptr) != SQLITE_OK) fail();
    const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared, sqlite3_finalize);
    if (!order.empty()) sqlite3_bind_text(prepared, 1, order.c_str(), -1, nullptr);
    const int code = sqlite3_step(prepared);
    if (code != SQLITE_ROW && code != SQLITE_DONE) fail();
    return code == SQLITE_ROW ? sqlite3_column_int(prepared, 0) : 0;
  }

 private:
  [[noreturn]] void fail() const { throw std::runtime_error(sqlite3_errmsg(handle())); }

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_{nullptr, sqlite3_close};
};

// What `work` writes, to the shop's tables and to the ledger, all lands if it returns true. Otherwise none
// does.
void in_a_transaction(const database& db, const knell::ledger& orders,
                      const std::predicate<knell::ledger&> auto& work) {
  knell::sqlite_store borrowed{db.handle()};
  knell::ledger joined = orders.in(borrowed);
  db.run("BEGIN IMMEDIATE");
  try {
    db.run(work(joined) ? "COMMIT" : "ROLLBACK");
  } catch (...) {
    sqlite3_exec(db.handle(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

}  // namespace

int main() try {
  const database db(":memory:");
  db.run("CREATE TABLE orders (id TEXT PRIMARY KEY, stock_held, funds_held, coupon_held)");

  const knell::testing::manual_clock clock;
  const auto log = [&clock, start = clock.now()](const std::string& event) {
    std::cout << (clock.now() - start) / 1min << " min  " << event << '\n';
  };
  knell::sqlite_store store{db.handle()};
  knell::ledger orders{store, "orders", {.clock = clock}};

  // An effect may run more than once. complete() lets only one run commit; a call to another service passes
  // on `idempotency_key` instead.
  const auto release = [&](const std::string& what, const char* sql) {
    orders.on(knell::state::expired, "release " + what, [&, what, sql](const knell::effect& unpaid) {
      in_a_transaction(db, orders, [&](knell::ledger& joined) {
        db.run(sql, unpaid.key);
        return joined.complete(unpaid);
      });
      log("released the " + what + " of " + unpaid.key);
    });
  };
  release("stock", "UPDATE orders SET stock_held = stock_held - 1 WHERE id = ?1");
  release("funds", "UPDATE orders SET funds_held = funds_held - 1 WHERE id = ?1");
  release("coupon", "UPDATE orders SET coupon_held = coupon_held - 1 WHERE id = ?1");
  orders.remind(5min, "remind",
                [&](const knell::effect& due) { log("to " + due.payload + ": 5 minutes left to pay"); });
  orders.on(knell::state::expired, "notify", [&](const knell::effect& unpaid) {
    log("to " + unpaid.payload + ": " + unpaid.key + " is closed");
  });
  orders.on(knell::state::settled, "ship", [&](const knell::effect& paid) { log("shipped " + paid.key); });
  int refunds = 0;
  orders.on_refused("refund", [&](const knell::effect& refused) {
    ++refunds;
    log("refunded " + refused.event_id + ", with the idempotency key " + refused.idempotency_key);
  });

  in_a_transaction(db, orders, [&](knell::ledger& joined) {
    db.run("INSERT INTO orders (id, stock_held, funds_held, coupon_held) VALUES (?1, 1, 1, 1)", "order-1");
    return joined.open("order-1", 30min, "customer-7") == knell::verdict::won;
  });
  log("placed order-1; stock, funds and a coupon are held");
  knell::testing::run_for(clock, 31min, orders);

  log("payment-1 arrives: " + to_string(orders.settle("order-1", "payment-1")));
  log("its webhook comes again: " + to_string(orders.settle("order-1", "payment-1")));
  knell::testing::run_for(clock, 1h, orders);

  return db.run("SELECT stock_held + funds_held + coupon_held FROM orders") == 0 && refunds == 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
