// The shop's own `orders` and `stock`, in the same SQLite file as the ledger. An order's row, the stock that
// it holds and its deadline are one commit, and the stock comes back exactly once.
//
// Threads: thread-safe, since each call has its own connection.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <knell/ledger.hpp>
#include <knell/store/sqlite.hpp>

#include "database.hpp"

namespace shop {

struct new_order {
  std::string id;
  knell::duration timeout;
  std::string details;
  std::string item;  // empty if it holds no stock
  std::int64_t quantity;
};

class tables {
 public:
  tables(std::string file, const knell::ledger& ledger) : file_(std::move(file)), ledger_(ledger) {
    database db(file_);
    db.run("CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, available INTEGER NOT NULL)");
    db.run(R"(CREATE TABLE IF NOT EXISTS orders (
                id TEXT PRIMARY KEY, item TEXT NOT NULL, quantity INTEGER NOT NULL, state TEXT NOT NULL))");
  }

  // Empty if there is not enough stock, and then nothing is stored.
  [[nodiscard]] std::optional<knell::verdict> place(const new_order& order) const {
    database db(file_);
    knell::sqlite_store borrowed{db.handle()};
    knell::ledger joined = ledger_.in(borrowed);
    db.run("BEGIN IMMEDIATE");

    const auto is_same = db.run("SELECT item = ?2 AND quantity = ?3 FROM orders WHERE id = ?1", order.id,
                                order.item, order.quantity);
    // The shop's row outlasts the ledger's retention, so an id is never used twice.
    if (is_same && (*is_same == 0 || !joined.peek(order.id))) return knell::verdict::conflict;
    const knell::verdict verdict = joined.open(order.id, order.timeout, order.details);
    if (verdict != knell::verdict::won)
      return is_same || order.item.empty() ? verdict : knell::verdict::conflict;

    if (!order.item.empty()) {
      if (!db.run("SELECT 1 FROM stock WHERE item = ?1 AND available >= ?2", order.item, order.quantity))
        return std::nullopt;
      db.run("UPDATE stock SET available = available - ?2 WHERE item = ?1", order.item, order.quantity);
    }
    db.run("INSERT INTO orders VALUES (?1, ?2, ?3, 'pending')", order.id, order.item, order.quantity);
    db.run("COMMIT");
    return verdict;
  }

  // The effect of every outcome. Adding to the stock is not harmless to repeat, so complete() guards it.
  void close(const knell::effect& outcome) const {
    database db(file_);
    knell::sqlite_store borrowed{db.handle()};
    db.run("BEGIN IMMEDIATE");
    if (!ledger_.in(borrowed).complete(outcome)) return;

    db.run("UPDATE orders SET state = ?2 WHERE id = ?1", outcome.key, to_string(outcome.state));
    if (outcome.state != knell::state::settled) {
      db.run(
          "UPDATE stock SET available = available + quantity FROM orders WHERE id = ?1 AND stock.item = "
          "orders.item",
          outcome.key);
    }
    db.run("COMMIT");
  }

  // It does nothing to an item that exists, so that a repeated request cannot undo a sale.
  [[nodiscard]] bool add_item(const std::string& item, std::int64_t available) const {
    database db(file_);
    db.run("INSERT OR IGNORE INTO stock VALUES (?1, ?2)", item, available);
    return sqlite3_changes(db.handle()) > 0;
  }

  [[nodiscard]] std::optional<std::int64_t> available(const std::string& item) const {
    return database(file_).run("SELECT available FROM stock WHERE item = ?1", item);
  }

 private:
  std::string file_;
  const knell::ledger& ledger_;
};

}  // namespace shop
