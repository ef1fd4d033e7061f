// The last check, which asks the payment provider about an order, and a mock of that provider.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include <httplib.h>

#include <knell/record.hpp>

#include "http.hpp"

namespace shop {

// Only a clear "no" closes the order. An outage costs no attempt, and an answer that makes no sense is
// thrown, so that it is retried and at last parked for somebody to look at.
inline knell::check_result ask_provider(const std::string& url, const knell::record& order) {
  httplib::Client provider(url);
  provider.set_connection_timeout(std::chrono::seconds(2));
  provider.set_read_timeout(std::chrono::seconds(5));
  const httplib::Result reply = provider.Get("/payments", {{"order_id", order.key}}, httplib::Headers());
  if (!reply || reply->status == 429 || reply->status >= 500) return knell::check_result::ask_later();
  if (reply->status != 200)
    throw std::runtime_error("the provider answered " + std::to_string(reply->status));
  const json found = json::parse(reply->body);
  if (!found.at("paid").get<bool>()) return knell::check_result::unpaid();
  return knell::check_result::paid(text_in(found, "payment_id"), time_in(found, "paid_at"));
}

// It takes payments and never sends a webhook, as if each were lost. It is thread-safe.
class mock_provider {
 public:
  explicit mock_provider(httplib::Server& server) {
    on_post(server, "/payments",
            [this](const std::string& /*no_id*/, const json& body) { return pay(body); });
    refuse_other_posts(server);
    on_get(server, "/payments", [this](const std::string& /*no_id*/, const httplib::Request& request) {
      const std::scoped_lock lock(mutex_);
      const auto found = payments_.find(request.get_param_value("order_id"));
      return answer{200, found != payments_.end() ? found->second : json{{"paid", false}}};
    });
  }

 private:
  answer pay(const json& body) {
    allow_only(body, {"order_id", "payment_id"});
    const json payment{{"paid", true},
                       {"payment_id", name_in(body, "payment_id")},
                       {"paid_at", to_seconds(std::chrono::system_clock::now())}};
    const std::scoped_lock lock(mutex_);
    return {200, payments_.try_emplace(name_in(body, "order_id"), payment).first->second};
  }

  std::mutex mutex_;
  std::map<std::string, json> payments_;  // the first for each order
};

}  // namespace shop
