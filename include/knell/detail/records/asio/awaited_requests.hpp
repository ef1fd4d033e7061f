// The requests of a ledger and of offers, as Asio operations. Each is the request that the blocking member of
// the same name makes, and shares its commit with whatever other requests are waiting.
//
// Each completes with `void(exception_ptr, result)`, as async_call does, and never from inside the call. It
// completes on the token's executor, or else on that of the asio_driver, or else on Asio's system executor.
// It copies its arguments. If it is cancelled, or the ledger is destroyed, before it has begun, it does
// nothing and completes with `operation_aborted`. If its context is destroyed, its handler is destroyed too.
//
// Threads: thread-safe. The store is called on threads that the ledger starts, and never on the executor.
#pragma once

#include <concepts>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/records/topic/key_waits.hpp>
#include <knell/detail/records/topic/request.hpp>
#include <knell/detail/timers/asio/call.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/asio/wait.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
class ledger;
class offers;
}  // namespace knell::inline KNELL_DETAIL_ABI

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

// It owns the arguments to which its request refers, so a context that is destroyed need not wait for it.
template <class Answer, class Arguments>
class awaited_request final : public call_operation<Answer>, public ticket_for<Answer> {
 public:
  explicit awaited_request(Arguments given) : arguments(std::move(given)) { this->is_awaited = true; }

  const Arguments arguments;

  bool try_begin() override { return call_operation<Answer>::try_begin(); }
  void cancel() override { call_operation<Answer>::cancel(); }

  void finish() override {
    this->post(this->error ? call_traits<Answer>::failed(std::exchange(this->error, nullptr))
                           : std::tuple(std::exception_ptr(), std::move(this->answer)));
  }
};

// The subject of a start_wait. `Make` is a member of ledger_requests or of offer_requests.
template <class Source, class Answer, class Make, class Arguments>
struct request_to_await {
  Source* source;
  Make make;
  Arguments arguments;

  [[nodiscard]] driver_port* port() const { return &access::waits(*source)->port; }

  void start(auto& handler, const auto& entry) const {
    const auto asked = std::make_shared<awaited_request<Answer, Arguments>>(arguments);
    asked->begin_call(handler, entry);
    const std::exception_ptr error = attempt([&] {
      asked->ask(std::apply(make, asked->arguments));
      access::start(*source, asked);
    });
    if (error) asked->post(call_traits<Answer>::failed(error));
  }
};

// A token such as use_awaitable starts the operation later, so text is copied now.
template <class Argument>
using owned = std::conditional_t<std::same_as<Argument, std::string_view>, std::string, Argument>;

template <class Token, class Source, class Answer, class... Parameters>
auto await_request(Token& token, Source& source, keyed_request<Answer> (*make)(Parameters...),
                   const std::remove_cvref_t<Parameters>&... arguments) {
  using kept = std::tuple<owned<std::remove_cvref_t<Parameters>>...>;
  return aio::async_initiate<Token, typename call_traits<Answer>::signature>(
      start_wait(request_to_await<Source, Answer, decltype(make), kept>{&source, make, kept(arguments...)}),
      token);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI

namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_ASIO_ABI {

template <std::derived_from<ledger> Ledger, class Token>
auto async_open(Ledger& orders, std::string_view key, const detail::timeout_or_time& due, Token&& token) {
  return detail::await_request<Token>(token, orders, detail::ledger_requests::open, key, due, {});
}

template <std::derived_from<ledger> Ledger, class Token>
auto async_open(Ledger& orders, std::string_view key, const detail::timeout_or_time& due,
                std::string_view payload, Token&& token) {
  return detail::await_request<Token>(token, orders, detail::ledger_requests::open, key, due, payload);
}

template <std::derived_from<ledger> Ledger, class Token>
auto async_settle(Ledger& orders, std::string_view key, std::string_view event_id, Token&& token) {
  return detail::await_request<Token>(token, orders, detail::ledger_requests::settle, key, event_id,
                                      std::nullopt);
}

template <std::derived_from<ledger> Ledger, class Token>
auto async_settle(Ledger& orders, std::string_view key, std::string_view event_id,
                  std::optional<detail::saturating_time> happened_at, Token&& token) {
  return detail::await_request<Token>(token, orders, detail::ledger_requests::settle, key, event_id,
                                      happened_at);
}

template <std::derived_from<ledger> Ledger, class Token>
auto async_cancel(Ledger& orders, std::string_view key, Token&& token) {
  return detail::await_request<Token>(token, orders, detail::ledger_requests::cancel, key);
}

template <std::derived_from<ledger> Ledger, class Token>
auto async_reschedule(Ledger& orders, std::string_view key, detail::saturating_time due, Token&& token) {
  return detail::await_request<Token>(token, orders, detail::ledger_requests::reschedule, key, due,
                                      std::nullopt);
}

template <std::derived_from<ledger> Ledger, class Token>
auto async_reschedule(Ledger& orders, std::string_view key, detail::saturating_time due,
                      detail::saturating_time expected_due, Token&& token) {
  return detail::await_request<Token>(token, orders, detail::ledger_requests::reschedule, key, due,
                                      expected_due);
}

template <std::derived_from<ledger> Ledger, class Token>
auto async_amend(Ledger& orders, std::string_view key, std::string_view payload, Token&& token) {
  return detail::await_request<Token>(token, orders, detail::ledger_requests::amend, key, payload);
}

template <std::derived_from<ledger> Ledger, class Token>
auto async_find(Ledger& orders, std::string_view key, Token&& token) {
  return detail::await_request<Token>(token, orders, detail::ledger_requests::find, key);
}

template <std::derived_from<offers> Offers, class Token>
auto async_open(Offers& jobs, std::string_view key, Token&& token) {
  return detail::await_request<Token>(token, jobs, detail::offer_requests::open, key, {});
}

template <std::derived_from<offers> Offers, class Token>
auto async_open(Offers& jobs, std::string_view key, std::string_view payload, Token&& token) {
  return detail::await_request<Token>(token, jobs, detail::offer_requests::open, key, payload);
}

template <std::derived_from<offers> Offers, class Token>
auto async_accept(Offers& jobs, std::string_view key, std::string_view contractor, Token&& token) {
  return detail::await_request<Token>(token, jobs, detail::offer_requests::accept, key, contractor);
}

template <std::derived_from<offers> Offers, class Token>
auto async_decline(Offers& jobs, std::string_view key, std::string_view contractor, Token&& token) {
  return detail::await_request<Token>(token, jobs, detail::offer_requests::decline, key, contractor);
}

template <std::derived_from<offers> Offers, class Token>
auto async_release(Offers& jobs, std::string_view key, std::string_view contractor, Token&& token) {
  return detail::await_request<Token>(token, jobs, detail::offer_requests::release, key, contractor);
}

template <std::derived_from<offers> Offers, class Token>
auto async_withdraw(Offers& jobs, std::string_view key, Token&& token) {
  return detail::await_request<Token>(token, jobs, detail::offer_requests::withdraw, key);
}

template <std::derived_from<offers> Offers, class Token>
auto async_find(Offers& jobs, std::string_view key, Token&& token) {
  return detail::await_request<Token>(token, jobs, detail::offer_requests::find, key);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_ASIO_ABI
