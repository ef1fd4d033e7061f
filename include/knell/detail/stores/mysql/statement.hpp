// A prepared statement, its parameters, its result, and what the error numbers of MySQL, MariaDB and their
// client libraries mean to a store. Every value is an integer or bytes, so the session's character set,
// collation and time zone do not affect it.
//
// Threads: one owner.
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/records/types/microseconds.hpp>
#include <knell/detail/stores/mysql/library.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::mysql {

// The numbers are defined here because the two client libraries keep them in different headers, and each
// lacks some of the other server's numbers.
enum class error_code : unsigned {
  write_failed = 3,
  cannot_lock = 1015,         // MariaDB's answer under innodb_read_only
  changed_since_read = 1020,  // under MariaDB's snapshot isolation
  disk_full = 1021,
  corrupt_index = 1034,
  table_read_only = 1036,
  shutting_down = 1053,
  unknown_column = 1054,
  duplicate_key = 1062,
  table_full = 1114,
  command_denied = 1142,
  no_such_table = 1146,
  lock_wait_timeout = 1205,  // also MariaDB's answer to NOWAIT
  deadlock = 1213,
  privilege_denied = 1227,
  prevented_by_option = 1290,  // the option is read_only
  index_corrupt = 1712,
  read_only_transaction = 1792,
  read_only_mode = 1836,
  engine_read_only = 1874,
  killed = 1927,
  would_wait = 3572,  // MySQL's answer to NOWAIT
  idle_too_long = 4031,
};

inline bool is_among(error_code code, std::initializer_list<error_code> some) noexcept {
  return std::ranges::find(some, code) != some.end();
}

// After one of these errors nothing was written, and a retry may succeed.
inline bool met_a_lock(error_code code) noexcept {
  using enum error_code;
  return is_among(code, {lock_wait_timeout, would_wait, deadlock, changed_since_read});
}

// The client libraries' own numbers are from 2000 to 2999, and Connector/C's also from 5000 to 5999.
inline bool lost_the_connection(error_code code) noexcept {
  using enum error_code;
  const unsigned thousands = static_cast<unsigned>(code) / 1000;
  return thousands == 2 || thousands == 5 || is_among(code, {shutting_down, killed, idle_too_long});
}

inline store_fault fault_of(error_code code) noexcept {
  using enum error_code;
  if (met_a_lock(code)) return store_fault::busy;
  if (is_among(code, {write_failed, disk_full, table_full})) return store_fault::full;
  if (is_among(code, {corrupt_index, index_corrupt})) return store_fault::corrupt;
  return is_among(code, {cannot_lock, engine_read_only, table_read_only, command_denied, prevented_by_option,
                         read_only_transaction, read_only_mode})
             ? store_fault::read_only
             : store_fault::unavailable;
}

class server_error : public store_error {
 public:
  server_error(error_code code, const std::string& cause, bool may_have_written)
      : store_error(fault_of(code), "knell: MySQL: " + cause, may_have_written), code_(code) {}

  [[nodiscard]] error_code code() const noexcept { return code_; }

 private:
  error_code code_;
};

[[noreturn]] inline void refuse(store_fault fault, const std::string& cause) {
  fail<store_error>(fault, "knell: MySQL: " + cause);
}

// The values to bind to a statement. Bytes are not copied, so they must outlive this object.
class parameters {
 public:
  parameters& add(const auto&... values) {
    (put(values), ...);
    return *this;
  }

  // Returns `sql` in a form that keeps empty bytes empty. MariaDB's EMPTY_STRING_IS_NULL binds them as NULL.
  [[nodiscard]] std::string in_any_mode(std::string_view sql) const {
    std::string guarded;
    for (std::size_t next = 0; const char each : sql) {
      const bool is_value = each == '?' && next < values_.size();
      const auto* const bytes = is_value ? std::get_if<std::string_view>(&values_[next++]) : nullptr;
      bytes != nullptr && bytes->empty() ? guarded += "COALESCE(?, x'')" : guarded += each;
    }
    return guarded;
  }

  // The library only reads through these pointers.
  [[nodiscard]] std::vector<MYSQL_BIND> bindings() const {
    std::vector<MYSQL_BIND> bound(values_.size());
    for (std::size_t i = 0; i < values_.size(); ++i) {
      bound[i].buffer_type = MYSQL_TYPE_NULL;
      if (const auto* const number = std::get_if<std::int64_t>(&values_[i])) {
        bound[i].buffer_type = MYSQL_TYPE_LONGLONG;
        bound[i].buffer = const_cast<std::int64_t*>(number);
      } else if (const auto* const bytes = std::get_if<std::string_view>(&values_[i])) {
        bound[i].buffer_type = MYSQL_TYPE_BLOB;
        bound[i].buffer = const_cast<char*>(bytes->empty() ? "" : bytes->data());
        bound[i].buffer_length = bytes->size();
      }
    }
    return bound;
  }

 private:
  void put(std::string_view bytes) { values_.emplace_back(bytes); }
  void put(const std::string& bytes) { values_.emplace_back(bytes); }
  void put(const std::optional<std::string_view>& bytes) {
    bytes ? put(*bytes) : void(values_.emplace_back());
  }
  void put(time_point time) { put(to_stored(time.time_since_epoch()).count()); }

  template <class Number>
    requires std::integral<Number> || std::is_enum_v<Number>
  void put(Number value) {
    values_.emplace_back(static_cast<std::int64_t>(value));
  }

  std::vector<std::variant<std::monostate, std::int64_t, std::string_view>> values_;
};

// One value of a result. A NULL reads as 0, or as an empty string.
struct cell {
  std::int64_t number = 0;
  std::string bytes{};

  [[nodiscard]] time_point time() const noexcept {
    return time_point(from_stored(std::chrono::microseconds(number)));
  }
};

struct result {
  std::vector<std::vector<cell>> rows{};
  std::uint64_t affected = 0;
};

// If prepare() or run() returns false, error_number() and error_text() describe the failure.
class statement {
 public:
  explicit statement(MYSQL* on) : handle_(mysql_stmt_init(on)) {
    if (!handle_) throw std::bad_alloc();
  }

  [[nodiscard]] unsigned error_number() const noexcept { return mysql_stmt_errno(handle_.get()); }
  [[nodiscard]] std::string error_text() const { return mysql_stmt_error(handle_.get()); }

  [[nodiscard]] bool prepare(std::string_view sql) noexcept {
    const real_pause real(time_hold::kind::server);
    return mysql_stmt_prepare(handle_.get(), sql.data(), sql.size()) == 0;
  }

  [[nodiscard]] bool run(const parameters& values, result& into) {
    const real_pause real(time_hold::kind::server);
    MYSQL_STMT* const handle = handle_.get();
    std::vector<MYSQL_BIND> bound = values.bindings();
    if ((!bound.empty() && is_set(mysql_stmt_bind_param(handle, bound.data()))) ||
        mysql_stmt_execute(handle) != 0)
      return false;
    into.affected = mysql_stmt_affected_rows(handle);
    return mysql_stmt_field_count(handle) == 0 || fetch(into);
  }

 private:
  struct closer {
    void operator()(MYSQL_STMT* handle) const noexcept { mysql_stmt_close(handle); }
  };

  struct slot {
    std::int64_t number = 0;
    unsigned long length = 0;
    std::remove_pointer_t<decltype(MYSQL_BIND::is_null)> is_null{};
  };

  // A column of bytes is bound with no buffer, so that fetching a row reports only its length. The bytes are
  // then fetched into a string of that size.
  bool fetch(result& into) {
    MYSQL_STMT* const handle = handle_.get();
    if (mysql_stmt_store_result(handle) != 0) return false;
    const scope_exit free_rows([handle] { mysql_stmt_free_result(handle); });
    const std::unique_ptr<MYSQL_RES, void (*)(MYSQL_RES*)> columns(mysql_stmt_result_metadata(handle),
                                                                   mysql_free_result);
    if (!columns) return false;
    const unsigned count = mysql_stmt_field_count(handle);
    slots_.resize(count);
    std::vector<MYSQL_BIND> bound(count);
    for (unsigned i = 0; i < count; ++i) {
      const bool is_number = IS_NUM(mysql_fetch_field_direct(columns.get(), i)->type);
      bound[i].buffer_type = is_number ? MYSQL_TYPE_LONGLONG : MYSQL_TYPE_BLOB;
      bound[i].buffer = is_number ? &slots_[i].number : nullptr;
      bound[i].length = &slots_[i].length;
      bound[i].is_null = &slots_[i].is_null;
    }
    if (is_set(mysql_stmt_bind_result(handle, bound.data()))) return false;

    for (int code = 0; (code = mysql_stmt_fetch(handle)) != MYSQL_NO_DATA;) {
      if (code != 0 && code != MYSQL_DATA_TRUNCATED) return false;
      std::vector<cell>& cells = into.rows.emplace_back(count);
      for (unsigned i = 0; i < count; ++i) {
        if (is_set(slots_[i].is_null)) continue;
        cells[i].number = slots_[i].number;
        if (bound[i].buffer == nullptr && !fetch_bytes(i, slots_[i].length, cells[i].bytes)) return false;
      }
    }
    return true;
  }

  bool fetch_bytes(unsigned column, unsigned long length, std::string& into) {
    into.resize(length);
    MYSQL_BIND whole{};
    whole.buffer_type = MYSQL_TYPE_BLOB;
    whole.buffer = into.data();
    whole.buffer_length = length;
    return length == 0 || mysql_stmt_fetch_column(handle_.get(), &whole, column, 0) == 0;
  }

  // These outlive each fetch, because libmysqlclient writes to the bound slots when it next runs the
  // statement.
  std::vector<slot> slots_;
  std::unique_ptr<MYSQL_STMT, closer> handle_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
