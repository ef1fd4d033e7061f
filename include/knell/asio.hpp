// Asio integration: timers, a driver that runs on an executor, coroutines as handlers, and operations
// that wait for an outcome or for a blocking call. `detail::aio` is standalone Asio, or Boost.Asio if the
// whole program defines KNELL_BOOST_ASIO.
//
// spawn_on, and the wait for a ledger's key, are in detail/records/asio/operations.hpp. They come with this
// header only in a file that also includes a header of the ledger or offers, before or after it.
//
// Threads: everything here works on an io_context that several threads run.
#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include <knell/asio/timer.hpp>
#include <knell/deadline.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/timers/asio/call.hpp>
#include <knell/detail/timers/asio/cancel_after.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/asio/sources.hpp>
#include <knell/detail/timers/asio/timer_service.hpp>
#include <knell/detail/timers/asio/wait.hpp>
#include <knell/pollable.hpp>
#include <knell/scheduler.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_ASIO_ABI {

// Drives any number of schedulers, ledgers and offers, and keeps the executor running while work may be
// pending, which for a ledger or offers is always.
//
// A scheduler's handlers, and all asynchronous handlers, start on the executor. A ledger or offers that is
// the driver's only source is polled there too. Among several sources, it is polled on threads of the
// driver's, which also run its blocking handlers, so that it holds up no other.
//
// A turn on the executor runs at most 128 of a scheduler's handlers, or claims one batch. On a busy context,
// a source with a backlog goes on taking turns for half as long as it had to wait for the last.
class asio_driver {
 public:
  template <pollable... Sources>
  explicit(sizeof...(Sources) == 0)
      asio_driver(const detail::aio::any_io_executor& executor, Sources&... sources)
      : sources_(executor) {
    (sources_.add(sources, sizeof...(sources) == 1), ...);
  }
  explicit asio_driver(detail::execution_context auto& context, pollable auto&... sources)
      : asio_driver(context.get_executor(), sources...) {}

  // These and the destructor behave as those of thread_driver do. Asynchronous handlers can finish only while
  // their executor runs, so call stop() from a thread that their executor does not need.
  void add(pollable auto& source) { sources_.add(source, false); }
  bool stop(detail::saturating_duration patience) { return sources_.stop(patience.get()); }

 private:
  detail::asio_sources sources_;
};

// Returns the scheduler that an execution context has of its own. It needs no driver: its handlers run on the
// context, one at a time, and keep it running. It lives as long as the context, and destroys its handlers
// with the context's.
template <detail::has_context Executor>
scheduler& scheduler_of(const Executor& executor) {
  return detail::timer_service::of(executor).driven_scheduler(executor);
}
scheduler& scheduler_of(detail::execution_context auto& context) {
  return scheduler_of(context.get_executor());
}

// Completes with `void(error_code, state)` once the deadline is decided, and never from inside this call. If
// the wait is cancelled, the driver stops or the scheduler is destroyed first, it completes with
// `operation_aborted` and `pending`. Cancelling the wait does not cancel the deadline.
//
// It completes on the token's executor. If the token has none, it uses the executor of the scheduler's
// asio_driver.
template <class Token>
auto async_wait(const deadline& handle, Token&& token) {
  return detail::aio::async_initiate<Token, void(detail::aio_error, state)>(
      detail::start_wait(detail::awaited_deadline(detail::access::reference(handle))), token);
}

// Adapts a completion token, so that its operation gets terminal cancellation if it has not completed within
// `span` of starting. It needs Asio 1.19 or later. The operation throws std::logic_error if neither it nor
// the token has an executor.
#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
template <class Token>
[[nodiscard]] auto cancel_after(detail::saturating_duration span, Token&& token) {
  return detail::timed_token<std::decay_t<Token>>{nullptr, span.get(), std::forward<Token>(token)};
}

// The same, by the clock of `source`.
template <class Token>
[[nodiscard]] auto cancel_after(scheduler& source, detail::saturating_duration span, Token&& token) {
  return detail::timed_token<std::decay_t<Token>>{&source, span.get(), std::forward<Token>(token)};
}
#endif

// Runs `call`, such as a request to a ledger, on the `blocking` executor. Completes with
// `void(exception_ptr, result)` on the token's executor, or on `blocking` if the token has none. If `call`
// throws, the result is value-initialised, except that a verdict is `verdict::unknown`.
//
// A call that is cancelled before it has begun is not made, and completes with `operation_aborted`. After
// that it cannot be cancelled, so its result is never lost. If either execution context is destroyed first,
// the completion handler is destroyed too, but only after a call that has already begun has returned.
template <std::invocable Call, class Token>
auto async_call(detail::aio::any_io_executor blocking, Call call, Token&& token) {
  return detail::aio::async_initiate<Token, typename detail::traits_of_call<Call>::signature>(
      detail::start_call{std::move(blocking)}, token, std::move(call));
}

}  // namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_ASIO_ABI

#define KNELL_DETAIL_HAS_ASIO
#ifdef KNELL_DETAIL_HAS_HANDLERS
#include <knell/detail/records/asio/operations.hpp>
#endif
