// queues PEER.mjs [ORDERS [NAME]]: closes overdue orders with knell and with job queues, on the same servers.
//
// A contender is a program that takes STEP URL ORDERS WAIT_MS, and prints the seconds that the step took.
// Closing lasts from the worker's start until the last result is stored. The contenders take turns, each on
// an empty store.
#include <algorithm>
#include <cstddef>
#include <exception>
#include <iomanip>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include <knell/detail/base/text.hpp>

#include "support/child.hpp"
#include "support/mysql_server.hpp"
#include "support/pg_sql.hpp"
#include "support/postgres_server.hpp"
#include "support/redis_server.hpp"
#include "support/scratch.hpp"

namespace {

struct contender {
  std::string store;
  std::string name;
  support::strings command;
  bool takes_requests = false;
  std::map<std::string, std::vector<double>> figures{};
};

class venue {
 public:
  explicit venue(std::size_t orders) : orders_(orders) {}

  void measure(contender& who) {
    const std::size_t few = std::min<std::size_t>(orders_, 5000);
    fill(who, orders_);
    const std::string start = sql_("SELECT pg_current_wal_lsn()");
    who.figures["empty"].push_back(rate(who, "close", orders_));
    const double logged = std::stod(sql_("SELECT pg_current_wal_lsn() - '" + start + "'"));
    if (who.store == "PostgreSQL") who.figures["log"].push_back(logged / static_cast<double>(orders_));
    fill(who, few);
    who.figures["slow"].push_back(rate(who, "close", few, "50"));
    if (!who.takes_requests) return;
    empty_store(who);
    for (const char* const request : {"open", "settle"})
      who.figures[request].push_back(rate(who, request, few));
  }

 private:
  void empty_store(const contender& who) {
    if (who.store == "SQLite") {
      url_ = folder_.file(std::to_string(++files_) + ".db");
    } else if (who.store == "MariaDB") {
      mariadb_.wipe();
      url_ = mariadb_.url();
    } else if (who.store == "Redis") {
      redis_({"FLUSHALL"});
      url_ = redis_.url();
    } else {
      sql_(
          "SET client_min_messages = error; DROP SCHEMA IF EXISTS pgboss, graphile_worker, public CASCADE; "
          "CREATE SCHEMA public");
      url_ = postgres_.url();
    }
  }

  // After a checkpoint, the first change to each page logs all of it, and that counts too.
  void fill(const contender& who, std::size_t orders) {
    empty_store(who);
    rate(who, "fill", orders);
    if (who.store != "PostgreSQL") return;
    sql_("VACUUM ANALYZE");
    sql_("CHECKPOINT");
  }

  double rate(const contender& who, const std::string& step, std::size_t orders,
              const std::string& wait = "0") {
    support::strings command = who.command;
    command.insert(command.end(), {step, url_, std::to_string(orders), wait});
    return static_cast<double>(orders) / std::stod(support::output_of(command));
  }

  std::size_t orders_;
  support::scratch folder_;
  support::redis_server redis_;
  support::postgres_server postgres_{support::postgres_server::syncs::yes};
  support::mysql_server mariadb_{support::mysql_server::syncs::yes};
  support::pg_connection sql_{postgres_.url()};
  std::string url_;
  int files_ = 0;
};

std::vector<contender> contenders(const std::string& peer) {
  std::vector<contender> all;
  const std::map<std::string, support::strings> queues{
      {"PostgreSQL", {"pg-boss", "Graphile Worker"}}, {"Redis", {"BullMQ"}}, {"MariaDB", {}}, {"SQLite", {}}};
  for (const auto& [store, names] : queues) {
    all.push_back({store, "knell", {KNELL_CONTENDER}, true});
    for (const std::string& name : names) all.push_back({store, name, {"node", peer, name}});
  }
  return all;
}

void print(std::vector<contender>& all) {
  std::cout << "| store | | empty handler | 50 ms handler | WAL bytes an order | open | settle |\n"
            << "|---|---|--:|--:|--:|--:|--:|\n"
            << std::fixed << std::setprecision(0);
  for (contender& each : all) {
    std::cout << "| " << each.store << " | " << each.name << " |";
    for (const char* const figure : {"empty", "slow", "log", "open", "settle"}) {
      std::vector<double>& values = each.figures[figure];
      std::ranges::sort(values);
      if (!values.empty()) std::cout << ' ' << values[values.size() / 2];
      std::cout << " |";
    }
    std::cout << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::size_t orders = argc > 2 ? knell::detail::to_number<std::size_t>(argv[2]).value_or(0) : 100'000;
  if (argc < 2 || argc > 4 || orders < 1 || orders > 200'000)
    throw std::invalid_argument(
        "usage: benchmarks/run closing [ORDERS, from 1 to 200000 [a store's or a contender's name]]");
  std::vector<contender> all = contenders(argv[1]);
  if (argc > 3)
    std::erase_if(all, [&](const contender& each) { return each.store != argv[3] && each.name != argv[3]; });
  if (all.empty()) throw std::invalid_argument("no store and no contender has that name");

  venue servers(orders);
  for (int turn = 0; turn < 3; ++turn) {
    for (contender& each : all) {
      std::cerr << "measuring " << each.name << " on " << each.store << '\n';
      servers.measure(each);
    }
  }
  print(all);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
