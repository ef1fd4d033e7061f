// An order's row and its deadline in one transaction of libpqxx's.
//
// Each transaction asks knell first, and then writes the shop's row. A payment that is refused returns early,
// which rolls back; the ledger then stores the refusal itself, so that a worker refunds it.
#include <chrono>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include <pqxx/pqxx>

#include <knell/ledger.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/sql.hpp>

namespace {

pqxx::result run(pqxx::transaction_base& tx, const std::string& sql,
                 const std::vector<std::string>& parameters) {
#if PQXX_VERSION_MAJOR * 100 + PQXX_VERSION_MINOR >= 710
  pqxx::params values;
  values.append_multi(parameters);
  return tx.exec(sql, values);
#else
  return tx.exec_params(sql, pqxx::prepare::make_dynamic_params(parameters));
#endif
}

knell::sql_store join(pqxx::transaction_base& tx) {
  return {knell::sql_dialect::postgres, [&tx](const auto& sql, const auto& parameters) {
            knell::sql_rows rows;
            for (const auto& row : run(tx, sql, parameters)) {
              rows.emplace_back();
              for (const auto& cell : row) rows.back().emplace_back(cell.c_str());
            }
            return rows;
          }};
}

knell::verdict place(pqxx::connection& db, const knell::ledger& orders, const std::string& id,
                     std::chrono::seconds timeout) {
  pqxx::work tx{db};
  knell::sql_store borrowed = join(tx);
  const knell::verdict verdict = orders.in(borrowed).open(id, timeout);
  if (verdict != knell::verdict::won) return verdict;
  run(tx, "INSERT INTO orders VALUES ($1, 'unpaid')", {id});
  tx.commit();
  return verdict;
}

// A serialization failure in knell's statements is libpqxx's own exception, so perform() tries again.
knell::verdict pay(pqxx::connection& db, const knell::ledger& orders, const std::string& id,
                   const std::string& payment) {
  return pqxx::perform([&] {
    pqxx::transaction<pqxx::serializable> tx{db};
    knell::sql_store borrowed = join(tx);
    const knell::verdict verdict = orders.in(borrowed).settle(id, payment);
    if (verdict != knell::verdict::won) return verdict;
    run(tx, "UPDATE orders SET state = 'paid' WHERE id = $1", {id});
    tx.commit();
    return verdict;
  });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() != 5) throw std::invalid_argument("usage: libpqxx URL place|pay ID SECONDS|PAYMENT");
  knell::postgres_store store{words[1]};
  const knell::ledger orders{store, "orders"};
  pqxx::connection db{words[1]};
  const std::string& id = words[3];
  std::cout << (words[2] == "place" ? place(db, orders, id, std::chrono::seconds(std::stoi(words.back())))
                                    : pay(db, orders, id, words.back()))
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
