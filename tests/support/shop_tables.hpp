// A shop's own tables, beside its ledger. Each order takes a seat, and gives it back if it expires. There are
// two counts of the seats given back: complete() guards one, and nothing guards the other.
#pragma once

#include <concepts>
#include <memory>
#include <string>

#include <knell/ledger.hpp>

namespace support {

class shop_tables {
 public:
  shop_tables() = default;
  shop_tables(const shop_tables&) = delete;
  shop_tables& operator=(const shop_tables&) = delete;
  virtual ~shop_tables() = default;

  virtual std::string sql(const std::string& statement) = 0;
  virtual knell::store& borrowed() = 0;

  void create() {
    sql("CREATE TABLE orders (id varchar(40) PRIMARY KEY)");
    sql("CREATE TABLE returned (guarded int, unguarded int)");
    sql("INSERT INTO returned VALUES (0, 0)");
  }

  knell::verdict place(const knell::ledger& orders, const std::string& key, knell::duration timeout) {
    knell::ledger joined = orders.in(borrowed());
    sql("BEGIN");
    const knell::verdict opened = joined.open(key, timeout);
    if (opened == knell::verdict::won) sql("INSERT INTO orders VALUES ('" + key + "')");
    sql("COMMIT");
    return opened;
  }

  // For the effect "release" it is guarded, and for "notify" it is not.
  void give_back(const knell::ledger& orders, const knell::effect& owed) {
    if (owed.name == "notify") sql("UPDATE returned SET unguarded = unguarded + 1");
    if (owed.name != "release") return;
    sql("BEGIN");
    const bool is_owed = orders.in(borrowed()).complete(owed);
    sql("UPDATE returned SET guarded = guarded + 1");
    sql(is_owed ? "COMMIT" : "ROLLBACK");
  }
};

template <class Connection>
class tables_on final : public shop_tables {
 public:
  tables_on(const std::string& where, const std::invocable<const Connection&> auto& lend)
      : connection_(where), store_(lend(connection_)) {
    // SQLite's own default is not to wait for another writer.
    if constexpr (requires { connection_.wait_for_writers(); }) connection_.wait_for_writers();
  }

  std::string sql(const std::string& statement) override { return connection_(statement); }
  knell::store& borrowed() override { return *store_; }

 private:
  Connection connection_;
  std::unique_ptr<knell::store> store_;
};

}  // namespace support
