// What each request does to the ledger and the shop's tables, and what it answers. Bad input throws
// std::invalid_argument.
//
// Threads: thread-safe, as the ledger is.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include <asio/bind_executor.hpp>
#include <asio/io_context.hpp>

#include <knell/asio.hpp>
#include <knell/ledger.hpp>

#include "fields.hpp"
#include "tables.hpp"

namespace shop {

// Each holds one of the server's threads, so there is a bound, and payments always find a thread free.
inline constexpr std::size_t most_long_polls = 100;

class orders {
 public:
  // The shop has tables only in an SQL database.
  orders(knell::ledger& ledger, const std::optional<tables>& own) : ledger_(ledger), tables_(own) {}

  // The caller chooses the id, so that a request whose answer was lost can be repeated.
  answer create(const json& body) {
    allow_only(body, {"id", "timeout_seconds", "details", "item", "quantity"});
    new_order order{name_in(body, "id"), std::chrono::minutes(30), "", "", 0};
    if (body.contains("timeout_seconds"))
      order.timeout = std::chrono::ceil<knell::duration>(timeout_in(body));
    if (body.contains("details")) order.details = text_in(body, "details");
    if (body.contains("item") || body.contains("quantity")) {
      order.item = name_in(body, "item");
      order.quantity = body.contains("quantity") ? count_in(body, "quantity", 1) : 1;
    }
    const std::optional<knell::verdict> verdict = tables_ || !order.item.empty()
                                                      ? stock().place(order)
                                                      : ledger_.open(order.id, order.timeout, order.details);
    if (!verdict) return {409, {{"error", "there is not enough of that item"}}};
    answer told = tell(order.id, *verdict);
    if (verdict == knell::verdict::won) told.status = 201;
    return told;
  }

  // The id is the payment's, not that of the webhook's event: one payment makes several events.
  answer pay(const std::string& id, const json& body) {
    allow_only(body, {"payment_id", "paid_at"});
    const auto paid_at = body.contains("paid_at") ? std::optional(time_in(body, "paid_at")) : std::nullopt;
    return tell(id, ledger_.settle(id, text_in(body, "payment_id"), paid_at));
  }

  answer cancel(const std::string& id, const json& body) {
    allow_only(body, {});
    return tell(id, ledger_.cancel(id));
  }

  // From now, by the store's clock. Adding to the old deadline would extend twice on a retry.
  answer extend(const std::string& id, const json& body) {
    allow_only(body, {"timeout_seconds"});
    const auto timeout = std::chrono::ceil<knell::duration>(timeout_in(body));
    return tell(id, ledger_.reschedule(id, ledger_.now() + timeout));
  }

  answer read(const std::string& id) {
    const std::optional<knell::record> order = ledger_.find(id);
    if (!order) return {404, {{"error", "there is no such order"}}};
    json history = json::array();
    for (const knell::history_entry& each : order->history)
      history.push_back(
          {{"at", to_seconds(each.at)}, {"what", each.what}, {"name", each.name}, {"detail", each.detail}});
    return {200,
            {{"id", order->key},
             {"state", to_string(order->state)},
             {"due", to_seconds(order->due)},
             {"details", order->payload},
             {"payment_id", order->event_id},
             {"refused_payments", order->refused},
             {"owed", order->owed},
             {"history", history}}};
  }

  // Answers once the order is decided on any instance, or else with the order as it stands.
  answer await_outcome(const std::string& id, std::chrono::seconds patience) {
    if (long_polls_.fetch_add(1) >= most_long_polls) {
      --long_polls_;
      return {429, {{"error", "too many are waiting; ask again in a moment"}}};
    }
    const std::shared_ptr<void> leave(nullptr, [this](void* /*none*/) { --long_polls_; });
    asio::io_context io;  // the wait ends with it
    knell::async_wait(ledger_, id, asio::bind_executor(io, [](asio::error_code, knell::state) {}));
    io.run_for(patience);
    return read(id);
  }

  answer add_item(const json& body) {
    allow_only(body, {"item", "available"});
    const std::string item = name_in(body, "item");
    const bool is_new = stock().add_item(item, count_in(body, "available", 0));
    return {is_new ? 201 : 200, read_item(item).body};
  }

  answer read_item(const std::string& item) {
    const std::optional<std::int64_t> available = stock().available(item);
    if (!available) return {404, {{"error", "there is no such item"}}};
    return {200, {{"item", item}, {"available", *available}}};
  }

  std::string metrics() { return knell::to_prometheus(ledger_.stats()); }

 private:
  [[nodiscard]] const tables& stock() const {
    if (!tables_)
      throw std::invalid_argument("this service keeps stock only when its store is an SQL database");
    return *tables_;
  }

  answer tell(const std::string& id, knell::verdict verdict) {
    answer told =
        verdict == knell::verdict::unknown ? answer{404, {{"error", "there is no such order"}}} : read(id);
    told.body["verdict"] = to_string(verdict);
    if (verdict == knell::verdict::conflict) told.status = 409;
    if (verdict == knell::verdict::late) told.status = 410;
    return told;
  }

  knell::ledger& ledger_;
  const std::optional<tables>& tables_;
  std::atomic<std::size_t> long_polls_{0};
};

}  // namespace shop
