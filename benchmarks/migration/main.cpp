// migration_speed [RECORDS]: fills each durable store with records of format 1, and measures `knell migrate`
// beside that bulk load. It then measures how fast a worker converts the records.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>

#include <sys/resource.h>

#include <knell/detail/base/text.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/stores/redis/layout.hpp>
#include <knell/ledger.hpp>
#include <knell/store/mysql.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/redis.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/testing.hpp>

#include "support/mysql_server.hpp"
#include "support/postgres_server.hpp"
#include "support/redis_server.hpp"
#include "support/scratch.hpp"
#include "support/sql.hpp"

namespace {

using namespace std::chrono_literals;
using knell::detail::row;

constexpr knell::time_point opened{1'700'000'000s};

std::string fixture(const std::string& name) { return std::string(KNELL_FIXTURES) + '/' + name; }

std::string hex(std::string_view bytes) {
  std::string text;
  for (const char each : bytes) knell::detail::append_hex(text, static_cast<unsigned char>(each), 2);
  return text;
}

// A pending order with four effects and a reminder, as format 1 wrote it. Keys come in no particular order.
row order(std::size_t number) {
  using knell::detail::trigger;
  namespace old = knell::detail::format_1;
  const knell::time_point due = opened + 3h + std::chrono::microseconds(number);
  const old::old_outbox owed{{1, number},
                             {{trigger::settled, "ship"},
                              {trigger::cancelled, "release"},
                              {trigger::expired, "release"},
                              {trigger::refused, "refund"},
                              {trigger::reminder, "nudge", 5min}},
                             {},
                             {{{{trigger::reminder, 0, "nudge"}, due - 5min}}},
                             {}};
  const knell::detail::deadline_record blank;
  row made{.key = "order-" + std::to_string(number * 7'919 % 10'000'019),
           .in = knell::detail::lane::timed,
           .wake_at = due - 5min,
           .state = "pending",
           .due = due,
           .payload = R"({"customer":"4711","total":"129.90","currency":"EUR"})",
           .body = knell::detail::to_bytes(opened, blank.grace, false, blank.arming, blank.event_id,
                                           blank.decided_at, blank.refused, owed)};
  made.body += checksum(made, made.payload, made.body);
  return made;
}

std::string microseconds(knell::time_point time) { return std::to_string(time.time_since_epoch() / 1us); }

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

class comparison {
 public:
  explicit comparison(std::size_t records) : records_(records) {}

  void run() const {
    std::cout << "| | knell migrate, s | of a bulk load | its peak memory, MB | converted, a second |\n"
                 "|---|--:|--:|--:|--:|\n"
              << std::fixed;
    on_sqlite();
    on_postgres();
    on_mysql();
    on_redis();
    rusage own{};
    getrusage(RUSAGE_SELF, &own);
    std::cout << "\nThe peak memory of the process that converted them was " << own.ru_maxrss / 1000
              << " MB.\n";
  }

 private:
  void on_sqlite() const {
    const std::string file = folder_.file("orders.db");
    std::filesystem::copy_file(fixture("format-1.sqlite"), file);
    std::filesystem::permissions(file, std::filesystem::perms::owner_all);
    const double load = seconds_of([&] {
      const support::sql_connection sql(file);
      sql("PRAGMA journal_mode = WAL; BEGIN");
      fill(sql, "key, due, wake_at, body, payload", [](const row& each) {
        return '\'' + each.key + "', " + microseconds(each.due) + ", " + microseconds(each.wake_at) + ", x'" +
               hex(each.body) + "', x'" + hex(each.payload) + '\'';
      });
      sql("COMMIT");
    });
    measure<knell::sqlite_store>("SQLite", file, load);
  }

  void on_postgres() const {
    const support::postgres_server server(support::postgres_server::syncs::yes);
    support::pg_connection{server.url()}(support::text_of(fixture("format-1.postgres.sql")));
    const support::pg_connection sql{server.url()};
    const double load = seconds_of([&] {
      fill(sql, "key, due, wake_at, body, payload", [](const row& each) {
        const std::string epoch = "', 'epoch'::timestamptz + '";
        return '\'' + each.key + epoch + microseconds(each.due) + " us" + epoch + microseconds(each.wake_at) +
               " us', '\\x" + hex(each.body) + "', '\\x" + hex(each.payload) + '\'';
      });
    });
    sql("CHECKPOINT");
    measure<knell::postgres_store>("PostgreSQL", server.url(), load);
  }

  void on_mysql() const {
    const support::mysql_server server(support::mysql_server::syncs::yes, {"--innodb-buffer-pool-size=2G"});
    const support::my_connection sql{server.url("root")};
    sql(support::text_of(fixture("format-1.mysql.sql")));
    const double load = seconds_of([&] {
      fill(sql, "`key`, due, wake_at, body, payload, payload_size", [](const row& each) {
        return '\'' + each.key + "', " + microseconds(each.due) + ", " + microseconds(each.wake_at) + ", x'" +
               hex(each.body) + "', x'" + hex(each.payload) + "', " + std::to_string(each.payload.size());
      });
    });
    measure<knell::mysql_store>("MariaDB", server.url(), load);
  }

  void on_redis() const {
    const support::redis_server server;
    const double load = seconds_of([&] {
      std::ofstream file(folder_.file("commands"), std::ios::binary);
      const auto send = [&](const char* verb, const std::string& to, const std::string& one,
                            const std::string& two) {
        file << "*4\r\n";
        for (const std::string& word : {std::string(verb), "knell:{ledger:many}:" + to, one, two})
          file << '$' << word.size() << "\r\n" << word << "\r\n";
      };
      send("HSET", "meta", "format", "1");
      for (std::size_t i = 0; i < records_; ++i) {
        const row each = order(i);
        send("HSET", "records", each.key, "1 " + knell::detail::redis::record_text(each));
        send("HSET", "payloads", each.key, each.payload);
        send("ZADD", "wakeups", "0", knell::detail::redis::time_text(each.wake_at) + ' ' + each.key);
        send("ZADD", "index", "0", "state:pending " + each.key);
      }
      file.close();
      support::output_of({"sh", "-c", R"(redis-cli -p "$0" --pipe <"$1")", std::to_string(server.port()),
                          folder_.file("commands")});
    });
    measure<knell::redis_store>("Redis", server.url(), load);
  }

  void fill(const auto& sql, const std::string& columns, const auto& values_of) const {
    for (std::size_t i = 0; i < records_;) {
      std::string insert =
          "INSERT INTO knell_records (kind, topic, state, version, lease, parked, " + columns + ") VALUES";
      for (const std::size_t end = std::min(i + 2000, records_); i < end; ++i)
        insert += " ('ledger', 'many', 'pending', 1, 0, false, " + values_of(order(i)) + "),";
      insert.pop_back();
      sql(insert);
    }
  }

  template <class Store>
  void measure(const std::string& name, const std::string& where, double load) const {
    const std::string usage = folder_.file("usage");
    const double migration = seconds_of([&] {
      support::child tool({"time", "--format=%M", "--output", usage, KNELL_TOOL, "migrate", "--store", where},
                          STDERR_FILENO);
      while (tool.running()) std::this_thread::sleep_for(1ms);
      if (tool.exit_code() != 0) throw std::runtime_error("the migration failed on " + name);
    });
    double kibibytes = 0;
    std::ifstream(usage) >> kibibytes;

    Store store{where};
    knell::ledger orders{store, "many", {.clock = knell::testing::manual_clock(opened)}};
    orders.on(knell::state::expired, "release", [](const knell::effect&) {});
    std::size_t converted = 0;
    const double conversion = seconds_of([&] { converted = orders.poll((records_ + 9) / 10); });
    const knell::statistics after = orders.stats();
    if (converted == 0 || after.parked_records > 0 ||
        orders.settle(order(records_ - 1).key, "paid") != knell::verdict::won)
      throw std::runtime_error("the records are not whole on " + name);
    std::cout << "| " << name << " | " << std::setprecision(2) << migration << " | " << migration / load
              << " | " << std::setprecision(0) << kibibytes * 1.024e-3 << " | "
              << static_cast<double>(converted) / conversion << " |\n"
              << std::flush;
  }

  std::size_t records_;
  support::scratch folder_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::size_t records =
      argc > 1 ? knell::detail::to_number<std::size_t>(argv[1]).value_or(0) : 1'000'000;
  if (argc > 2 || records < 1 || records > 10'000'000)
    throw std::invalid_argument("usage: benchmarks/run migration [RECORDS, from 1 to 10000000]");
  comparison(records).run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
