// What each order and payment does to the ledger. A message is acknowledged only once that is stored, so
// after a crash it comes again, and the ledger answers `duplicate`.
//
// Threads: one thread runs it. Any may call payments_read_until().
#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include <knell/ledger.hpp>

#include "queues.hpp"

namespace shop {

using json = nlohmann::json;
using seconds = std::chrono::duration<double>;

inline json object_in(const message& given) {
  if (given.body.size() > knell::max_payload_size) throw std::length_error("it is over the limit of 256 KiB");
  json parsed = json::parse(given.body, nullptr, false);
  if (!parsed.is_object()) throw std::invalid_argument("it is not a JSON object");
  return parsed;
}

inline std::string id_in(const json& object, const std::string& field) {
  const auto found = object.find(field);
  if (found != object.end() && found->is_string()) return found->get<std::string>();
  if (found != object.end() && found->is_number_integer()) return found->dump();
  throw std::invalid_argument(field + " must be a string or a whole number");
}

class intake {
 public:
  intake(knell::ledger& orders, seconds time_to_pay) : orders_(orders), time_to_pay_(time_to_pay) {}

  // Every payment that was in its queue by then has been put to the ledger.
  [[nodiscard]] knell::time_point payments_read_until() const { return read_until_; }

  void run(queues& from, const std::atomic<bool>& stopping) {
    std::vector<payment> waiting;  // some have overtaken their orders
    while (!stopping) {
      const bool more_orders = take_orders(from);
      const knell::time_point began = orders_.now();
      while (std::optional<message> next = from.get("payment_queue"))
        waiting.push_back({std::move(*next), orders_.now()});
      std::erase_if(waiting, [&](const payment& each) {
        return handle(from, each.sent, [&] { return settle(each, more_orders); });
      });
      read_until_ = began;
      if (!more_orders) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }

 private:
  struct payment {
    message sent;
    knell::time_point heard_at;
  };

  // Returns whether the message is done with. A bad one is set aside, since it would be as bad the next time.
  static bool handle(queues& from, const message& given, const std::predicate auto& apply) {
    try {
      if (!apply()) return false;
      from.acknowledge(given);
    } catch (const std::logic_error& error) {
      std::cerr << "order_queue: a message is set aside: " + std::string(error.what()) + '\n';
      from.set_aside(given, error.what());
    }
    return true;
  }

  // True if there may be more.
  bool take_orders(queues& from) {
    for (int taken = 0; taken < 100; ++taken) {
      const std::optional<message> order = from.get("order_queue");
      if (!order) return false;
      handle(from, *order, [&] {
        if (succeeded(orders_.open(id_in(object_in(*order), "order_id"), time_to_pay_, order->body)))
          return true;
        throw std::invalid_argument("another order has this order_id");
      });
    }
    return true;
  }

  // False to try again. A payment that loses is refunded by on_refused.
  bool settle(const payment& given, bool more_orders) {
    const json fields = object_in(given.sent);
    std::chrono::sys_time<seconds> paid_at = given.heard_at;
    if (const auto found = fields.find("paid_at"); found != fields.end()) {
      if (!found->is_number()) throw std::invalid_argument("paid_at must be a number of seconds since 1970");
      paid_at = std::chrono::sys_time<seconds>(seconds(found->get<double>()));
    }
    if (orders_.settle(id_in(fields, "order_id"), id_in(fields, "payment_id"), paid_at) !=
        knell::verdict::unknown) {
      return true;
    }
    if (more_orders || orders_.now() < given.heard_at + std::chrono::minutes(1)) return false;
    throw std::invalid_argument("its order has not come within a minute");
  }

  knell::ledger& orders_;
  seconds time_to_pay_;
  std::atomic<knell::time_point> read_until_{};
};

}  // namespace shop
