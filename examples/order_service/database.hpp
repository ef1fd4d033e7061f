// One connection to the shop's SQLite file, with the little that the shop needs of it.
//
// Threads: one owner. Each request and each effect opens its own.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <sqlite3.h>

#include <knell/store.hpp>

namespace shop {

// A transaction that is still open when this is destroyed is rolled back.
class database {
 public:
  explicit database(const std::string& file) {
    sqlite3* opened = nullptr;
    // As knell does, so that no build of SQLite takes the name for a URI.
    const int code = sqlite3_open((file.starts_with("file:") ? "./" + file : file).c_str(), &opened);
    handle_.reset(opened);
    check(code);
    sqlite3_busy_timeout(opened, 30'000);
  }

  [[nodiscard]] sqlite3* handle() const { return handle_.get(); }

  // Binds `values` to ?1, ?2 and so on. Returns the first column of the first row, if there is one.
  std::optional<std::int64_t> run(const char* sql, const auto&... values) {
    sqlite3_stmt* prepared = nullptr;
    check(sqlite3_prepare_v2(handle(), sql, -1, &prepared, nullptr));
    const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared, sqlite3_finalize);
    [[maybe_unused]] int index = 0;  // NOLINT(misc-const-correctness): it changes if there are values
    (check(bind(prepared, ++index, values)), ...);
    const int code = sqlite3_step(prepared);
    check(code);
    return code == SQLITE_ROW ? std::optional<std::int64_t>(sqlite3_column_int64(prepared, 0)) : std::nullopt;
  }

 private:
  static int bind(sqlite3_stmt* to, int index, std::int64_t value) {
    return sqlite3_bind_int64(to, index, value);
  }

  static int bind(sqlite3_stmt* to, int index, const std::string& value) {
    return sqlite3_bind_text64(to, index, value.data(), value.size(), nullptr, SQLITE_UTF8);
  }

  // Callers treat it as they do the ledger's own failures.
  void check(int code) const {
    if (code != SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE)
      throw knell::store_error(knell::store_fault::unavailable, sqlite3_errmsg(handle()));
  }

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_{nullptr, sqlite3_close};
};

}  // namespace shop
