// A user's own SQLite connection, and plain SQL on it.
#pragma once

#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>

#include <sqlite3.h>

namespace support {

class sql_connection {
 public:
  explicit sql_connection(const std::filesystem::path& file,
                          int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE) {
    sqlite3* opened = nullptr;
    const int code = sqlite3_open_v2(file.c_str(), &opened, flags, nullptr);
    handle_.reset(opened);
    check(code);
  }

  [[nodiscard]] sqlite3* get() const { return handle_.get(); }

  void wait_for_writers() const { sqlite3_busy_timeout(get(), 30'000); }

  // The rows, with '|' between columns and a space between rows.
  std::string operator()(const std::string& sql) const {
    std::string rows;
    const auto collect = [](void* into, int count, char** values, char** /*names*/) {
      std::string& text = *static_cast<std::string*>(into);
      if (!text.empty()) text += ' ';
      for (int i = 0; i < count; ++i)
        text.append(i > 0 ? "|" : "").append(values[i] != nullptr ? values[i] : "NULL");
      return 0;
    };
    check(sqlite3_exec(get(), sql.c_str(), collect, &rows, nullptr));
    return rows;
  }

 private:
  void check(int code) const {
    if (code != SQLITE_OK) throw std::runtime_error(sqlite3_errmsg(get()));
  }

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_{nullptr, sqlite3_close_v2};
};

}  // namespace support
