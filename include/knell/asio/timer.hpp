// knell::timer, which takes the place of asio::steady_timer. Include knell/asio.hpp.
//
// It specialises Asio's own template, so that functions that deduce a basic_waitable_timer, such as
// asio::cancel_after, accept it. Members that have no comment here behave as Asio's do.
//
// Threads: as for a steady_timer, one timer must not be used by two threads at once.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/asio/timer_state.hpp>
#include <knell/scheduler.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

struct timer_traits : aio::wait_traits<std::chrono::steady_clock> {};

// Any duration, a time of steady_clock or system_clock, or `never`.
template <class T>
concept timer_expiry = requires(const timer_state& timer, const T& expiry) { timer.expiry_of(expiry); };

template <class T>
concept timer_span = timer_expiry<T> && std::convertible_to<T, saturating_duration>;

template <class T>
concept timer_time = timer_expiry<T> && requires(const T& time) { time.time_since_epoch(); };

template <class T>
concept execution_context = std::convertible_to<T&, aio::execution_context&>;

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI

// A timer may outlive its scheduler, after which its waits are aborted. It may also outlive its execution
// context, after which their handlers are destroyed.
template <class Executor>
class KNELL_DETAIL_NET::basic_waitable_timer<std::chrono::steady_clock, knell::detail::timer_traits,
                                             Executor> {
 public:
  using executor_type = Executor;
  using clock_type = std::chrono::steady_clock;
  using duration = clock_type::duration;
  using time_point = clock_type::time_point;
  using traits_type = knell::detail::timer_traits;

  template <class Other>
  struct rebind_executor {
    using other = basic_waitable_timer<clock_type, traits_type, Other>;
  };

  // A timer is made of an executor or a context; then optionally a scheduler, whose clock it reads; and then
  // optionally a span or a time. Without that it has already expired.
  explicit basic_waitable_timer(const Executor& executor) : basic_waitable_timer(nullptr, executor) {}
  explicit basic_waitable_timer(knell::detail::execution_context auto& context)
      : basic_waitable_timer(nullptr, context.get_executor()) {}
  basic_waitable_timer(const Executor& executor, knell::scheduler& source)
      : basic_waitable_timer(&source, executor) {}
  basic_waitable_timer(knell::detail::execution_context auto& context, knell::scheduler& source)
      : basic_waitable_timer(&source, context.get_executor()) {}

  template <class Where>
    requires std::convertible_to<Where, Executor> || knell::detail::execution_context<Where>
  basic_waitable_timer(Where&& where, const knell::detail::timer_expiry auto& expiry)
      : basic_waitable_timer(executor_of(std::forward<Where>(where))) {
    state_.set(expiry);
  }
  template <class Where>
  basic_waitable_timer(Where&& where, knell::scheduler& source,
                       const knell::detail::timer_expiry auto& expiry)
      : basic_waitable_timer(executor_of(std::forward<Where>(where)), source) {
    state_.set(expiry);
  }

  // The waits move with the timer, and `other` is left as if it were new.
  // NOLINTBEGIN(performance-move-constructor-init): `other` stays usable
  basic_waitable_timer(basic_waitable_timer&& other) noexcept
      : state_(std::move(other.state_)), executor_(other.executor_) {}
  template <std::convertible_to<Executor> Other>
  basic_waitable_timer(basic_waitable_timer<clock_type, traits_type, Other>&& other)
      : state_(std::move(other.state_)), executor_(other.executor_) {}
  // NOLINTEND(performance-move-constructor-init)

  // Aborts this timer's own waits, as the destructor does. Some executors cannot be assigned.
  basic_waitable_timer& operator=(basic_waitable_timer&& other) noexcept {
    if (this == &other) return *this;
    destroy_executor();
    std::construct_at(&executor_, other.executor_);
    state_ = std::move(other.state_);
    return *this;
  }

  ~basic_waitable_timer() { destroy_executor(); }

  [[nodiscard]] const executor_type& get_executor() const noexcept { return executor_; }
  [[nodiscard]] time_point expiry() const noexcept { return state_.expiry(); }

  // Reads the timer's clock. Unless its scheduler was given a clock, that is steady_clock.
  [[nodiscard]] time_point now() const { return state_.now(); }

  // Times and spans are rounded up, and stop at the ends of their range. A system_clock time is converted at
  // once, so a later step of the wall clock does not move it.
  template <knell::detail::timer_time Time = time_point>
  std::size_t expires_at(const Time& time) {
    return state_.set(time);
  }
  template <knell::detail::timer_span Span = duration>
  std::size_t expires_after(const Span& span) {
    return state_.set(span);
  }

  // Moves the expiry to a time, or to a span from now, and keeps the waits. Returns false, and changes
  // nothing, if no wait is pending.
  bool reschedule(const knell::detail::timer_expiry auto& expiry) { return state_.move(expiry); }

  std::size_t cancel() noexcept { return state_.abort(); }
  std::size_t cancel_one() noexcept { return state_.abort(1); }

  // Throws std::logic_error if it would have to wait for a manual_clock.
  void wait() { state_.block(); }
  void wait(knell::detail::aio_error& error) { succeed(error).wait(); }

  // The error is also `operation_aborted` if the scheduler's driver stops, or the scheduler is destroyed.
  template <class Token = typename default_completion_token<Executor>::type>
  auto async_wait(Token&& token = Token()) {
    return async_initiate<Token, void(knell::detail::aio_error)>(start_wait{this}, token);
  }

  // Asio has had these until 1.32.
  std::size_t cancel(knell::detail::aio_error& error) noexcept { return succeed(error).cancel(); }
  std::size_t cancel_one(knell::detail::aio_error& error) noexcept { return succeed(error).cancel_one(); }
  [[nodiscard]] time_point expires_at() const noexcept { return expiry(); }
  std::size_t expires_at(time_point time, knell::detail::aio_error& error) {
    return succeed(error).expires_at(time);
  }
  [[nodiscard]] duration expires_from_now() const {
    return knell::detail::saturating_difference(expiry(), now());
  }
  std::size_t expires_from_now(duration span) { return expires_after(span); }
  std::size_t expires_from_now(duration span, knell::detail::aio_error& error) {
    return succeed(error).expires_after(span);
  }

 private:
  template <class, class, class>
  friend class basic_waitable_timer;

  struct start_wait {
    using executor_type = Executor;

    basic_waitable_timer* of;

    [[nodiscard]] const executor_type& get_executor() const noexcept { return of->executor_; }

    template <class Handler>
    void operator()(Handler&& handler) const {
      std::decay_t<Handler> owned(std::forward<Handler>(handler));
      of->state_.wait(owned, of->executor_);
    }
  };

  template <class Given>
  basic_waitable_timer(knell::scheduler* source, const Given& executor)
      : state_(source, executor), executor_(executor) {}

  static auto& executor_of(knell::detail::execution_context auto& context) noexcept { return context; }
  static Executor executor_of(Executor executor) noexcept { return executor; }

  basic_waitable_timer& succeed(knell::detail::aio_error& error) noexcept {
    error = {};
    return *this;
  }

  // An executor such as a strand uses its context when it is destroyed, so it is not if the context is gone.
  void destroy_executor() noexcept {
    if (!state_.link().is_destroyed()) std::destroy_at(&executor_);
  }

  knell::detail::timer_state state_;
  union {
    Executor executor_;
  };
};

namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_ASIO_ABI {

template <class Executor = detail::aio::any_io_executor>
using basic_timer =
    detail::aio::basic_waitable_timer<std::chrono::steady_clock, detail::timer_traits, Executor>;

using timer = basic_timer<>;

}  // namespace knell::inline KNELL_DETAIL_ABI::inline KNELL_DETAIL_ASIO_ABI
