// knell on Asio: a driver that runs on an executor, coroutines as handlers, waiting for an outcome, and
// awaiting a call that blocks. `detail::net` is standalone Asio, or Boost's if the whole program defines
// KNELL_BOOST_ASIO.
//
// Threads: all work on an io_context that several threads run.
#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <knell/deadline.hpp>
#include <knell/detail/asio/call.hpp>
#include <knell/detail/asio/library.hpp>
#include <knell/detail/asio/loop.hpp>
#include <knell/detail/asio/spawn.hpp>
#include <knell/detail/asio/wait.hpp>
#include <knell/detail/util/access.hpp>
#include <knell/pollable.hpp>
#include <knell/scheduler.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
class ledger;  // so that a program with only a scheduler does not compile it
}  // namespace knell::inline KNELL_DETAIL_ABI

namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_ASIO_ABI {

// Polls on an executor, in bounded slices, one at a time. It keeps one timer, armed for the next wake-up, and
// keeps the executor busy only while something is pending. Destroy it before its pollable and its context.
class asio_driver {
 public:
  // Throws std::logic_error if `source` has a driver already.
  asio_driver(detail::net::any_io_executor executor, pollable auto& source)
      : loop_(std::make_shared<detail::asio_loop>(std::move(executor))) {
    loop_->start(detail::source_of(source));
  }
  asio_driver(const asio_driver&) = delete;
  asio_driver& operator=(const asio_driver&) = delete;

  // As thread_driver's. Asynchronous handlers end only if their executor goes on running, so call stop() from
  // a thread that is not needed for that.
  ~asio_driver() { loop_->release(); }
  bool stop(detail::saturating_duration patience) { return std::shared_ptr(loop_)->stop(patience.get()); }

 private:
  std::shared_ptr<detail::asio_loop> loop_;
};

// Completes with `void(error_code, state)` once the deadline is decided, and never from inside this call.
// If the wait is cancelled or the scheduler destroyed first, that is `operation_aborted` and `pending`.
// Cancelling the wait leaves the deadline alone.
//
// It completes on the token's executor. A token that has none takes the scheduler's asio_driver's.
template <class Token>
auto async_wait(const deadline& handle, Token&& token) {
  return detail::net::async_initiate<Token, void(detail::net_error, state)>(
      detail::start_wait(detail::deadline_subject(detail::access::reference(handle))), token);
}

// As above, once the key is decided on any instance. The ledger's driver reads the store for all waits at
// once, each `max_idle`. A key that does not exist is `not_found`, and a driver that stops is
// `operation_aborted`. Throws std::logic_error if the ledger has no driver.
//
// A token with no executor takes that of the ledger's asio_driver, or else Asio's system executor.
template <std::derived_from<ledger> Ledger, class Token>
auto async_wait(const Ledger& orders, std::string_view key, Token&& token) {
  return detail::net::async_initiate<Token, void(detail::net_error, state)>(
      detail::start_wait(detail::key_subject(detail::access::waits(orders), std::string(key))), token);
}

// Runs `call`, such as a ledger's, on the `blocking` executor, and completes on the token's executor with
// `void(exception_ptr, result)`. A token that has none completes on `blocking`. With an exception, the result
// is a default one, or `verdict::unknown`. The call cannot be cancelled, so its answer is never lost.
// If either context is destroyed first, so is the handler, once a call that has begun has returned.
template <std::invocable Call, class Token>
auto async_call(detail::net::any_io_executor blocking, Call call, Token&& token) {
  return detail::net::async_initiate<Token, typename detail::traits_of_call<Call>::signature>(
      detail::start_call{std::move(blocking)}, token, std::move(call));
}

// Makes an asynchronous handler of a coroutine that takes an effect and returns `awaitable<void>`, or of one
// that answers a last check or a pick. Each attempt runs on a strand of its own on `executor`. Its
// stop_signal arrives as terminal cancellation, from Asio 1.19 on.
#ifdef KNELL_DETAIL_COROUTINES
template <std::copy_constructible Coroutine>
auto spawn_on(detail::net::any_io_executor executor, Coroutine coroutine) {
  return detail::spawning_handler<Coroutine>(std::move(executor), std::move(coroutine));
}
#endif

}  // namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_ASIO_ABI
