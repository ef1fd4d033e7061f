// The initiation behind async_call.
#pragma once

#include <exception>
#include <tuple>
#include <type_traits>
#include <utility>

#include <knell/detail/asio/library.hpp>
#include <knell/detail/asio/wait.hpp>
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

struct start_call {
  template <class Handler, class Call>
  void operator()(Handler completion, const net::any_io_executor& blocking, Call work) const {
    const auto home = net::get_associated_executor(completion, blocking);
    net::post(blocking, [handler = std::move(completion), call = std::move(work), home,
                         busy = track_work(home)]() mutable {
      net::post(home, [done = std::move(handler), outcome = traits_of_call<Call>::run(call)]() mutable {
        std::apply(std::move(done), std::move(outcome));
      });
    });
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
