// The shop's own `orders` and `stock`, in the same database as the ledger. An order's row, the stock that
// it holds and its deadline are one commit, and the stock comes back exactly once.
//
// Threads: thread-safe, since each call has its own transaction.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <knell/ledger.hpp>

#include "transaction.hpp"

namespace shop {

struct new_order {
  std::string id;
  knell::duration timeout;
  std::string details;
  std::string item;  // empty if it holds no stock
  std::int64_t quantity;
};

// On MySQL, a name is binary so that its case counts.
inline std::array<std::string, 2> tables_sql(bool for_mysql) {
  const std::string name = for_mysql ? "VARBINARY(128)" : "TEXT";
  return {"CREATE TABLE IF NOT EXISTS stock (item " + name + " PRIMARY KEY, available BIGINT NOT NULL)",
          "CREATE TABLE IF NOT EXISTS orders (id " + name + " PRIMARY KEY, item " + name +
              " NOT NULL, quantity BIGINT NOT NULL, state TEXT NOT NULL)"};
}

class tables {
 public:
  // Creating fails if another instance is doing the same, or for a user who may not. Either is fine if the
  // tables are there afterwards.
  tables(connector connect, bool is_mysql, const knell::ledger& ledger)
      : pool_(std::move(connect)), ledger_(ledger) {
    try {
      transaction tx(pool_);
      for (const std::string& each : tables_sql(is_mysql)) tx.run(each);
      tx.commit();
    } catch (const knell::store_error&) {  // NOLINT(bugprone-empty-catch): the next statement tells
    }
    transaction(pool_).run(
        "SELECT quantity FROM orders JOIN stock USING (item) WHERE id = state AND available < 0 AND false");
  }

  // Empty if there is not enough stock, and then nothing is stored. knell comes first, and locks the order's
  // id.
  [[nodiscard]] std::optional<knell::verdict> place(const new_order& order) const {
    transaction tx(pool_);
    knell::ledger joined = ledger_.in(tx.borrowed());
    const knell::verdict verdict = joined.open(order.id, order.timeout, order.details);
    const std::string quantity = std::to_string(order.quantity);
    const auto is_same =
        tx.run("SELECT CASE WHEN item = ? AND quantity = ? THEN 1 ELSE 0 END FROM orders WHERE id = ?",
               {order.item, quantity, order.id});
    // The shop's row outlasts the ledger's retention, so an id is never used twice.
    if (is_same && (*is_same == 0 || verdict == knell::verdict::won)) return knell::verdict::conflict;
    if (verdict != knell::verdict::won)
      return is_same || order.item.empty() ? verdict : knell::verdict::conflict;

    if (!order.item.empty()) {
      tx.run("UPDATE stock SET available = available - ? WHERE item = ?", {quantity, order.item});
      if (available(tx, order.item).value_or(-1) < 0) return std::nullopt;
    }
    tx.run("INSERT INTO orders VALUES (?, ?, ?, 'pending')", {order.id, order.item, quantity});
    tx.commit();
    return verdict;
  }

  // The effect of every outcome. Adding to the stock is not harmless to repeat, so complete() guards it.
  void close(const knell::effect& outcome) const {
    transaction tx(pool_);
    if (!ledger_.in(tx.borrowed()).complete(outcome)) return;

    tx.run("UPDATE orders SET state = ? WHERE id = ?", {to_string(outcome.state), outcome.key});
    if (outcome.state != knell::state::settled) {
      tx.run(R"(UPDATE stock SET available = available + (SELECT quantity FROM orders WHERE id = ?)
                WHERE item = (SELECT item FROM orders WHERE id = ?))",
             {outcome.key, outcome.key});
    }
    tx.commit();
  }

  // It does nothing to an item that exists, so that a repeated request cannot undo a sale.
  [[nodiscard]] bool add_item(const std::string& item, std::int64_t count) const {
    transaction tx(pool_);
    if (available(tx, item)) return false;
    tx.run("INSERT INTO stock VALUES (?, ?)", {item, std::to_string(count)});
    tx.commit();
    return true;
  }

  [[nodiscard]] std::optional<std::int64_t> available(const std::string& item) const {
    transaction tx(pool_);
    return available(tx, item);
  }

 private:
  static std::optional<std::int64_t> available(transaction& tx, const std::string& item) {
    return tx.run("SELECT available FROM stock WHERE item = ?", {item});
  }

  mutable connections pool_;
  const knell::ledger& ledger_;
};

}  // namespace shop
