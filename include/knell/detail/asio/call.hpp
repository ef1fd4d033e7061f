// The state of one async_call operation.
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

#include <knell/detail/asio/library.hpp>
#include <knell/detail/asio/operation.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

template <class Result>
struct call_traits {
  using signature = void(std::exception_ptr, Result);

  static std::tuple<std::exception_ptr, Result> run(auto& call) {
    Result result{};
    // A default verdict is `won`, which a handler that overlooks the error must not see.
    if constexpr (std::is_same_v<Result, verdict>) result = verdict::unknown;
    std::exception_ptr error = attempt([&] { result = call(); });
    return {std::move(error), std::move(result)};
  }
};

template <>
struct call_traits<void> {
  using signature = void(std::exception_ptr);

  static std::tuple<std::exception_ptr> run(auto& call) { return {attempt(call)}; }
};

template <class Call>
using traits_of_call = call_traits<std::remove_cvref_t<std::invoke_result_t<Call&>>>;

template <class Handler, class Executor, class Entry, class Call>
class asio_call final : public operation<Handler, Executor, Entry> {
 public:
  asio_call(Call call, Handler handler, const Executor& executor, const Entry& entry)
      : base(std::move(handler), executor, entry), call_(std::move(call)) {}

  // If `blocking` destroys the job without running it, the completion handler is destroyed too.
  static void start(const std::shared_ptr<asio_call>& self, const net::any_io_executor& blocking) {
    const std::shared_ptr<asio_call> job(self.get(), [self](asio_call* same) { same->abandon(); });
    self->end_with_context();
    net::post(blocking, [job] { job->run(); });
  }

  void abandon() noexcept override {
    const std::scoped_lock lock(running_);
    is_abandoned_ = true;
    base::abandon();
  }

 private:
  using base = operation<Handler, Executor, Entry>;

  void run() {
    const std::scoped_lock lock(running_);
    if (is_abandoned_ || !call_) return;
    auto outcome = traits_of_call<Call>::run(*call_);
    call_.reset();
    std::apply([this](auto&... result) { this->post(std::move(result)...); }, outcome);
  }

  std::recursive_mutex running_;  // recursive, because the call itself may destroy the context
  bool is_abandoned_ = false;
  std::optional<Call> call_;
};

struct start_call {
  using executor_type = net::any_io_executor;

  net::any_io_executor blocking;

  [[nodiscard]] executor_type get_executor() const noexcept { return blocking; }

  template <class Handler, class Call>
  void operator()(Handler handler, Call call) const {
    with_executors(
        handler, blocking, [&]<class Executor, class Entry>(const Executor& executor, const Entry& entry) {
          using started = asio_call<Handler, Executor, Entry, Call>;
          started::start(std::make_shared<started>(std::move(call), std::move(handler), executor, entry),
                         blocking);
        });
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
