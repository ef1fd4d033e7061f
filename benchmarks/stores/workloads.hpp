// A ledger beside a shop's own statements, on one server and at one durability.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/store.hpp>

#include "suite/suite.hpp"

namespace stores {

inline constexpr std::string_view payload = R"({"customer":"4711","total":"129.90","currency":"EUR"})";

// The usual recipe, by hand: prepared statements on orders with an index of the unpaid by due time.
class by_hand {
 public:
  by_hand() = default;
  by_hand(const by_hand&) = delete;
  by_hand& operator=(const by_hand&) = delete;
  virtual ~by_hand() = default;

  // In bulk, and not timed. The keys are key_of(first) on, and each is due a microsecond after the last.
  virtual void fill(std::size_t first, std::size_t count, knell::time_point due) = 0;
  virtual void after_filling() {}

  // Each says whether it changed an order. The first two are one statement, and the last one transaction.
  virtual bool create(const std::string& key) = 0;
  virtual bool pay(const std::string& key) = 0;
  virtual bool close_one() = 0;
};

inline std::string key_of(std::size_t number) { return "order-" + std::to_string(1'000'000'000 + number); }

inline long long microseconds_of(knell::time_point time) {
  return std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch()).count();
}

suite::figures compare(knell::store& store, by_hand& peer, std::size_t pending);

}  // namespace stores
