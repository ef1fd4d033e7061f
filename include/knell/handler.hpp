// The types that a handler uses to talk to the worker: the stop signal, the completion of an asynchronous
// handler, and the exceptions that control whether and when the handler is retried.
//
// Threads: a stop_signal and a completion may be copied, kept and used on any thread, even after their ledger
// has been destroyed.
#pragma once

#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/records/types/stop_state.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// Tells a handler that its attempt has timed out or lost its lease, or that its driver is stopping. Once
// requested() has returned true, the effect stays owed, whether the handler returns or throws.
class stop_signal {
 public:
  [[nodiscard]] bool requested() const { return inside_ && inside_->show(); }

 private:
  friend detail::access;

  std::shared_ptr<detail::stop_state> inside_;
};

// Throw this from a handler to be called again after `pause`. The call that threw does not use up an attempt.
class retry_after : public std::runtime_error {
 public:
  // Throws std::invalid_argument if `pause` is `never`. A zero or negative pause means the shortest possible
  // pause.
  explicit retry_after(detail::saturating_duration pause)
      : std::runtime_error("knell: the handler asked to be tried again later"), pause_(pause.get()) {
    if (pause_ == (duration::max)()) {
      detail::fail<std::invalid_argument>(
          "knell: retry_after's pause must be finite; to park, throw give_up");
    }
  }

  [[nodiscard]] duration pause() const noexcept { return pause_; }

 private:
  duration pause_;
};

// As retry_after, but no instance starts any effect of that name until `pause` has passed, or 100 ms if that
// is longer. Throw it when a provider answers 429.
class throttled : public retry_after {
 public:
  using retry_after::retry_after;
};

// Throw this from a handler to park the effect at once, with `reason` as its error. A parked effect is not
// tried again until an operator retries it.
class give_up : public std::runtime_error {
 public:
  explicit give_up(const std::string& reason) : std::runtime_error(reason) {}
};

namespace detail {

template <class... Answer>
class receiver {
 public:
  receiver() = default;
  receiver(const receiver&) = delete;
  receiver& operator=(const receiver&) = delete;
  virtual ~receiver() = default;

  virtual void succeed(Answer... answer) noexcept = 0;
  virtual void fail(const std::exception_ptr& error) noexcept = 0;
  [[nodiscard]] virtual stop_signal stop() const noexcept = 0;
};

// Converts an answer to the type that the completion `to` takes, and forwards it there.
template <class Wider, class... Answer>
class converting_receiver final : public receiver<Answer...> {
 public:
  explicit converting_receiver(Wider to) noexcept : to_(std::move(to)) {}

  void succeed(Answer... answer) noexcept override { to_(std::move(answer)...); }
  void fail(const std::exception_ptr& error) noexcept override { to_(error); }
  [[nodiscard]] stop_signal stop() const noexcept override { return to_.stop(); }

 private:
  Wider to_;
};

}  // namespace detail

// The second argument of an asynchronous handler, which calls it to end the attempt. Only the first call
// counts, and a call after the timeout is ignored. If every copy is destroyed without being called, the
// attempt has failed. The handler's first argument stays valid for as long as a copy exists. A call never
// blocks on the store, and never runs a handler.
//
// `Answer` is check_result for a last check, and pick_result or std::optional<std::string> for a pick.
template <class... Answer>
class basic_completion {
 public:
  explicit basic_completion(std::shared_ptr<detail::receiver<Answer...>> to) noexcept : to_(std::move(to)) {}

  template <class Wider>
    requires(sizeof...(Answer) == 1 && (std::is_convertible_v<Answer, Wider> && ...))
  basic_completion(basic_completion<Wider> to)
      : to_(std::make_shared<detail::converting_receiver<basic_completion<Wider>, Answer...>>(
            std::move(to))) {}

  void operator()(Answer... answer) const noexcept {
    if (to_) to_->succeed(std::move(answer)...);
  }

  // Ends the attempt as if the handler had thrown `error`. For an effect, a null `error` means success, as it
  // does in Asio.
  void operator()(const std::exception_ptr& error) const noexcept {
    if (to_) to_->fail(error);
  }

  [[nodiscard]] stop_signal stop() const noexcept { return to_ ? to_->stop() : stop_signal(); }

 private:
  std::shared_ptr<detail::receiver<Answer...>> to_;
};

using completion = basic_completion<>;

}  // namespace knell::inline KNELL_DETAIL_ABI

// asio.hpp does the same, so these come with whichever of the two is included last.
#define KNELL_DETAIL_HAS_HANDLERS
#ifdef KNELL_DETAIL_HAS_ASIO
#include <knell/detail/records/asio/operations.hpp>
#endif
