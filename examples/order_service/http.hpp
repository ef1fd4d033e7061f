// JSON over HTTP, both ways.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <string>
#include <utility>

#include <httplib.h>

#include <knell/store.hpp>

#include "fields.hpp"

namespace shop {

inline constexpr std::size_t most_body_bytes = std::size_t{64} * 1024;

inline void send(httplib::Response& response, const answer& given) {
  response.status = given.status;
  response.set_content(given.body.dump(-1, ' ', false, json::error_handler_t::replace) + '\n',
                       "application/json");
}

// What went wrong in the store is for the log. The caller needs to know only that a retry is safe.
void guarded(httplib::Response& response, const std::invocable auto& work) {
  try {
    work();
  } catch (const knell::store_error& error) {
    std::cerr << std::string(error.what()) + '\n';
    response.set_header("Retry-After", "1");
    send(response, {503, {{"error", "the store failed; repeat the request"}}});
  } catch (const std::length_error& error) {
    send(response, {413, {{"error", error.what()}}});
  } catch (const std::invalid_argument& error) {
    send(response, {400, {{"error", error.what()}}});
  }
}

// Left to itself, the library would wait for a body that `curl -X POST` never announced.
inline json read_body(const httplib::Request& request, const httplib::ContentReader& read) {
  if (request.is_multipart_form_data()) throw std::invalid_argument("the body must be JSON, not a form");
  std::string text;
  const auto keep = [&](const char* part, std::size_t size) {
    return text.append(part, size).size() <= most_body_bytes;
  };
  const bool announced = request.has_header("Content-Length") || request.has_header("Transfer-Encoding");
  const bool whole = !announced || read(keep);
  if (text.size() > most_body_bytes) throw std::length_error("the body is over 64 KiB");
  if (!whole) throw std::invalid_argument("the body was cut short");
  json body = text.empty() ? json::object() : json::parse(text, nullptr, false);
  if (!body.is_object()) throw std::invalid_argument("the body is not a JSON object");
  return body;
}

// `handle` is given what the path's group matched, if it has one.
inline void on_post(httplib::Server& server, const std::string& path,
                    std::function<answer(const std::string&, const json&)> handle) {
  server.Post(path, [handle = std::move(handle)](const httplib::Request& request, httplib::Response& response,
                                                 const httplib::ContentReader& read) {
    guarded(response, [&] { send(response, handle(request.matches[1], read_body(request, read))); });
  });
}

inline void on_get(httplib::Server& server, const std::string& path,
                   std::function<answer(const std::string&, const httplib::Request&)> handle) {
  server.Get(path,
             [handle = std::move(handle)](const httplib::Request& request, httplib::Response& response) {
               guarded(response, [&] { send(response, handle(request.matches[1], request)); });
             });
}

// It must be the last route.
inline void refuse_other_posts(httplib::Server& server) {
  on_post(server, ".*", [](const std::string& /*no_id*/, const json& /*body*/) {
    return answer{404, {{"error", "there is no such request"}}};
  });
}

}  // namespace shop
