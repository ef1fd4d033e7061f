// An order's row and its deadline in one transaction of SQLiteCpp's.
//
// Each transaction asks knell first, and then writes the shop's row. A payment that is refused returns early,
// which rolls back; the ledger then stores the refusal itself, so that a worker refunds it.
#include <chrono>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include <SQLiteCpp/SQLiteCpp.h>

#include <knell/ledger.hpp>
#include <knell/store/sqlite.hpp>

namespace {

void run(SQLite::Database& db, const char* sql, const std::string& id) {
  SQLite::Statement statement{db, sql};
  statement.bind(1, id);
  statement.exec();
}

knell::verdict place(SQLite::Database& db, const knell::ledger& orders, const std::string& id,
                     std::chrono::seconds timeout) {
  SQLite::Transaction tx{db, SQLite::TransactionBehavior::IMMEDIATE};
  knell::sqlite_store borrowed{db.getHandle()};
  const knell::verdict verdict = orders.in(borrowed).open(id, timeout);
  if (verdict != knell::verdict::won) return verdict;
  run(db, "INSERT INTO orders VALUES (?, 'unpaid')", id);
  tx.commit();
  return verdict;
}

knell::verdict pay(SQLite::Database& db, const knell::ledger& orders, const std::string& id,
                   const std::string& payment) {
  SQLite::Transaction tx{db, SQLite::TransactionBehavior::IMMEDIATE};
  knell::sqlite_store borrowed{db.getHandle()};
  const knell::verdict verdict = orders.in(borrowed).settle(id, payment);
  if (verdict != knell::verdict::won) return verdict;
  run(db, "UPDATE orders SET state = 'paid' WHERE id = ?", id);
  tx.commit();
  return verdict;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() != 5) throw std::invalid_argument("usage: sqlitecpp FILE place|pay ID SECONDS|PAYMENT");
  knell::sqlite_store store{words[1]};
  const knell::ledger orders{store, "orders"};
  SQLite::Database db{words[1], SQLite::OPEN_READWRITE, 30'000};
  const std::string& id = words[3];
  std::cout << (words[2] == "place" ? place(db, orders, id, std::chrono::seconds(std::stoi(words.back())))
                                    : pay(db, orders, id, words.back()))
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
