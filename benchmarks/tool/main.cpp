// tool_speed [ORDERS]: measures `knell import` and `knell copy` beside open_many(), on the same stores. It
// then kills a copy halfway, runs it again, and fails unless the result is that of the undisturbed copy.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <fstream>
#include <functional>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <unistd.h>

#include <knell/detail/base/text.hpp>
#include <knell/ledger.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/sqlite.hpp>

#include "support/child.hpp"
#include "support/pg_sql.hpp"
#include "support/postgres_server.hpp"
#include "support/scratch.hpp"

namespace {

using namespace std::chrono_literals;

// The orders come in no order of key or of due time.
std::string key_of(std::size_t order) { return "order-" + std::to_string(order * 7'919 % 10'000'019); }
std::string payload_of(std::size_t order) { return "sku=" + std::to_string(order % 5'000) + " quantity=1"; }
std::chrono::seconds due_of(std::size_t order) {
  return std::chrono::seconds(4'000'000'000 + (order * 613 % 1'800));
}

class comparison {
 public:
  explicit comparison(std::size_t orders) : orders_(orders) {
    std::ofstream file(csv_);
    file << "key,due,payload\n";
    for (std::size_t order = 0; order < orders; ++order)
      file << key_of(order) << ',' << due_of(order).count() << ',' << payload_of(order) << '\n';
  }

  void run() {
    std::cout << "| | rows a second | of open_many | peak memory, MB |\n|---|--:|--:|--:|\n" << std::fixed;
    knell::sqlite_store file{folder_.file("peer.db")};
    measure_peer("open_many, SQLite", file);
    measure("import, SQLite",
            {KNELL_TOOL, "import", csv_, "--topic=orders", "--unix-times", "--yes", "--store", source_});

    knell::postgres_store server{postgres_.url()};
    measure_peer("open_many, PostgreSQL", server);
    empty_server();
    measure("import, PostgreSQL", {KNELL_TOOL, "import", csv_, "--topic=orders", "--unix-times", "--yes",
                                   "--store", postgres_.url()});

    const support::strings copy{KNELL_TOOL, "copy", "--yes", "--store", source_, "--to", postgres_.url()};
    empty_server();
    measure("copy, SQLite to PostgreSQL", copy);
    const std::string whole = digest();

    empty_server();
    finish({KNELL_TOOL, "copy", "--undo", "--force", "--yes", "--store", source_});
    {
      support::child doomed(copy, STDERR_FILENO);
      while (doomed.running() && rows() < orders_ / 2) std::this_thread::sleep_for(100ms);
    }
    const std::size_t at_the_kill = rows();
    measure("the same, resumed", copy);
    if (digest() != whole) throw std::runtime_error("the resumed copy differs from the undisturbed one");
    std::cout << "\nThe copy was killed with " << at_the_kill << " of " << orders_
              << " rows written. Run again, it is identical.\n";
  }

 private:
  static void finish(const support::strings& command) {
    support::child tool(command, STDERR_FILENO);
    while (tool.running()) std::this_thread::sleep_for(10ms);
    if (tool.exit_code() != 0) throw std::runtime_error("a run of the tool failed");
  }

  [[nodiscard]] double rate_of(const std::function<void()>& work) const {
    const auto start = std::chrono::steady_clock::now();
    work();
    return static_cast<double>(orders_) /
           std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void measure_peer(const std::string& name, knell::store& records) {
    knell::ledger ledger{records, "orders"};
    peer_ = rate_of([&] {
      for (std::size_t order = 0; order < orders_;) {
        std::vector<knell::opening> batch;
        for (const std::size_t end = std::min(order + 10'000, orders_); order < end; ++order)
          batch.push_back({key_of(order), knell::time_point(due_of(order)), payload_of(order)});
        ledger.open_many(batch);
      }
    });
    std::cout << "| " << name << " | " << std::setprecision(0) << peer_ << " | | |\n" << std::flush;
  }

  void measure(const std::string& name, support::strings command) const {
    const std::string usage = folder_.file("usage");
    command.insert(command.begin(), {"time", "--format=%M", "--output", usage});
    const double rate = rate_of([&] { finish(command); });
    double kibibytes = 0;
    std::ifstream(usage) >> kibibytes;
    std::cout << "| " << name << " | " << std::setprecision(0) << rate << " | " << std::setprecision(2)
              << rate / peer_ << " | " << std::setprecision(0) << kibibytes * 1.024e-3 << " |\n"
              << std::flush;
  }

  void empty_server() const {
    sql_("TRUNCATE knell_rows, knell_topics");
    sql_("CHECKPOINT");
  }

  [[nodiscard]] std::size_t rows() const { return std::stoul(sql_("SELECT count(*) FROM knell_records")); }

  // It covers every column but the version, which each store assigns.
  [[nodiscard]] std::string digest() const {
    return sql_(R"(
        SELECT count(*), md5(string_agg(
            md5((kind, topic, key, state, due, wake_at, lease, parked, wants, body, payload)::text), ''
            ORDER BY key))
        FROM knell_records)");
  }

  std::size_t orders_;
  support::scratch folder_;
  std::string csv_ = folder_.file("orders.csv");
  std::string source_ = folder_.file("orders.db");
  support::postgres_server postgres_{support::postgres_server::syncs::yes};
  support::pg_connection sql_{postgres_.url()};
  double peer_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::size_t orders =
      argc > 1 ? knell::detail::to_number<std::size_t>(argv[1]).value_or(0) : 1'000'000;
  if (argc > 2 || orders < 1 || orders > 10'000'000)
    throw std::invalid_argument("usage: benchmarks/run tool [ORDERS, from 1 to 10000000]");
  comparison(orders).run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
