// The public operations that need both Asio and a ledger: spawn_on, async_wait for a key, and the awaited
// requests, which have a file of their own.
//
// Threads: an attempt's coroutine and its cancellation run on that attempt's strand, since a cancellation
// signal is not thread-safe.
#pragma once

#include <array>
#include <chrono>
#include <concepts>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include <knell/detail/base/access.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/records/asio/awaited_requests.hpp>
#include <knell/detail/records/topic/key_waits.hpp>
#include <knell/detail/records/types/job_state.hpp>
#include <knell/detail/records/types/limits.hpp>
#include <knell/detail/records/types/stop_state.hpp>
#include <knell/detail/timers/asio/lasting_executor.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/asio/operation.hpp>
#include <knell/detail/timers/asio/wait.hpp>
#include <knell/handler.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

constexpr std::array<state, 3> outcomes_of(state /*any*/) noexcept {
  return {state::settled, state::cancelled, state::expired};
}
constexpr std::array<job_state, 3> outcomes_of(job_state /*any*/) noexcept {
  return {job_state::accepted, job_state::exhausted, job_state::withdrawn};
}

// `State` is a ledger's or a job's. Its first value stands for no outcome.
template <class State>
class awaited_key {
 public:
  awaited_key(std::shared_ptr<key_waits> waits, std::string key)
      : waits_(std::move(waits)), key_(std::move(key)) {
    check_text("the key", key_);
  }

  [[nodiscard]] driver_port* port() const noexcept { return &waits_->port; }

  void start(auto& handler, const auto& entry) const {
    const auto wait = std::make_shared<key_wait>(waits_, key_);
    scope_exit undo([&] { wait->abandon(); });
    on_cancellation(handler, std::weak_ptr(wait),
                    [](const std::weak_ptr<key_wait>& weak, const void* /*slot*/) {
                      if (const auto pending = weak.lock()) pending->cancel();
                    });
    wait->begin(handler, entry);
    if (!waits_->add(key_, wait)) {
      if (!port()->admits_late_wait()) return;
      wait->finish("");
    }
    undo.dismiss();
  }

 private:
  class key_wait final : public key_watcher, public operation<std::tuple<aio_error, State>> {
   public:
    key_wait(std::shared_ptr<key_waits> waits, std::string key)
        : among_(std::move(waits)), of_(std::move(key)) {}

    void finish(std::optional<std::string_view> outcome) override {
      for (const State each : outcomes_of(State())) {
        if (outcome == to_string(each)) return this->post({aio_error(), each});
      }
      this->post(
          {outcome ? aio_error(aio::error::operation_aborted) : aio_error(aio::error::not_found), State()});
    }

    void cancel() {
      among_->remove(of_, *this);
      finish("");
    }

    void abandon() noexcept override {
      among_->remove(of_, *this);
      operation<std::tuple<aio_error, State>>::abandon();
    }

   private:
    std::shared_ptr<key_waits> among_;
    std::string of_;
  };

  std::shared_ptr<key_waits> waits_;
  std::string key_;
};

#ifdef KNELL_DETAIL_COROUTINES

template <class Coroutine, class Subject, class... Answer>
class spawned_attempt : public std::enable_shared_from_this<spawned_attempt<Coroutine, Subject, Answer...>> {
 public:
  spawned_attempt(std::shared_ptr<Coroutine> coroutine, const Subject& subject,
                  basic_completion<Answer...> done)
      : coroutine_(std::move(coroutine)), subject_(subject), done_(std::move(done)), signal_(done_.stop()) {}
  spawned_attempt(const spawned_attempt&) = delete;
  spawned_attempt& operator=(const spawned_attempt&) = delete;

  // Removes the stop callback, because the context may be shutting down and nothing may be posted to it after
  // this.
  ~spawned_attempt() { on_stop(nullptr); }

  void start(const aio::any_io_executor& executor) {
    const aio::any_io_executor strand = aio::make_strand(executor);
    aio::post(strand, [self = this->shared_from_this(), strand] {
      if (const auto error = attempt([&] { self->spawn(strand); })) self->done_(error);
    });
  }

 private:
  void on_stop(std::function<void()> callback) {
    if (const auto& state = access::inside(signal_)) state->on_request(std::move(callback));
  }

  // This is a separate coroutine so that the answer's type needs no default constructor.
  aio::awaitable<void> run() {
    if constexpr (sizeof...(Answer) == 0) {
      co_await (*coroutine_)(subject_);
      done_();
    } else {
      auto answer = co_await (*coroutine_)(subject_);
      done_(std::move(answer));
    }
  }

  void spawn(const aio::any_io_executor& strand) {
    auto on_end = [self = this->shared_from_this()](const std::exception_ptr& error) {
      if (error) self->done_(error);
    };
#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
    aio::co_spawn(strand, run(), aio::bind_cancellation_slot(cancellation_.slot(), std::move(on_end)));
    on_stop([strand, weak = this->weak_from_this()] {
      aio::post(strand, [weak] {
        // Asking the signal counts as having been shown it, which a cancelled coroutine has.
        const auto self = weak.lock();
        if (self && self->signal_.requested()) self->cancellation_.emit(aio::cancellation_type::terminal);
      });
    });
#else
    aio::co_spawn(strand, run(), std::move(on_end));
#endif
  }

  std::shared_ptr<Coroutine> coroutine_;  // a lambda's captures must outlive its coroutine
  const Subject& subject_;                // `done_` keeps the subject alive
  basic_completion<Answer...> done_;
  stop_signal signal_;
#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
  aio::cancellation_signal cancellation_;
#endif
};

template <class Coroutine>
class spawning_handler {
 public:
  spawning_handler(const aio::any_io_executor& executor, Coroutine coroutine)
      : executor_(std::make_shared<lasting_executor>(executor)),
        coroutine_(std::make_shared<Coroutine>(std::move(coroutine))) {}

  // Once the context has been destroyed, the effect is left for another instance.
  template <class Subject, class... Answer>
  void operator()(const Subject& subject, const basic_completion<Answer...>& done) const {
    const auto made =
        std::make_shared<spawned_attempt<Coroutine, Subject, Answer...>>(coroutine_, subject, done);
    if (!executor_->use([&](const aio::any_io_executor& executor) { made->start(executor); }))
      done(std::make_exception_ptr(retry_after(std::chrono::seconds(1))));
  }

 private:
  std::shared_ptr<lasting_executor> executor_;
  std::shared_ptr<Coroutine> coroutine_;
};

#endif

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI

namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_ASIO_ABI {

// Completes with `void(error_code, state)` once any instance has decided the key. The ledger's driver, or
// else its polls, read the store once for all waits, every `max_idle` unless thousands are idle. The error is
// `not_found` if the key does not exist, and `operation_aborted` if the driver stops or the ledger is
// destroyed.
//
// If the token has no executor, the wait uses that of the ledger's asio_driver, or else Asio's system
// executor.
template <std::derived_from<ledger> Ledger, class Token>
auto async_wait(const Ledger& orders, std::string_view key, Token&& token) {
  return detail::aio::async_initiate<Token, void(detail::aio_error, state)>(
      detail::start_wait(detail::awaited_key<state>(detail::access::waits(orders), std::string(key))), token);
}

// The same for a job, with `void(error_code, job_state)`, once it is accepted, exhausted or withdrawn.
template <std::derived_from<offers> Offers, class Token>
auto async_wait(const Offers& jobs, std::string_view key, Token&& token) {
  return detail::aio::async_initiate<Token, void(detail::aio_error, job_state)>(
      detail::start_wait(detail::awaited_key<job_state>(detail::access::waits(jobs), std::string(key))),
      token);
}

// Turns a coroutine into an asynchronous handler. The coroutine either takes an effect and returns
// `awaitable<void>`, or returns the answer to a last check or a pick. Each attempt runs on its own strand of
// `executor`. With Asio 1.19 or later, the attempt's stop_signal arrives as terminal cancellation.
#ifdef KNELL_DETAIL_COROUTINES
template <std::copy_constructible Coroutine>
auto spawn_on(const detail::aio::any_io_executor& executor, Coroutine coroutine) {
  return detail::spawning_handler<Coroutine>(executor, std::move(coroutine));
}
#endif

}  // namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_ASIO_ABI
