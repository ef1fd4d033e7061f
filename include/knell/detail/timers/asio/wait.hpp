// Starts an async_wait. A scheduler's deadline is the subject that is defined here.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>

#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/timers/asio/context_link.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/held_handler.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/scheduler/core.hpp>
#include <knell/detail/timers/scheduler/waiter.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

inline aio_error error_of(state outcome) noexcept {
  return outcome == state::pending ? aio::error::operation_aborted : aio_error();
}

class awaited_deadline {
 public:
  explicit awaited_deadline(node_ref deadline) noexcept : deadline_(std::move(deadline)) {}

  [[nodiscard]] driver_port* port() const { return deadline_ ? &deadline_.core().port() : nullptr; }

  // The link to the io_context of the scheduler's driver, if a wait needs nothing else to complete there.
  [[nodiscard]] context_link* shortcut() const noexcept {
    destination* const found = deadline_ ? deadline_.core().driven_from.load() : nullptr;
    return found != nullptr && found->library == static_cast<const void*>(&asio_library)
               ? static_cast<context_link*>(found)
               : nullptr;
  }

  // The driver will find the deadline expired if it is, so the clock need not be read.
  void start_by(context_link& link, auto& handler) const {
    void* const slot = listen(handler);
    begin(hold_by<for_outcome>(handler, &link, direct(), at_entry()), slot);
  }

  void start(auto& handler, const auto& entry) const {
    const bool is_pending =
        deadline_ && deadline_.core().ask(*deadline_, action::read).state == state::pending;
    context_link* const link = context_link::behind(entry);
    if (link != nullptr && link->is_shut_down()) return;
    if (link != nullptr && is_pending) {
      link->add(deadline_.core());
      port()->report_stall(link->io() != nullptr ? static_cast<const void*>(link->io()) : link);
    }
    void* const slot = listen(handler);
    begin(hold<for_outcome>(handler, entry, link), slot);
  }

 private:
  class for_outcome : public waiter {
   public:
    [[nodiscard]] std::tuple<aio_error, state> arguments() const noexcept {
      return {error_of(outcome), outcome};
    }

   protected:
    ~for_outcome() = default;
  };

  [[nodiscard]] void* listen(const auto& handler) const {
    return on_cancellation(handler, deadline_, [](const node_ref& on, const void* signalled) {
      if (on) on.core().abort_waits(*on, [&](const waiter& each) { return each.slot == signalled; });
    });
  }

  void begin(held<waiter> wait, void* slot) const {
    wait->slot = slot;
    if (deadline_ && deadline_.core().watch(*deadline_, *wait)) {
      static_cast<void>(wait.release());  // NOLINT(bugprone-unused-return-value): the scheduler has it
      return;
    }
    wait->outcome = deadline_ ? (*deadline_).outcome.state() : state::cancelled;
    if (wait->outcome != state::pending || port()->admits_late_wait()) wait.release()->post();
  }

  node_ref deadline_;
};

template <class Subject>
concept awaitable_subject = requires(const Subject& subject) {
  { subject.port() } -> std::same_as<driver_port*>;
};

template <awaitable_subject Subject>
class start_wait {
 public:
  using executor_type = aio::any_io_executor;

  explicit start_wait(Subject subject) noexcept : subject_(std::move(subject)) {}

  // Completion tokens that need a timer of their own, such as cancel_after, create it on this executor.
  [[nodiscard]] executor_type get_executor() const { return driver_executor().value_or(no_executor()); }

  template <class Handler>
  void operator()(Handler handler) const {
    if constexpr (requires { subject_.shortcut(); }) {
      if (context_link* const link = subject_.shortcut();
          link != nullptr && !link->is_shut_down() &&
          plain_context(aio::get_associated_executor(handler, link->io()->get_executor())) == link->io())
        return subject_.start_by(*link, handler);
    }
    // The fallback executor is given explicitly, because the default one in Asio 1.38 does not accept posts.
    using home = aio::associated_executor_t<Handler, aio::system_executor>;
    if constexpr (std::same_as<home, aio::system_executor> || !has_context<home>) {
      if (const auto driven_on = driver_executor())
        return subject_.start(handler, entry_of(handler, *driven_on));
    }
    subject_.start(handler, entry_of(handler, aio::system_executor()));
  }

 private:
  [[nodiscard]] std::optional<aio::any_io_executor> driver_executor() const {
    std::optional<aio::any_io_executor> found;
    driver_port* const port = subject_.port();
    if (port == nullptr) return found;
    port->with_driver([&](const driver_base& driver) {
      if (const void* executor = driver.asio_executor(asio_library))
        found = *static_cast<const aio::any_io_executor*>(executor);
    });
    return found;
  }

  Subject subject_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
