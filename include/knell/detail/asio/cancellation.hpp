// A completion handler's cancellation slot. Before 1.19 Asio has none, and these do nothing.
#pragma once

#include <concepts>
#include <utility>

#include <asio/version.hpp>

#if ASIO_VERSION >= 101900
#include <asio/associated_cancellation_slot.hpp>
#include <asio/cancellation_type.hpp>
#endif

namespace knell::inline v1::detail {

// Giving up a wait has no side effect, so every type of cancellation is honoured.
void on_cancellation([[maybe_unused]] const auto& handler, [[maybe_unused]] std::invocable auto action) {
#if ASIO_VERSION >= 101900
  if (auto slot = asio::get_associated_cancellation_slot(handler); slot.is_connected()) {
    slot.assign([cancel = std::move(action)](asio::cancellation_type type) {
      if (type != asio::cancellation_type::none) cancel();
    });
  }
#endif
}

void clear_cancellation([[maybe_unused]] const auto& handler) {
#if ASIO_VERSION >= 101900
  if (auto slot = asio::get_associated_cancellation_slot(handler); slot.is_connected()) slot.clear();
#endif
}

}  // namespace knell::inline v1::detail
