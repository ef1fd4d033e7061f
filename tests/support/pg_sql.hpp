// A user's own PostgreSQL connection, and plain SQL on it.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include <libpq-fe.h>

namespace support {

class pg_connection {
 public:
  explicit pg_connection(const std::string& url) : handle_(PQconnectdb(url.c_str()), PQfinish) {
    if (PQstatus(get()) != CONNECTION_OK) throw std::runtime_error(PQerrorMessage(get()));
    PQsetNoticeProcessor(get(), [](void* /*none*/, const char* /*notice*/) {}, nullptr);
  }

  [[nodiscard]] PGconn* get() const { return handle_.get(); }

  // The last statement's rows, with '|' between columns and a space between rows.
  std::string operator()(const std::string& sql) const {
    const std::unique_ptr<PGresult, void (*)(PGresult*)> found(PQexec(get(), sql.c_str()), PQclear);
    const ExecStatusType status = PQresultStatus(found.get());
    if (status != PGRES_TUPLES_OK && status != PGRES_COMMAND_OK)
      throw std::runtime_error(PQerrorMessage(get()));
    std::string rows;
    for (int row = 0; row < PQntuples(found.get()); ++row) {
      for (int column = 0; column < PQnfields(found.get()); ++column) {
        if (row > 0 || column > 0) rows += column > 0 ? '|' : ' ';
        rows += PQgetvalue(found.get(), row, column);
      }
    }
    return rows;
  }

 private:
  std::unique_ptr<PGconn, void (*)(PGconn*)> handle_;
};

}  // namespace support
