// What the two dialects of sql_store have in common: reading the user's rows, and refusing the rest of a
// store's work.
//
// Invariant: no verdict rests on a result that has not been checked cell by cell.
// Threads: one owner.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/checks.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/types/microseconds.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::sql {

using strings = std::vector<std::string>;
using runner = std::function<std::vector<strings>(const std::string&, const strings&)>;

[[noreturn]] inline void refuse_result(const std::string& cause) {
  fail<store_error>(
      store_fault::unavailable,
      "knell: sql_store's function " + cause + "; it must return the statement's rows as text, or throw",
      true);
}

// Reads the cells of one row, from left to right.
class cells {
 public:
  // Times count microseconds from `epoch`, and the largest number means never.
  explicit cells(const strings& of, std::chrono::microseconds epoch = {}) : rest_(of), epoch_(epoch) {}

  std::string text() { return next(); }

  std::int64_t integer() {
    const std::string& digits = next();
    const auto value = to_number<std::int64_t>(digits);
    if (!value) refuse_result("returned " + in_quotes(digits) + " in place of a number");
    return *value;
  }

  std::string bytes() {
    const std::string& digits = next();
    std::optional<std::string> value = from_hex(digits);
    if (!value) refuse_result("returned " + in_quotes(digits) + " in place of hex digits");
    return std::move(*value);
  }

  time_point time() {
    const std::int64_t count =
        (std::min<std::int64_t>)(integer(), (std::numeric_limits<std::int64_t>::max)() - epoch_.count());
    return time_point(from_stored(std::chrono::microseconds(count) + epoch_));
  }

  static constexpr std::size_t in_a_row = 11;

  // An empty key means that there is no row.
  std::optional<row> stored_row() {
    std::string key = bytes();
    if (key.empty()) return std::nullopt;
    row found{std::move(key),
              row_version{integer()},
              lease_id{integer()},
              static_cast<lane>(integer()),
              time(),
              text(),
              time(),
              integer() != 0,
              text()};
    found.body = bytes();
    found.payload = bytes();
    return found;
  }

 private:
  const std::string& next() { return std::exchange(rest_, rest_.subspan(1)).front(); }

  std::span<const std::string> rest_;
  std::chrono::microseconds epoch_;
};

[[noreturn]] inline void refuse_other_key() { refuse_result("returned the row of another key"); }

class text_store : public store_backend, public joinable {
 public:
  void join(const store_capabilities& home) final {
    home_ = home;
    require(home_.server == server_, "this sql_store has the dialect of " + std::string(server_) +
                                         ", so the ledger's own store must have its own connections to " +
                                         std::string(server_));
  }

  // Only a ledger or offers that was constructed on this store calls these three.
  time_point now() final { refuse("being a ledger's own store"); }
  void prepare(const topic_id& /*topic*/) final { refuse("being a ledger's own store"); }
  std::int64_t unprepared_format(const topic_id& /*topic*/) final { refuse("being a ledger's own store"); }

  std::vector<bool> erase(topic_ref& /*topic*/, std::span<const row* const> /*rows*/,
                          if_locked /*locked*/) final {
    refuse("erasing a record");
  }
  std::vector<std::vector<row>> due(topic_ref& /*topic*/, const due_terms& /*terms*/) final {
    refuse("poll() or extend_pending()");
  }
  std::vector<time_point> first_wakes(topic_ref& /*topic*/, std::span<const stretch> /*stretches*/) final {
    refuse("next_wake() or stats()");
  }
  std::vector<row> scan(topic_ref& /*topic*/, const selection& /*which*/, std::string_view /*after*/,
                        std::size_t /*limit*/) final {
    refuse("list(), parked(), retry_all() or extend_pending()");
  }
  std::size_t count(topic_ref& /*topic*/, const selection& /*which*/) final { refuse("stats()"); }

  [[nodiscard]] store_capabilities capabilities() const final {
    return {.has_server_clock = true, .inserts_unread = true};
  }
  [[nodiscard]] joinable* borrowed() final { return this; }
  [[nodiscard]] bool in_transaction() const final { return true; }

 protected:
  text_store(std::string_view server, runner run) : server_(server), run_(std::move(run)) {
    require(static_cast<bool>(run_), "sql_store's function is empty");
  }

  [[noreturn]] static void refuse(const std::string& what) {
    fail<std::logic_error>("knell: a sql_store does not serve " + what +
                           "; through in(), it serves single requests, open_many, reads by key and complete");
  }

  // The result has from `least` to `most` rows, each with this many columns.
  [[nodiscard]] std::vector<strings> run(const std::string& statement, const strings& parameters,
                                         std::size_t columns, std::size_t least = 1,
                                         std::size_t most = 1) const {
    std::vector<strings> rows = run_(statement, parameters);
    if (rows.size() < least || rows.size() > most)
      refuse_result("returned " + std::to_string(rows.size()) + " rows in place of " +
                    std::to_string(rows.size() < least ? least : most));
    for (const strings& each : rows) {
      if (each.size() != columns)
        refuse_result("returned " + std::to_string(each.size()) + " columns in place of " +
                      std::to_string(columns));
    }
    return rows;
  }

  [[nodiscard]] bool sends_hints() const noexcept { return home_.sends_hints; }
  [[nodiscard]] bool is_durable() const noexcept { return !home_.may_lose_writes; }

 private:
  std::string_view server_;
  runner run_;
  store_capabilities home_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::sql
