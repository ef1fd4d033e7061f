// Reads the fields of a request's JSON. Bad input throws std::invalid_argument.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include <knell/clock.hpp>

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

inline std::string name_in(const json& body, const std::string& field) {
  std::string name = text_in(body, field);
  constexpr std::string_view allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  if (name.empty() || name.size() > 128 || name.find_first_not_of(allowed) != std::string::npos) {
    throw std::invalid_argument(field + " must be 1 to 128 letters, digits, - and _");
  }
  return name;
}

inline std::int64_t count_in(const json& body, const std::string& field, std::int64_t least) {
  const auto found = body.find(field);
  if (found == body.end() || !found->is_number_integer() || *found < least || *found > 1'000'000'000) {
    throw std::invalid_argument(field + " must be a whole number from " + std::to_string(least) +
                                " to a billion");
  }
  return found->get<std::int64_t>();
}

// The bound refuses milliseconds, which would otherwise count as a time in the far future.
inline knell::time_point time_in(const json& body, const std::string& field) {
  const auto found = body.find(field);
  if (found == body.end() || !found->is_number() || *found <= 0 || *found > 8e9)
    throw std::invalid_argument(field + " must be a number of seconds since 1970");
  return knell::time_point(std::chrono::floor<knell::duration>(seconds(found->get<double>())));
}

inline double to_seconds(knell::time_point time) { return seconds(time.time_since_epoch()).count(); }

}  // namespace shop
