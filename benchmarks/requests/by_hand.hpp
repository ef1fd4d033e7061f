// What a shop would write for itself: one prepared statement, or one script, for each request. Each class is
// one connection. They borrow only knell's wrappers of the client libraries.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include <libpq-fe.h>

#include <knell/detail/stores/mysql/connection.hpp>
#include <knell/detail/stores/mysql/settings.hpp>
#include <knell/detail/stores/redis/connection.hpp>
#include <knell/detail/stores/sqlite/file.hpp>
#include <knell/detail/stores/sqlite/query.hpp>

namespace requests {

inline constexpr const char* payload = R"({"customer":"4711","total":"129.90","currency":"EUR"})";

class by_hand {
 public:
  by_hand() = default;
  by_hand(const by_hand&) = delete;
  by_hand& operator=(const by_hand&) = delete;
  virtual ~by_hand() = default;

  // Each says whether it changed an order.
  virtual bool create(const std::string& key) = 0;
  virtual bool pay(const std::string& key) = 0;
};

class on_postgres final : public by_hand {
 public:
  explicit on_postgres(const std::string& url) : db_(PQconnectdb(url.c_str()), PQfinish) {
    changed(PQexec(db_.get(), R"(
        SET client_min_messages = warning;
        CREATE TABLE IF NOT EXISTS orders (key text PRIMARY KEY, state text, due timestamptz, payload text);
        CREATE INDEX IF NOT EXISTS unpaid ON orders (due) WHERE state = 'unpaid';
        PREPARE place AS INSERT INTO orders VALUES ($1, 'unpaid', now() + '30 min', $2) ON CONFLICT DO NOTHING;
        PREPARE pay AS UPDATE orders SET state = 'paid' WHERE key = $1 AND state || '' = 'unpaid' AND due > now())"));
  }

  bool create(const std::string& key) override { return call("place", 2, key); }
  bool pay(const std::string& key) override { return call("pay", 1, key); }

 private:
  bool call(const char* name, int count, const std::string& key) {
    const std::array values{key.c_str(), payload};
    return changed(PQexecPrepared(db_.get(), name, count, values.data(), nullptr, nullptr, 0));
  }

  bool changed(PGresult* answer) {
    const std::unique_ptr<PGresult, void (*)(PGresult*)> owned(answer, PQclear);
    if (PQresultStatus(answer) == PGRES_FATAL_ERROR) throw std::runtime_error(PQerrorMessage(db_.get()));
    return std::string_view(PQcmdTuples(answer)) == "1";
  }

  std::unique_ptr<PGconn, void (*)(PGconn*)> db_;
};

class on_mysql final : public by_hand {
 public:
  explicit on_mysql(const std::string& url) : db_(knell::detail::mysql::settings_from(url, {})) {
    call(
        "CREATE TABLE IF NOT EXISTS orders (id varbinary(64) PRIMARY KEY, state varchar(8), due datetime(6), "
        "payload text, INDEX unpaid (state, due))");
  }

  bool create(const std::string& key) override {
    return call("INSERT IGNORE INTO orders VALUES (?, 'unpaid', UTC_TIMESTAMP(6) + INTERVAL 30 MINUTE, ?)",
                key, std::string_view(payload));
  }

  bool pay(const std::string& key) override {
    return call(
        "UPDATE orders SET state = 'paid' WHERE id = ? AND state = 'unpaid' AND due > UTC_TIMESTAMP(6)", key);
  }

 private:
  bool call(const std::string& sql, const auto&... values) {
    namespace client = knell::detail::mysql;
    client::parameters all;  // NOLINT(misc-const-correctness): there may be values
    (all.add(values), ...);
    return db_.run(client::access::writes, sql, all).affected == 1;
  }

  knell::detail::mysql::connection db_;
};

// There is a hash for each order and a sorted set of the unpaid.
class on_redis final : public by_hand {
 public:
  explicit on_redis(std::uint16_t port) : db_(redisConnect("127.0.0.1", port), redisFree) {}

  bool create(const std::string& key) override {
    return call({"EVALSHA", create_, "2", key, "unpaid", after(std::chrono::minutes(30)), payload})
               .integer() == 1;
  }

  bool pay(const std::string& key) override {
    return call({"EVALSHA", pay_, "2", key, "unpaid", after({})}).integer() == 1;
  }

 private:
  static std::string after(std::chrono::minutes span) {
    return std::to_string((std::chrono::system_clock::now() + span).time_since_epoch() /
                          std::chrono::microseconds(1));
  }

  knell::detail::redis::reply call(const knell::detail::redis::command& words) {
    const std::string bytes = knell::detail::redis::encoded(words);
    redisAppendFormattedCommand(db_.get(), bytes.data(), bytes.size());
    void* answer = nullptr;
    if (redisGetReply(db_.get(), &answer) != REDIS_OK) throw std::runtime_error(db_->errstr);
    return knell::detail::redis::reply(answer);
  }

  std::string load(std::string_view script) { return std::string(call({"SCRIPT", "LOAD", script}).text()); }

  std::unique_ptr<redisContext, void (*)(redisContext*)> db_;
  std::string create_ = load(R"(
if redis.call('HSETNX', KEYS[1], 'state', 'unpaid') == 0 then return 0 end
redis.call('HSET', KEYS[1], 'payload', ARGV[2])
return redis.call('ZADD', KEYS[2], ARGV[1], KEYS[1]))");
  std::string pay_ = load(R"(
local due = redis.call('ZSCORE', KEYS[2], KEYS[1])
if not due or tonumber(due) <= tonumber(ARGV[1]) then return 0 end
redis.call('HSET', KEYS[1], 'state', 'paid')
return redis.call('ZREM', KEYS[2], KEYS[1]))");
};

class on_sqlite final : public by_hand {
 public:
  explicit on_sqlite(const std::filesystem::path& file)
      : db_(knell::detail::sqlite::open_file(file, std::chrono::seconds(1))) {
    execute(db_, "PRAGMA journal_mode = WAL");
    execute(db_, "PRAGMA synchronous = FULL");
    execute(db_, "CREATE TABLE orders (key TEXT PRIMARY KEY, state TEXT, due INTEGER, payload TEXT)");
    execute(db_, "CREATE INDEX unpaid ON orders (due) WHERE state = 'unpaid'");
  }

  bool create(const std::string& key) override {
    return execute(db_, "INSERT INTO orders VALUES (?1, 'unpaid', ?2, ?3) ON CONFLICT DO NOTHING", key,
                   now() + std::chrono::minutes(30), std::string_view(payload));
  }

  bool pay(const std::string& key) override {
    return execute(db_, "UPDATE orders SET state = 'paid' WHERE key = ?1 AND state = 'unpaid' AND due > ?2",
                   key, now());
  }

 private:
  static knell::time_point now() { return std::chrono::system_clock::now(); }

  knell::detail::sqlite::connection db_;
};

}  // namespace requests
