// Helpers for a completion handler's cancellation slot. Asio before 1.19 has no such slots, so there they do
// nothing.
#pragma once

#include <concepts>
#include <utility>

#include <knell/detail/asio/library.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

// Giving up a wait has no side effect, so every type of cancellation is honoured.
void on_cancellation([[maybe_unused]] const auto& handler, [[maybe_unused]] std::invocable auto action) {
#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
  if (auto slot = net::get_associated_cancellation_slot(handler); slot.is_connected()) {
    slot.assign([cancel = std::move(action)](net::cancellation_type type) {
      if (type != net::cancellation_type::none) cancel();
    });
  }
#endif
}

void clear_cancellation([[maybe_unused]] const auto& handler) {
#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
  if (auto slot = net::get_associated_cancellation_slot(handler); slot.is_connected()) slot.clear();
#endif
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
