// An order's row and its deadline in one transaction of MySQL Connector/C++'s.
//
// Each transaction asks knell first, and then writes the shop's row. A payment that is refused returns early,
// which rolls back; the ledger then stores the refusal itself, so that a worker refunds it.
#include <chrono>
#include <exception>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <cppconn/connection.h>
#include <cppconn/driver.h>
#include <cppconn/prepared_statement.h>
#include <cppconn/resultset.h>

#include <knell/ledger.hpp>
#include <knell/store/mysql.hpp>
#include <knell/store/sql.hpp>

namespace {

knell::sql_rows run(sql::Connection& db, const std::string& text,
                    const std::vector<std::string>& parameters) {
  const std::unique_ptr<sql::PreparedStatement> statement(db.prepareStatement(text));
  for (unsigned i = 0; i < parameters.size(); ++i) statement->setString(i + 1, parameters[i]);
  const std::unique_ptr<sql::ResultSet> found(statement->execute() ? statement->getResultSet() : nullptr);
  knell::sql_rows rows;
  while (found && found->next()) {
    rows.emplace_back();
    for (unsigned i = 1; i <= found->getMetaData()->getColumnCount(); ++i)
      rows.back().push_back(found->getString(i));
  }
  return rows;
}

// Connector/C++ has nothing that rolls back at the end of a scope.
struct transaction {
  explicit transaction(sql::Connection& on) : db(on) { db.setAutoCommit(false); }
  transaction(const transaction&) = delete;
  transaction& operator=(const transaction&) = delete;
  ~transaction() {
    try {
      db.rollback();
    } catch (const sql::SQLException& error) {
      std::cerr << error.what() << '\n';
    }
  }

  sql::Connection& db;
  knell::sql_store borrowed{knell::sql_dialect::mysql, [this](const auto& text, const auto& parameters) {
                              return run(db, text, parameters);
                            }};
};

knell::verdict place(sql::Connection& db, const knell::ledger& orders, const std::string& id,
                     std::chrono::seconds timeout) {
  transaction tx{db};
  const knell::verdict verdict = orders.in(tx.borrowed).open(id, timeout);
  if (verdict != knell::verdict::won) return verdict;
  run(db, "INSERT INTO orders VALUES (?, 'unpaid')", {id});
  db.commit();
  return verdict;
}

knell::verdict pay(sql::Connection& db, const knell::ledger& orders, const std::string& id,
                   const std::string& payment) {
  transaction tx{db};
  const knell::verdict verdict = orders.in(tx.borrowed).settle(id, payment);
  if (verdict != knell::verdict::won) return verdict;
  run(db, "UPDATE orders SET state = 'paid' WHERE id = ?", {id});
  db.commit();
  return verdict;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() != 8)
    throw std::invalid_argument("usage: connector_cpp HOST PORT USER PASSWORD place|pay ID SECONDS|PAYMENT");
  knell::mysql_store store{"mysql://" + words[3] + ':' + words[4] + '@' + words[1] + ':' + words[2] +
                           "/shop"};
  const knell::ledger orders{store, "orders"};
  const std::unique_ptr<sql::Connection> connection(
      get_driver_instance()->connect("tcp://" + words[1] + ':' + words[2], words[3], words[4]));
  sql::Connection& db = *connection;
  db.setSchema("shop");
  const std::string& id = words[6];
  std::cout << (words[5] == "place" ? place(db, orders, id, std::chrono::seconds(std::stoi(words.back())))
                                    : pay(db, orders, id, words.back()))
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
