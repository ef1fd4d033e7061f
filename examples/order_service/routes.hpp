// The shop's requests, by method and path.
#pragma once

#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>

#include <httplib.h>

#include "http.hpp"
#include "orders.hpp"

namespace shop {

inline std::chrono::seconds patience_of(const httplib::Request& request) {
  if (!request.has_param("wait_seconds")) return std::chrono::seconds(30);
  const json given = json::parse(request.get_param_value("wait_seconds"), nullptr, false);
  if (!given.is_number_unsigned() || given > 300)
    throw std::invalid_argument("wait_seconds must be a whole number from 0 to 300");
  return std::chrono::seconds(given.get<int>());
}

inline void add_routes(httplib::Server& server, orders& shop) {
  on_post(server, "/orders",
          [&](const std::string& /*no_id*/, const json& body) { return shop.create(body); });
  on_post(server, "/orders/([^/]+)/pay", std::bind_front(&orders::pay, &shop));
  on_post(server, "/orders/([^/]+)/cancel", std::bind_front(&orders::cancel, &shop));
  on_post(server, "/orders/([^/]+)/extend", std::bind_front(&orders::extend, &shop));
  on_post(server, "/stock",
          [&](const std::string& /*no_id*/, const json& body) { return shop.add_item(body); });
  refuse_other_posts(server);

  on_get(server, "/orders/([^/]+)",
         [&](const std::string& id, const auto& /*request*/) { return shop.read(id); });
  on_get(server, "/orders/([^/]+)/outcome", [&](const std::string& id, const httplib::Request& request) {
    return shop.await_outcome(id, patience_of(request));
  });
  on_get(server, "/stock/([^/]+)",
         [&](const std::string& item, const auto& /*request*/) { return shop.read_item(item); });
  server.Get("/metrics", [&](const httplib::Request& /*request*/, httplib::Response& response) {
    guarded(response, [&] { response.set_content(shop.metrics(), "text/plain; version=0.0.4"); });
  });
}

}  // namespace shop
