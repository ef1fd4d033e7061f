// Holds a completion handler until its result is ready, by the rules that Asio follows for its own
// operations. The handler's executor is kept running, and memory from its allocator is freed before it is
// called. The handler is never called from inside the initiating function, and it is destroyed if its
// execution context is destroyed first.
//
// Threads: the result, a cancellation and the context's shutdown may race. Whichever takes `waiting_` under
// `mutex_` ends the operation. The lock is held while posting, so a context that is shutting down waits for
// the post to finish.
#pragma once

#include <concepts>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <knell/detail/asio/cancellation.hpp>
#include <knell/detail/asio/library.hpp>
#include <knell/detail/asio/wait_registry.hpp>
#include <knell/detail/util/scope_exit.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

template <class Executor>
concept answers_for_context = requires(const Executor& executor) {
  { net::query(executor, net::execution::context) } -> std::convertible_to<net::execution_context&>;
};

// The executor of an any_completion_handler has no context, so it can only be dispatched to from an executor
// that has one.
template <class Executor>
concept has_context = answers_for_context<Executor> || requires(const Executor& executor) {
  { executor.context() } -> std::convertible_to<net::execution_context&>;
};

template <has_context Executor>
net::execution_context& context_of(const Executor& executor) {
  if constexpr (answers_for_context<Executor>) {
    return net::query(executor, net::execution::context);
  } else {
    return executor.context();
  }
}

// Returns a copy of the executor that keeps its context running. For an executor of Asio's older model, it
// returns an executor_work_guard instead.
template <class Executor>
auto track_work(const Executor& executor) {
  if constexpr (net::execution::is_executor<Executor>::value) {
    return net::prefer(executor, net::execution::outstanding_work_t::tracked);
  } else {
    return net::executor_work_guard<Executor>(executor);
  }
}

// A handler bound to its arguments. Asio reads the two member types to find the handler's executor and
// allocator.
template <class Handler, class Executor, class... Result>
struct bound_handler {
  using executor_type = Executor;
  using allocator_type = net::associated_allocator_t<Handler>;

  Handler handler;
  Executor executor;
  std::tuple<Result...> result;

  [[nodiscard]] executor_type get_executor() const noexcept { return executor; }
  [[nodiscard]] allocator_type get_allocator() const noexcept {
    return net::get_associated_allocator(handler);
  }

  void operator()() {
    clear_cancellation(handler);
    std::apply(std::move(handler), std::move(result));
  }
};

// The handler runs on `Executor`, which it reaches through a post to `Entry`. The two are the same if
// `Executor` has a context.
template <class Handler, class Executor, has_context Entry>
class operation : public abandonable,
                  public std::enable_shared_from_this<operation<Handler, Executor, Entry>> {
 public:
  operation(Handler handler, const Executor& executor, const Entry& entry) {
    const auto allocator = net::get_associated_allocator(handler);
    waiting_ = std::allocate_shared<waiting>(allocator, std::move(handler), executor, entry);
  }
  operation(const operation&) = delete;
  operation& operator=(const operation&) = delete;
  virtual ~operation() = default;

  void abandon() noexcept override { take(std::unique_lock(mutex_)); }

 protected:
  struct waiting {
    waiting(Handler users, const Executor& home, const Entry& way_in)
        : handler(std::move(users)),
          executor(home),
          entry(way_in),
          work(track_work(home)),
          entry_work(track_work(way_in)) {}

    Handler handler;
    Executor executor;
    Entry entry;
    decltype(track_work(std::declval<const Executor&>())) work;
    decltype(track_work(std::declval<const Entry&>())) entry_work;
  };

  // Call handler() and end_with_context() only before any other thread can reach this operation.
  [[nodiscard]] const Handler& handler() const noexcept { return waiting_->handler; }

  void end_with_context() {
    if constexpr (!std::same_as<Entry, net::system_executor>) {
      registry_ = &net::use_service<wait_registry>(context_of(waiting_->entry));
      registry_->add(this->shared_from_this());
    }
  }

  // Posts the handler with its result. Does nothing if the operation has already ended.
  template <class... Result>
  void post(Result... result) {
    std::unique_lock lock(mutex_);
    if (!waiting_) return;
    // Destroying the work guards touches the context, so it must happen while this operation is still in the
    // registry.
    const scope_exit ended([&] { take(std::move(lock)); });
    waiting local = std::move(*std::exchange(waiting_, nullptr));
    net::post(local.entry, bound_handler<Handler, Executor, Result...>{
                               std::move(local.handler), local.executor, {std::move(result)...}});
  }

  // Ends the operation and returns its handler, or nothing if it had already ended.
  std::optional<Handler> take() {
    const std::shared_ptr<waiting> taken = take(std::unique_lock(mutex_));
    return taken ? std::optional<Handler>(std::move(taken->handler)) : std::nullopt;
  }

 private:
  std::shared_ptr<waiting> take(std::unique_lock<std::mutex> lock) noexcept {
    if (registry_ != nullptr) std::exchange(registry_, nullptr)->remove(this->shared_from_this());
    auto taken = std::move(waiting_);
    lock.unlock();
    return taken;
  }

  std::mutex mutex_;
  std::shared_ptr<waiting> waiting_;
  wait_registry* registry_ = nullptr;
};

// Calls `start` with the handler's executor and the executor to post to. `fallback` replaces the first if the
// handler has no executor, and the second if the handler's executor has no context.
template <class Handler, class Fallback>
void with_executors(const Handler& handler, const Fallback& fallback, const auto& start) {
  const auto home = net::get_associated_executor(handler, fallback);
  if constexpr (has_context<std::remove_const_t<decltype(home)>>) {
    start(home, home);
  } else {
    start(home, fallback);
  }
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
