// An order's row and its deadline in one transaction of Boost.MySQL's, from a coroutine. knell's calls block,
// so async_call makes them on a pool, while the coroutine leaves its connection alone. Define
// KNELL_BOOST_ASIO.
//
// Each transaction asks knell first, and then writes the shop's row. A payment that is refused returns early,
// which rolls back; the ledger then stores the refusal itself, so that a worker refunds it.
#include <chrono>
#include <cstdint>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include <boost/asio.hpp>
#include <boost/mysql.hpp>

#include <knell/asio.hpp>
#include <knell/ledger.hpp>
#include <knell/store/mysql.hpp>
#include <knell/store/sql.hpp>

namespace {

namespace asio = boost::asio;
namespace mysql = boost::mysql;

knell::sql_store join(mysql::any_connection& db) {
  return {knell::sql_dialect::mysql,
          [&db](const std::string& sql, const std::vector<std::string>& parameters) {
            const std::vector<mysql::field_view> values(parameters.begin(), parameters.end());
            const mysql::statement prepared = db.prepare_statement(sql);
            mysql::results found;
            db.execute(prepared.bind(values.begin(), values.end()), found);
            db.close_statement(prepared);
            knell::sql_rows rows;
            for (const mysql::row_view row : found.rows()) {
              rows.emplace_back();
              for (const mysql::field_view cell : row) rows.back().emplace_back(cell.as_string());
            }
            return rows;
          }};
}

// The connection is closed when this returns, which rolls back what is not committed.
asio::awaitable<knell::verdict> serve(mysql::connect_params where, asio::any_io_executor blocking,
                                      const knell::ledger& orders, bool places, std::string id,
                                      std::string last_word) {
  mysql::any_connection db{co_await asio::this_coro::executor};
  mysql::results ignored;
  co_await db.async_connect(where);
  co_await db.async_execute("START TRANSACTION", ignored);
  knell::sql_store borrowed = join(db);
  const auto ask = [&] {
    return places ? orders.in(borrowed).open(id, std::chrono::seconds(std::stoi(last_word)))
                  : orders.in(borrowed).settle(id, last_word);
  };
  const knell::verdict verdict = co_await knell::async_call(blocking, ask, asio::use_awaitable);
  if (verdict != knell::verdict::won) co_return verdict;
  const mysql::statement change = co_await db.async_prepare_statement(
      places ? "INSERT INTO orders VALUES (?, 'unpaid')" : "UPDATE orders SET state = 'paid' WHERE id = ?");
  co_await db.async_execute(change.bind(mysql::field_view(id)), ignored);
  co_await db.async_execute("COMMIT", ignored);
  co_return verdict;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() != 8)
    throw std::invalid_argument("usage: boost_mysql HOST PORT USER PASSWORD place|pay ID SECONDS|PAYMENT");
  knell::mysql_store store{"mysql://" + words[3] + ':' + words[4] + '@' + words[1] + ':' + words[2] +
                           "/shop"};
  const knell::ledger orders{store, "orders"};
  const mysql::connect_params where{
      mysql::host_and_port{words[1], static_cast<std::uint16_t>(std::stoi(words[2]))}, words[3], words[4],
      "shop"};
  asio::io_context io;
  asio::thread_pool blocking{2};
  auto verdict = asio::co_spawn(
      io, serve(where, blocking.get_executor(), orders, words[5] == "place", words[6], words[7]),
      asio::use_future);
  io.run();
  std::cout << verdict.get() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
