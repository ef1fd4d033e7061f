// One async_wait. It ends by an outcome, by cancellation, or with its execution context.
//
// Threads: those three may race. Whichever takes `completion_` under `mutex_` ends the wait. The lock is held
// while posting, so a context that is shutting down waits for that before it goes.
#pragma once

#include <concepts>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <knell/detail/asio/cancellation.hpp>
#include <knell/detail/asio/library.hpp>
#include <knell/detail/asio/wait_registry.hpp>
#include <knell/detail/scheduler/node_ref.hpp>
#include <knell/detail/scheduler/watchers.hpp>
#include <knell/detail/util/scope_exit.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

template <class Executor>
concept has_context = requires(const Executor& executor) {
  { net::query(executor, net::execution::context) } -> std::convertible_to<net::execution_context&>;
};

// A copy of the executor that keeps its context running. Executors of the older model are counted by a guard.
template <class Executor>
auto track_work(const Executor& executor) {
  if constexpr (net::execution::is_executor<Executor>::value) {
    return net::prefer(executor, net::execution::outstanding_work_t::tracked);
  } else {
    return net::executor_work_guard<Executor>(executor);
  }
}

template <class Handler, class Executor>
class asio_wait final : public watcher,
                        public abandonable,
                        public std::enable_shared_from_this<asio_wait<Handler, Executor>> {
 public:
  asio_wait(node_ref deadline, Handler handler, const Executor& executor)
      : deadline_(std::move(deadline)),
        completion_(new completion{std::move(handler), executor, track_work(executor)}) {}

  void start() {
    const auto self = this->shared_from_this();
    const state found = deadline_ ? deadline_.core().ask(*deadline_, action::read).state : state::cancelled;
    if (found != state::pending) return post(found);

    scope_exit undo([this] { take(std::unique_lock(mutex_)); });
    if constexpr (has_context<Executor> && !runs_anywhere) {
      net::execution_context& context = net::query(completion_->executor, net::execution::context);
      registry_ = &net::use_service<wait_registry>(context);
      registry_->add(self);
    }
    on_cancellation(completion_->handler, [weak = this->weak_from_this()] {
      if (const auto wait = weak.lock()) wait->cancel();
    });
    if (!deadline_.core().watch(*deadline_, self)) post((*deadline_).outcome.state());
    undo.dismiss();
  }

  void finish(state outcome) override {
    if constexpr (runs_anywhere) {
      if (auto taken = take(std::unique_lock(mutex_))) complete(std::move(taken->handler), outcome);
    } else {
      post(outcome);
    }
  }

  void abandon() noexcept override {
    deadline_.core().unwatch(*deadline_, *this);
    take(std::unique_lock(mutex_));
  }

 private:
  // Such a handler is called where the outcome is found, rather than start Asio's pool of threads for it.
  static constexpr bool runs_anywhere = std::same_as<Executor, net::system_executor>;

  struct completion {
    Handler handler;
    Executor executor;
    decltype(track_work(std::declval<const Executor&>())) work;
  };

  static void complete(Handler handler, state outcome) {
    clear_cancellation(handler);
    const net_error error = outcome == state::pending ? net::error::operation_aborted : net_error();
    std::move(handler)(error, outcome);
  }

  void cancel() {
    deadline_.core().unwatch(*deadline_, *this);
    post((*deadline_).outcome.state());
  }

  void post(state outcome) {
    std::unique_lock lock(mutex_);
    if (!completion_) return;
    const scope_exit ended([&] {
      completion_.reset();  // its work guard touches the context, so it goes while the registry still has us
      take(std::move(lock));
    });
    net::post(completion_->executor, [handler = std::move(completion_->handler), outcome]() mutable {
      complete(std::move(handler), outcome);
    });
  }

  // Ends the wait. Null if it had ended.
  std::unique_ptr<completion> take(std::unique_lock<std::mutex> lock) noexcept {
    if (registry_ != nullptr) std::exchange(registry_, nullptr)->remove(this->shared_from_this());
    auto taken = std::move(completion_);
    lock.unlock();
    return taken;
  }

  const node_ref deadline_;
  std::mutex mutex_;
  std::unique_ptr<completion> completion_;
  wait_registry* registry_ = nullptr;
};

struct start_wait {
  template <class Handler>
  void operator()(Handler handler, const node_ref& deadline) const {
    const auto start = [&]<class Executor>(const Executor& executor) {
      std::make_shared<asio_wait<Handler, Executor>>(deadline, std::move(handler), executor)->start();
    };
    // The fallback is named, since Asio 1.38's own is an executor that takes no posts.
    using home = net::associated_executor_t<Handler, net::system_executor>;
    if constexpr (std::same_as<home, net::system_executor>) {
      if (const auto driven_on = driver_executor(deadline)) return start(*driven_on);
    }
    start(home(net::get_associated_executor(handler, net::system_executor())));
  }

  static std::optional<net::any_io_executor> driver_executor(const node_ref& deadline) {
    std::optional<net::any_io_executor> found;
    if (!deadline) return found;
    deadline.core().port().with_driver([&](const driver_base& driver) {
      if (const void* executor = driver.asio_executor(asio_library))
        found = *static_cast<const net::any_io_executor*>(executor);
    });
    return found;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
