// Converts values to and from PostgreSQL's binary format. That format does not depend on any session setting,
// such as the time zone, and it keeps users' data out of the SQL text.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/records/types/microseconds.hpp>
#include <knell/detail/stores/postgres/library.hpp>
#include <knell/detail/stores/postgres/statements.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::postgres {

// The largest timestamptz is 'infinity'.
inline constexpr std::int64_t infinity = (std::numeric_limits<std::int64_t>::max)();

// The OID of a type, and the OID of an array of that type.
struct sql_type {
  Oid single;
  Oid array;
};

inline void put_integer(std::string& to, std::int64_t value, unsigned bytes) {
  std::array<char, sizeof value> digits{};
  for (unsigned at = 0; at < bytes; ++at)
    digits[at] = static_cast<char>(static_cast<std::uint64_t>(value) >> (8 * (bytes - 1 - at)));
  to.append(digits.data(), bytes);
}

// Each overload of put() appends a value in binary format, and returns its SQL type.
inline sql_type put(std::string& to, bytea value) {
  to += value.bytes;
  return {17, 1001};
}

inline sql_type put(std::string& to, std::string_view text) {
  to += text;
  return {25, 1009};
}

inline sql_type put(std::string& to, std::same_as<bool> auto value) {
  to += value ? '\1' : '\0';
  return {16, 1000};
}

inline sql_type put(std::string& to, const row_address& ctid) {
  put_integer(to, ctid.place.value_or(0), 6);
  return {27, 1010};
}

template <class Integer>
  requires std::same_as<Integer, std::int64_t> || std::is_enum_v<Integer>
sql_type put(std::string& to, Integer value) {
  put_integer(to, static_cast<std::int64_t>(value), 8);
  return {20, 1016};
}

// The earliest time is sent as -infinity, and so is any that a timestamptz cannot hold.
inline sql_type put(std::string& to, time_point time) {
  const time_point least =
      (std::max)(round_up((time_point::min)()), time_point(from_stored(-100 * year_2000)));
  const std::int64_t finite = (to_stored((std::max)(time, least).time_since_epoch()) - year_2000).count();
  const std::int64_t sent = time <= least ? -infinity - 1 : finite;
  put_integer(to, round_up(time) == never ? infinity : sent, 8);
  return {1184, 1185};
}

// A statement's $1, $2 and so on.
class parameters {
 public:
  parameters& add(const auto& value) {
    types_.push_back(put(values_.emplace_back(), value).single);
    return *this;
  }

  // Adds one array parameter, which holds `field` of each item.
  template <class Item, std::invocable<Item> Field>
  parameters& add_each(std::span<const Item> items, Field field) {
    using value = std::remove_cvref_t<std::invoke_result_t<Field, Item>>;
    std::string one;
    const sql_type type = put(one, value{});
    std::string& array = values_.emplace_back();
    // An array's header has the number of dimensions, whether there are nulls, the element type, the length,
    // and the first index.
    for (const std::int64_t word : {std::int64_t{1}, std::int64_t{0}, std::int64_t{type.single},
                                    static_cast<std::int64_t>(items.size()), std::int64_t{1}}) {
      put_integer(array, word, 4);
    }
    for (const auto& item : items) {
      one.clear();
      put(one, std::invoke(field, item));
      put_integer(array, static_cast<std::int64_t>(one.size()), 4);
      array += one;
    }
    types_.push_back(type.array);
    return *this;
  }

  [[nodiscard]] const std::vector<Oid>& types() const noexcept { return types_; }
  [[nodiscard]] const std::vector<std::string>& values() const noexcept { return values_; }

 private:
  std::vector<Oid> types_;
  std::vector<std::string> values_;
};

inline std::int64_t get_integer(std::string_view digits) noexcept {
  std::uint64_t value =
      digits.empty() || static_cast<unsigned char>(digits[0]) < 0x80U ? 0 : ~std::uint64_t{0};
  for (const char digit : digits) value = (value << 8U) | static_cast<unsigned char>(digit);
  return static_cast<std::int64_t>(value);
}

// A statement's rows, or its error. A NULL reads as empty, zero or false.
class result {
 public:
  explicit result(PGresult* owned = nullptr) noexcept : handle_(owned, PQclear) {}

  [[nodiscard]] bool ok() const noexcept {
    const ExecStatusType status = PQresultStatus(handle_.get());
    return status == PGRES_TUPLES_OK || status == PGRES_COMMAND_OK;
  }

  // The SQLSTATE is empty for an error that came from libpq and not from the server.
  [[nodiscard]] std::string_view sqlstate() const noexcept { return error_field(PG_DIAG_SQLSTATE); }
  [[nodiscard]] std::string_view message() const noexcept { return error_field(PG_DIAG_MESSAGE_PRIMARY); }

  [[nodiscard]] int rows() const noexcept { return PQntuples(handle_.get()); }
  [[nodiscard]] bool is_null(int row, int column) const {
    return PQgetisnull(handle_.get(), row, column) == 1;
  }

  [[nodiscard]] std::string_view bytes(int row, int column) const {
    return {PQgetvalue(handle_.get(), row, column),
            static_cast<std::size_t>(PQgetlength(handle_.get(), row, column))};
  }

  [[nodiscard]] std::int64_t integer(int row, int column) const { return get_integer(bytes(row, column)); }

  [[nodiscard]] time_point time(int row, int column) const {
    const std::chrono::microseconds since_2000(
        (std::min<std::int64_t>)(integer(row, column), infinity - year_2000.count()));
    return time_point(from_stored(since_2000 + year_2000));
  }

 private:
  [[nodiscard]] std::string_view error_field(int code) const noexcept {
    const char* const text = PQresultErrorField(handle_.get(), code);
    return text != nullptr ? text : "";
  }

  std::unique_ptr<PGresult, void (*)(PGresult*)> handle_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::postgres
