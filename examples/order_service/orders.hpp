// What each request does to the ledger, and what it answers. Bad input throws std::invalid_argument.
//
// Threads: thread-safe, as the ledger is.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include <knell/ledger.hpp>

namespace shop {

using json = nlohmann::json;
using seconds = std::chrono::duration<double>;

struct answer {
  int status;
  json body;
};

// A misspelt field is refused, or an order would quietly get the default.
inline void allow_only(const json& body, std::initializer_list<std::string_view> fields) {
  for (const auto& field : body.items()) {
    if (std::ranges::count(fields, field.key()) == 0)
      throw std::invalid_argument("there is no field " + field.key());
  }
}

inline std::string text_in(const json& body, const std::string& field) {
  if (!body.contains(field) || !body[field].is_string())
    throw std::invalid_argument(field + " must be a string");
  return body[field].get<std::string>();
}

inline seconds timeout_in(const json& body) {
  const auto found = body.find("timeout_seconds");
  const seconds timeout(found != body.end() && found->is_number() ? found->get<double>() : 0);
  if (timeout <= seconds::zero() || timeout > std::chrono::days(365)) {
    throw std::invalid_argument("timeout_seconds must be a number above 0, and at most 365 days");
  }
  return timeout;
}

inline std::string id_in(const json& body) {
  std::string id = text_in(body, "id");
  constexpr std::string_view allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  if (id.empty() || id.size() > 128 || id.find_first_not_of(allowed) != std::string::npos) {
    throw std::invalid_argument("id must be 1 to 128 letters, digits, - and _");
  }
  return id;
}

class orders {
 public:
  explicit orders(knell::ledger& ledger) : ledger_(ledger) {}

  // The caller chooses the id, so that a request whose answer was lost can be repeated.
  answer create(const json& body) {
    allow_only(body, {"id", "timeout_seconds", "details"});
    const std::string id = id_in(body);
    const seconds timeout = body.contains("timeout_seconds") ? timeout_in(body) : std::chrono::minutes(30);
    const knell::verdict verdict =
        ledger_.open(id, timeout, body.contains("details") ? text_in(body, "details") : "");
    answer told = tell(id, verdict);
    if (verdict == knell::verdict::won) told.status = 201;
    return told;
  }

  answer pay(const std::string& id, const json& body) {
    allow_only(body, {"payment_id"});
    return tell(id, ledger_.settle(id, text_in(body, "payment_id")));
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
    return {200,
            {{"id", order->key},
             {"state", to_string(order->state)},
             {"due", seconds(order->due.time_since_epoch()).count()},
             {"details", order->payload},
             {"payment_id", order->event_id},
             {"refused_payments", order->refused},
             {"owed", order->owed}}};
  }

  std::string metrics() { return knell::to_prometheus(ledger_.stats()); }

 private:
  answer tell(const std::string& id, knell::verdict verdict) {
    answer told =
        verdict == knell::verdict::unknown ? answer{404, {{"error", "there is no such order"}}} : read(id);
    told.body["verdict"] = to_string(verdict);
    if (verdict == knell::verdict::conflict) told.status = 409;
    if (verdict == knell::verdict::late) told.status = 410;
    return told;
  }

  knell::ledger& ledger_;
};

}  // namespace shop
