// Writes Prometheus's text format. No number depends on the locale.
#pragma once

#include <array>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include <knell/detail/format/percent_encode.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class prometheus_writer {
 public:
  static std::string number(std::uint64_t count) { return std::to_string(count); }

  static std::string number(std::chrono::duration<double> span) {
    std::array<char, 32> digits{};
    return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), span.count()).ptr};
  }

  void family(std::string_view name, std::string_view type, std::string_view help) {
    family_.assign("knell_").append(name);
    text_.append("# HELP ").append(family_).append(" ").append(help).append("\n");
    text_.append("# TYPE ").append(family_).append(" ").append(type).append("\n");
  }

  void sample(std::string_view suffix, std::string_view kind, std::string_view topic, auto value,
              std::string_view label = {}, std::string_view label_value = {}) {
    text_.append(family_).append(suffix).append("{kind=\"").append(percent_encode(kind));
    text_.append("\",topic=\"").append(percent_encode(topic));
    if (!label.empty()) text_.append("\",").append(label).append("=\"").append(label_value);
    text_.append("\"} ").append(number(value)).append("\n");
  }

  [[nodiscard]] const std::string& str() const noexcept { return text_; }

 private:
  std::string family_;
  std::string text_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
