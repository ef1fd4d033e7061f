// The completion token behind knell::cancel_after. It gives the operation a cancellation slot of its own,
// which a timer and the user's slot both signal.
//
// Threads: the timer completes on the executor of the user's handler, or else the operation's. If that is not
// a strand, `mutex_` still keeps a signal from reaching an operation that has completed.
#pragma once

#include <concepts>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>

#include <knell/asio/timer.hpp>
#include <knell/clock.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/scheduler.hpp>

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

// Only the operation's handler owns this, so the timer ends with the operation.
template <class Executor>
class time_allowed {
 public:
  time_allowed(const Executor& executor, scheduler* source, duration span)
      : timer_(source != nullptr ? basic_timer<Executor>(executor, *source, span)
                                 : basic_timer<Executor>(executor, span)) {}

  aio::cancellation_signal signal;

  // A timer that is aborted signals nothing. That happens at shutdown, when the operation's socket may be
  // gone already.
  static void start(const std::shared_ptr<time_allowed>& self, const auto& home) {
    const std::scoped_lock lock(self->mutex_);
    if (self->is_over_) return;
    self->timer_.async_wait(aio::bind_executor(home, [weak = std::weak_ptr(self)](const aio_error& error) {
      if (!error) cancel(weak, aio::cancellation_type::terminal);
    }));
  }

  static void cancel(const std::weak_ptr<time_allowed>& weak, aio::cancellation_type type) {
    const std::shared_ptr<time_allowed> self = weak.lock();
    if (!self) return;
    const std::scoped_lock lock(self->mutex_);
    if (!self->is_over_) self->signal.emit(type);
  }

  void end() {
    const std::scoped_lock lock(mutex_);
    is_over_ = true;
    timer_.cancel();
  }

 private:
  std::recursive_mutex mutex_;  // recursive, because an operation may complete inside emit()
  bool is_over_ = false;
  basic_timer<Executor> timer_;
};

template <class Handler, class Executor>
struct timed_handler {
  using cancellation_slot_type = aio::cancellation_slot;

  Handler handler;
  std::shared_ptr<time_allowed<Executor>> time;

  [[nodiscard]] cancellation_slot_type get_cancellation_slot() const noexcept { return time->signal.slot(); }

  template <class... Result>
  void operator()(Result&&... result) {
    std::exchange(time, nullptr)->end();
    std::move(handler)(std::forward<Result>(result)...);
  }
};

// The executors of the system and of use_future run a function on any thread, so they guard nothing. The
// second has no public name, and is known by the type of its answer about blocking.
template <class Executor>
concept runs_anywhere = std::same_as<Executor, aio::system_executor> || requires {
  { Executor::query(aio::execution::blocking) } -> std::same_as<aio::execution::blocking_t::possibly_t>;
};

template <class Handler, class Executor>
auto signalled_on(const Handler& handler, const Executor& of_operation) {
  if constexpr (runs_anywhere<aio::associated_executor_t<Handler, Executor>>) {
    return of_operation;
  } else {
    return aio::get_associated_executor(handler, of_operation);
  }
}

template <class Initiation>
struct start_timed {
  using executor_type = aio::associated_executor_t<Initiation, no_executor>;

  Initiation start;
  scheduler* source;
  duration span;

  [[nodiscard]] executor_type get_executor() const {
    return aio::get_associated_executor(start, no_executor());
  }

  // The timer starts last, so that it cannot signal before the operation listens.
  template <class Handler, class... Arguments>
  void operator()(Handler handler, Arguments&&... arguments) {
    const auto home = signalled_on(handler, get_executor());
    const auto entry = entry_of(aio::bind_executor(home, [] {}), get_executor());
    using entry_type = std::remove_const_t<decltype(entry)>;
    using allowed = time_allowed<entry_type>;
    const auto time = std::make_shared<allowed>(entry, source, span);
    if (auto slot = aio::get_associated_cancellation_slot(handler); slot.is_connected())
      slot.assign([weak = std::weak_ptr(time)](aio::cancellation_type type) { allowed::cancel(weak, type); });
    std::move(start)(timed_handler<Handler, entry_type>{std::move(handler), time},
                     std::forward<Arguments>(arguments)...);
    allowed::start(time, home);
  }

  template <class Handler, class... Arguments>
  void operator()(Handler handler, Arguments&&... arguments) const {
    start_timed copy = *this;
    copy(std::move(handler), std::forward<Arguments>(arguments)...);
  }
};

template <class Token>
struct timed_token {
  scheduler* source;  // null for the context's own
  duration span;
  Token token;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI

template <class Token, class... Signatures>
class KNELL_DETAIL_NET::async_result<knell::detail::timed_token<Token>, Signatures...> {
 public:
  template <class Initiation, class... Arguments>
  static auto initiate(Initiation&& start, knell::detail::timed_token<Token> timed,
                       Arguments&&... arguments) {
    return async_initiate<Token, Signatures...>(
        knell::detail::start_timed<std::decay_t<Initiation>>{std::forward<Initiation>(start), timed.source,
                                                             timed.span},
        timed.token, std::forward<Arguments>(arguments)...);
  }
};

// The handler keeps its executor, its allocator and all else but its cancellation slot.
template <template <class, class> class Associator, class Handler, class Executor, class Default>
struct KNELL_DETAIL_NET::associator<Associator, knell::detail::timed_handler<Handler, Executor>, Default>
    : Associator<Handler, Default> {
  static typename Associator<Handler, Default>::type get(
      const knell::detail::timed_handler<Handler, Executor>& timed,
      const Default& fallback = Default()) noexcept {
    return Associator<Handler, Default>::get(timed.handler, fallback);
  }
};

#endif
