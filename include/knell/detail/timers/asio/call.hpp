// The state of one async_call operation, and what a ledger's awaited requests have in common with it.
//
// Threads: the call runs with `running_` locked. A context that is shutting down waits for that mutex,
// because the call may use something that its completion handler owns, such as a coroutine's locals.
#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/held_handler.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/asio/operation.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

// What use_awaitable throws for an error code.
#ifdef KNELL_BOOST_ASIO
using aio_exception = ::boost::system::system_error;
#else
using aio_exception = ::asio::system_error;
#endif

template <class Result>
struct call_traits {
  using signature = void(std::exception_ptr, Result);
  using arguments = std::tuple<std::exception_ptr, Result>;

  static arguments failed(std::exception_ptr error) { return {std::move(error), Result{}}; }

  static arguments run(auto& call) {
    arguments outcome = failed(nullptr);
    std::get<0>(outcome) = attempt([&] { std::get<1>(outcome) = call(); });
    return outcome;
  }
};

template <>
struct call_traits<void> {
  using signature = void(std::exception_ptr);
  using arguments = std::tuple<std::exception_ptr>;

  static arguments failed(std::exception_ptr error) { return {std::move(error)}; }
  static arguments run(auto& call) { return {attempt(call)}; }
};

template <class Call>
using result_of_call = std::remove_cvref_t<std::invoke_result_t<Call&>>;

template <class Call>
using traits_of_call = call_traits<result_of_call<Call>>;

// An operation that has side effects. It can be cancelled only until it has begun, so no result is lost.
template <class Result>
class call_operation : public operation<typename call_traits<Result>::arguments> {
 public:
  void begin_call(auto& handler, const auto& entry) {
    const std::weak_ptr self = std::static_pointer_cast<call_operation>(this->shared_from_this());
    on_cancellation(handler, self, [](const std::weak_ptr<call_operation>& weak, const void* /*slot*/) {
      if (const auto pending = weak.lock()) pending->cancel();
    });
    this->mark_in_flight(context_of(entry));
    this->begin(handler, entry);
  }

  void cancel() {
    this->post_unless_begun(
        call_traits<Result>::failed(std::make_exception_ptr(aio_exception(aio::error::operation_aborted))));
  }
};

template <class Call>
class asio_call final : public call_operation<result_of_call<Call>> {
 public:
  explicit asio_call(Call call) : call_(std::move(call)) {}

  // If `blocking` destroys the job without running it, the completion handler is destroyed too.
  static void start(const std::shared_ptr<asio_call>& self, auto& handler, const auto& entry,
                    const aio::any_io_executor& blocking) {
    const std::shared_ptr<asio_call> job(self.get(), [self](asio_call* same) { same->abandon(); });
    self->begin_call(handler, entry);
    aio::post(blocking, [job] { job->run(); });
  }

  void abandon() noexcept override {
    const std::scoped_lock lock(running_);
    call_operation<result_of_call<Call>>::abandon();
  }

 private:
  void run() {
    const std::scoped_lock lock(running_);
    if (!call_ || !this->try_begin()) return;
    auto outcome = traits_of_call<Call>::run(*call_);  // NOLINT(bugprone-unchecked-optional-access)
    call_.reset();
    this->post(std::move(outcome));
  }

  std::recursive_mutex running_;  // recursive, because the call itself may destroy the context
  std::optional<Call> call_;
};

struct start_call {
  using executor_type = aio::any_io_executor;

  aio::any_io_executor blocking;

  [[nodiscard]] executor_type get_executor() const noexcept { return blocking; }

  template <class Handler, class Call>
  void operator()(Handler handler, Call call) const {
    const auto entry = entry_of(handler, blocking);
    asio_call<Call>::start(std::make_shared<asio_call<Call>>(std::move(call)), handler, entry, blocking);
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
