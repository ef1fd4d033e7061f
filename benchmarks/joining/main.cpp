// joining [ORDERS]: opens and settles each order in transactions of its own, on a borrowed PGconn* and
// through libpqxx by turns. It then compares what an open costs the server in a transaction and outside one.
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <fstream>
#include <functional>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>

#include <pqxx/pqxx>

#include <knell/detail/base/text.hpp>
#include <knell/ledger.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/sql.hpp>

#include "support/pg_sql.hpp"
#include "support/postgres_server.hpp"

namespace {

using request = std::function<knell::verdict(knell::ledger&&)>;
using microseconds = std::chrono::duration<double, std::micro>;

class contest {
 public:
  microseconds borrowed(const request& ask) {
    return time_of([&] {
      raw_("BEGIN");
      const knell::verdict answer = ask(orders_.in(lent_));
      raw_("COMMIT");
      return answer;
    });
  }

  microseconds through_libpqxx(const request& ask) {
    return time_of([&] {
      pqxx::work tx{client_};
      knell::sql_store store{
          knell::sql_dialect::postgres, [&](const auto& sql, const auto& parameters) {
            knell::sql_rows rows;
            for (const auto& row : tx.exec_params(sql, pqxx::prepare::make_dynamic_params(parameters))) {
              auto& cells = rows.emplace_back();
              for (const auto& cell : row) cells.emplace_back(cell.c_str(), cell.size());
            }
            return rows;
          }};
      const knell::verdict answer = ask(orders_.in(store));
      tx.commit();
      return answer;
    });
  }

  void plainly(const std::string& key) { check(orders_.open(key, std::chrono::hours(1), "2 seats")); }
  void empty_transaction() {
    raw_("BEGIN");
    raw_("COMMIT");
  }

  // The processor time that `work` costs the server's sessions.
  microseconds cost_of(const std::function<void()>& work) {
    const std::string sessions =
        raw_("SELECT string_agg(pid::text, ' ') FROM pg_stat_activity WHERE backend_type = 'client backend'");
    const auto used = [&] {
      std::chrono::nanoseconds total{};
      std::istringstream all(sessions);
      for (std::string process; all >> process;) {
        std::int64_t own = 0;
        std::ifstream("/proc/" + process + "/schedstat") >> own;
        total += std::chrono::nanoseconds(own);
      }
      return total;
    };
    const auto before = used();
    work();
    return used() - before;
  }

 private:
  static void check(knell::verdict answer) {
    if (answer != knell::verdict::won) throw std::runtime_error("a request did not win");
  }

  static microseconds time_of(const std::function<knell::verdict()>& work) {
    const auto began = std::chrono::steady_clock::now();
    check(work());
    return std::chrono::steady_clock::now() - began;
  }

  support::postgres_server server_{support::postgres_server::syncs::yes};
  knell::postgres_store home_{server_.url()};
  knell::ledger orders_{home_, "orders"};
  support::pg_connection raw_{server_.url()};
  knell::postgres_store lent_{raw_.get()};
  pqxx::connection client_{server_.url()};
};

void print_server_costs(contest& both, std::size_t orders) {
  const auto cost = [&](const std::function<void(const std::string&)>& each) {
    const auto all = [&] {
      for (std::size_t i = 0; i < orders; ++i) each(std::to_string(i));
    };
    return both.cost_of(all).count() / static_cast<double>(orders);
  };
  const double plain = cost([&](const std::string& key) { both.plainly("plain " + key); });
  const double joined = cost([&](const std::string& key) {
    both.borrowed(
        [&](knell::ledger&& view) { return view.open("joined " + key, std::chrono::hours(1), "2 seats"); });
  });
  const double empty = cost([&](const std::string& /*key*/) { both.empty_transaction(); });
  std::cout << "\n| server's µs for a plain open | a joined open | its `BEGIN` and `COMMIT` alone | ratio |\n"
            << "|--:|--:|--:|--:|\n| " << std::setprecision(0) << plain << " | " << joined << " | " << empty
            << " | " << std::setprecision(2) << joined / plain << " |\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::size_t orders = argc > 1 ? knell::detail::to_number<std::size_t>(argv[1]).value_or(0) : 3000;
  if (argc > 2 || orders < 1) throw std::invalid_argument("usage: benchmarks/run joining [ORDERS]");
  contest both;
  std::cout << "| | borrowed `PGconn*`, µs | libpqxx, µs | ratio |\n|---|--:|--:|--:|\n" << std::fixed;
  for (const bool opens : {true, false}) {
    std::array<microseconds, 2> total{};
    for (std::size_t i = 0; i < 2 * orders; ++i) {
      const request ask = [&, key = std::to_string(i)](knell::ledger&& joined) {
        return opens ? joined.open(key, std::chrono::hours(1), "2 seats") : joined.settle(key, "payment");
      };
      total.at(i % 2) +=
          (i % 2 == 0 ? both.borrowed(ask) : both.through_libpqxx(ask)) / static_cast<double>(orders);
    }
    std::cout << "| " << (opens ? "open" : "settle") << " | " << std::setprecision(0) << total[0].count()
              << " | " << total[1].count() << " | " << std::setprecision(2) << total[1] / total[0] << " |\n";
  }
  print_server_costs(both, orders);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
