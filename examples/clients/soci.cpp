// An order's row and its deadline in one transaction of SOCI's. Its MySQL and SQLite backends have a `conn_`
// too.
//
// Each transaction asks knell first, and then writes the shop's row. A payment that is refused returns early,
// which rolls back; the ledger then stores the refusal itself, so that a worker refunds it.
#include <chrono>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include <soci/postgresql/soci-postgresql.h>
#include <soci/soci.h>

#include <knell/ledger.hpp>
#include <knell/store/postgres.hpp>

namespace {

knell::postgres_store join(soci::session& db) {
  return knell::postgres_store(static_cast<soci::postgresql_session_backend&>(*db.get_backend()).conn_);
}

knell::verdict place(soci::session& db, const knell::ledger& orders, const std::string& id,
                     std::chrono::seconds timeout) {
  soci::transaction tx{db};
  knell::postgres_store borrowed = join(db);
  const knell::verdict verdict = orders.in(borrowed).open(id, timeout);
  if (verdict != knell::verdict::won) return verdict;
  db << "INSERT INTO orders VALUES (:id, 'unpaid')", soci::use(id);
  tx.commit();
  return verdict;
}

knell::verdict pay(soci::session& db, const knell::ledger& orders, const std::string& id,
                   const std::string& payment) {
  soci::transaction tx{db};
  knell::postgres_store borrowed = join(db);
  const knell::verdict verdict = orders.in(borrowed).settle(id, payment);
  if (verdict != knell::verdict::won) return verdict;
  db << "UPDATE orders SET state = 'paid' WHERE id = :id", soci::use(id);
  tx.commit();
  return verdict;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() != 5) throw std::invalid_argument("usage: soci URL place|pay ID SECONDS|PAYMENT");
  knell::postgres_store store{words[1]};
  const knell::ledger orders{store, "orders"};
  soci::session db{soci::postgresql, words[1]};
  const std::string& id = words[3];
  std::cout << (words[2] == "place" ? place(db, orders, id, std::chrono::seconds(std::stoi(words.back())))
                                    : pay(db, orders, id, words.back()))
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
