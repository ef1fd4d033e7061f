// The state of one async_wait operation. It ends when there is an outcome, when it is cancelled, or when its
// execution context shuts down.
//
// Threads: those three events may race, and the `operation` base class decides which one wins.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <utility>

#include <knell/detail/asio/cancellation.hpp>
#include <knell/detail/asio/library.hpp>
#include <knell/detail/asio/operation.hpp>
#include <knell/detail/asio/wait_subjects.hpp>
#include <knell/detail/util/scope_exit.hpp>
#include <knell/detail/util/watcher.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

template <wait_subject Subject, class Handler, class Executor, class Entry>
class asio_wait final : public watcher, public operation<Handler, Executor, Entry> {
 public:
  asio_wait(Subject subject, Handler handler, const Executor& executor, const Entry& entry)
      : base(std::move(handler), executor, entry), subject_(std::move(subject)) {}

  void start(const std::shared_ptr<asio_wait>& self) {
    const state found = subject_.read();
    if (found != state::pending) return complete(found);

    scope_exit undo([this] { base::abandon(); });
    this->end_with_context();
    on_cancellation(this->handler(), [weak = std::weak_ptr(self)] {
      if (const auto wait = weak.lock()) wait->cancel();
    });
    if (!subject_.watch(self)) complete(subject_.last_seen());
    undo.dismiss();
  }

  // If the handler has no executor, a post would start Asio's system thread pool. To avoid that, the handler
  // is called on the thread that found the outcome, provided that the subject holds no lock there.
  void finish(std::optional<state> outcome) override {
    if constexpr (std::same_as<Executor, net::system_executor> && Subject::tells_under_no_lock) {
      if (std::optional<Handler> taken = this->take()) {
        clear_cancellation(*taken);
        std::move (*taken)(error_of(outcome), outcome.value_or(state::pending));
      }
    } else {
      complete(outcome);
    }
  }

  void abandon() noexcept override {
    subject_.unwatch(*this);
    base::abandon();
  }

 private:
  using base = operation<Handler, Executor, Entry>;

  static net_error error_of(std::optional<state> outcome) {
    if (!outcome) return net::error::not_found;
    return outcome == state::pending ? net::error::operation_aborted : net_error();
  }

  void complete(std::optional<state> outcome) {
    this->post(error_of(outcome), outcome.value_or(state::pending));
  }

  void cancel() {
    subject_.unwatch(*this);
    complete(subject_.last_seen());
  }

  const Subject subject_;
};

template <wait_subject Subject>
class start_wait {
 public:
  using executor_type = net::any_io_executor;

  explicit start_wait(Subject subject) noexcept : subject_(std::move(subject)) {}

  // Completion tokens that need a timer of their own, such as cancel_after, create it on this executor.
  [[nodiscard]] executor_type get_executor() const {
    return driver_executor().value_or(net::system_executor());
  }

  template <class Handler>
  void operator()(Handler handler) const {
    const auto start = [&]<class Executor, class Entry>(const Executor& executor, const Entry& entry) {
      const auto wait = std::make_shared<asio_wait<Subject, Handler, Executor, Entry>>(
          subject_, std::move(handler), executor, entry);
      wait->start(wait);
    };
    // The fallback executor is given explicitly, because the default one in Asio 1.38 does not accept posts.
    using home = net::associated_executor_t<Handler, net::system_executor>;
    if constexpr (std::same_as<home, net::system_executor> || !has_context<home>) {
      if (const auto driven_on = driver_executor()) return with_executors(handler, *driven_on, start);
    }
    with_executors(handler, net::system_executor(), start);
  }

 private:
  [[nodiscard]] std::optional<net::any_io_executor> driver_executor() const {
    std::optional<net::any_io_executor> found;
    driver_port* const port = subject_.port();
    if (port == nullptr) return found;
    port->with_driver([&](const driver_base& driver) {
      if (const void* executor = driver.asio_executor(asio_library))
        found = *static_cast<const net::any_io_executor*>(executor);
    });
    return found;
  }

  Subject subject_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
