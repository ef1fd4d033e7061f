// Questions about executors, and the choice of the one through which a handler is reached.
#pragma once

#include <concepts>
#include <stdexcept>
#include <type_traits>
#include <typeinfo>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/timers/asio/library.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

template <class Executor>
concept answers_for_context = requires(const Executor& executor) {
  { aio::query(executor, aio::execution::context) } -> std::convertible_to<aio::execution_context&>;
};

// The executor of an any_completion_handler has no context, so it can only be dispatched to from an executor
// that has one.
template <class Executor>
concept has_context = answers_for_context<Executor> || requires(const Executor& executor) {
  { executor.context() } -> std::convertible_to<aio::execution_context&>;
};

template <has_context Executor>
aio::execution_context& context_of(const Executor& executor) {
  if constexpr (answers_for_context<Executor>) {
    return aio::query(executor, aio::execution::context);
  } else {
    return executor.context();
  }
}

// Returns a copy of the executor that keeps its context running. For an executor of Asio's older model, it
// returns an executor_work_guard instead.
template <class Executor>
auto track_work(const Executor& executor) {
  if constexpr (aio::execution::is_executor<Executor>::value) {
    return aio::prefer(executor, aio::execution::outstanding_work_t::tracked);
  } else {
    return aio::executor_work_guard<Executor>(executor);
  }
}

// Returns the executor in what track_work() returned.
decltype(auto) executor_in(const auto& work) {
  if constexpr (requires { work.owns_work(); }) {
    return work.get_executor();
  } else {
    return (work);
  }
}

using plain_executor = aio::io_context::executor_type;

// Returns the executor that a polymorphic one wraps, if it is a `Target`. Older Asio's target() does not
// check.
template <class Target>
const Target* target_of([[maybe_unused]] const auto& executor) noexcept {
#ifdef __cpp_rtti
  if constexpr (requires { executor.target_type() == typeid(Target); }) {
    if (executor.target_type() == typeid(Target)) return executor.template target<Target>();
  }
#endif
  return nullptr;
}

// Returns the io_context if `executor` is, or wraps, its plain executor. That is much cheaper to use
// directly.
template <class Executor>
aio::io_context* plain_context(const Executor& executor) noexcept {
  if constexpr (std::derived_from<Executor, plain_executor>) {
    aio::io_context& context = aio::query(executor, aio::execution::context);
    return executor == context.get_executor() ? &context : nullptr;
  } else {
    const auto* const plain = target_of<plain_executor>(executor);
    return plain != nullptr ? plain_context(*plain) : nullptr;
  }
}

// With ASIO_NO_TS_EXECUTORS, the work of an io_context cannot be counted by hand. It is then treated as any
// other context is.
template <class Executor>
concept counts_work = requires(const Executor& executor) { executor.on_work_started(); };

void start_work([[maybe_unused]] std::same_as<aio::io_context> auto& io) noexcept {
  if constexpr (counts_work<decltype(io.get_executor())>) io.get_executor().on_work_started();
}
void finish_work([[maybe_unused]] std::same_as<aio::io_context> auto& io) noexcept {
  if constexpr (counts_work<decltype(io.get_executor())>) io.get_executor().on_work_finished();
}

// Returns the io_context of an executor whose type shows it, or of the usual ones that a type may hide.
template <class Executor>
aio::io_context* io_context_under([[maybe_unused]] const Executor& executor) noexcept {
  if constexpr (!counts_work<plain_executor>) {  // NOLINT(bugprone-branch-clone)
    return nullptr;
  } else if constexpr (requires {
                         { aio::query(executor, aio::execution::context) } -> std::same_as<aio::io_context&>;
                       }) {
    return &aio::query(executor, aio::execution::context);
  } else if constexpr (std::same_as<Executor, aio::strand<aio::any_io_executor>>) {
    return io_context_under(executor.get_inner_executor());
  } else if constexpr (std::derived_from<Executor, aio::any_io_executor>) {
    if (aio::io_context* const io = plain_context(executor)) return io;
    if (const auto* const inner = target_of<aio::strand<plain_executor>>(executor))
      return io_context_under(*inner);
    const auto* const inner = target_of<aio::strand<aio::any_io_executor>>(executor);
    return inner != nullptr ? io_context_under(*inner) : nullptr;
  } else {
    return nullptr;
  }
}

// Stands in where there is no executor. Asio would take its system executor, and a timer on that would cancel
// an operation from another thread.
struct no_executor {
  [[noreturn]] static void refuse() {
    fail<std::logic_error>(
        "knell: there is no executor to time this operation on; give its scheduler or ledger an asio_driver, "
        "or use knell::cancel_after with a token that has an executor");
  }

  static aio::execution_context& query(aio::execution::context_t /*property*/) { refuse(); }
  static no_executor require(aio::execution::blocking_t::never_t /*property*/) noexcept { return {}; }
  static void execute(const auto& /*function*/) { refuse(); }

  friend bool operator==(const no_executor&, const no_executor&) noexcept = default;
};

template <class Handler>
concept has_executor = !std::same_as<aio::associated_executor_t<Handler, no_executor>, no_executor>;

// The executor to post to: the handler's own if that has a context, and otherwise `fallback`.
template <class Handler, class Fallback>
auto entry_of(const Handler& handler, const Fallback& fallback) {
  if constexpr (has_context<aio::associated_executor_t<Handler, Fallback>>) {
    return aio::get_associated_executor(handler, fallback);
  } else {
    return fallback;
  }
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
