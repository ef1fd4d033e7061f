// The state behind an asio_driver: one timer, armed for the next wake-up.
//
// Threads: turns run on a strand. `mutex_` guards the timer, and also `step_` until start() has returned.
// wake() takes no lock, because it is called under the pollable's lock. Queued handlers share ownership of
// this state, so one that runs after the driver is gone just finds the step stopped.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/driver/poll_step.hpp>
#include <knell/detail/timers/asio/context_link.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/scheduler/core.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

class asio_loop final : public driver_base, public std::enable_shared_from_this<asio_loop> {
 public:
  explicit asio_loop(aio::any_io_executor executor)
      : executor_(std::move(executor)), strand_(executor_), timer_(strand_) {}

  template <pollable Source>
  void start(Source& source) {
    const std::scoped_lock lock(mutex_);
    scope_exit undo([this] { step_.reset(); });
    step_.emplace(source_of(source), *this);
    wake();
    if constexpr (!stored_pollable<Source>) offer_link(*access::inside(source));
    undo.dismiss();
  }

  // The timer is cancelled, so that the executor runs out of work.
  bool stop(duration patience) {
    const bool is_drained = step_ && step_->stop(patience);
    close_timer();
    return is_drained;
  }

  void release() noexcept {
    if (scheduler_core* const core = std::exchange(linked_, nullptr)) core->driven_from = nullptr;
    if (step_) step_->release();
    close_timer();
  }

  // At most one turn is queued, so a burst of calls cannot flood the executor. A caller that finds a turn
  // already queued can return, because that turn's next_wake() will see the caller's change.
  void wake() override {
    if (queued_.exchange(true)) return;
    scope_exit undo([this] { queued_ = false; });
    aio::post(strand_, [self = shared_from_this()] {
      self->queued_ = false;
      self->turn();
    });
    undo.dismiss();
  }

  [[nodiscard]] const void* asio_executor(std::string_view library) const noexcept override {
    return library == asio_library ? &executor_ : nullptr;
  }

  // The thread that ran the last turn may well be about to restart the context, unless it waits on another.
  [[nodiscard]] const char* stall(const void* waiting) const override {
    const std::thread::id last = last_thread_;
    const bool may_restart = last == std::this_thread::get_id() && (waiting == nullptr || waiting == io_);
    if (io_ == nullptr || last == std::thread::id() || may_restart || !io_->stopped()) return nullptr;
    return "knell: no handler will run, because the io_context of this scheduler's driver has stopped; "
           "give that context a work guard, or restart it";
  }

 private:
  static constexpr std::size_t most_turns = 1024;  // in case time stands still, as it may in a test

  // Spares each wait for a deadline from looking for the driver's context.
  void offer_link(scheduler_core& core) {
    if (io_ == nullptr || plain_context(executor_) == nullptr || !core.clock.is_default()) return;
    context_link* const link = context_link::behind(executor_);
    link->add(core);
    core.driven_from = link;
    linked_ = &core;
  }

  void close_timer() noexcept {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    attempt([this] { timer_.cancel(); });
  }

  // On a busy context, one turn for each trip through its queue would starve a backlog. So while there is
  // one, the turns go on for half as long as the last trip took.
  std::optional<duration> take_turns(poll_step& step) {
    using clock = std::chrono::steady_clock;
    constexpr clock::duration longest = std::chrono::milliseconds(50);
    clock::time_point until;
    if (const auto yielded = std::exchange(yielded_at_, std::nullopt))
      until = clock::now() + (std::min)((clock::now() - *yielded) / 2, longest);
    std::optional<duration> sleep = step.turn();
    for (std::size_t turns = 1; sleep == duration::zero(); ++turns, sleep = step.turn()) {
      yielded_at_ = clock::now();
      if (*yielded_at_ >= until || turns == most_turns) return sleep;
    }
    yielded_at_.reset();
    return sleep;
  }

  void turn() {
    std::unique_lock lock(mutex_);
    if (!step_) return;
    poll_step& step = *step_;
    lock.unlock();
    last_thread_ = std::this_thread::get_id();
    const std::optional<duration> sleep = take_turns(step);
    lock.lock();
    if (is_closed_) return;
    if (!sleep || *sleep == duration::zero()) {
      timer_.cancel();
      if (sleep) wake();
      return;
    }
    timer_.expires_after(*sleep);
    timer_.async_wait([self = shared_from_this()](const aio_error& error) {
      if (error != aio::error::operation_aborted) self->turn();
    });
  }

  const aio::any_io_executor executor_;
  aio::io_context* const io_ = io_context_under(executor_);
  const aio::strand<aio::any_io_executor> strand_;
  std::atomic<std::thread::id> last_thread_;
  std::optional<std::chrono::steady_clock::time_point> yielded_at_;
  scheduler_core* linked_ = nullptr;
  std::atomic<bool> queued_{false};
  std::mutex mutex_;
  bool is_closed_ = false;
  aio::steady_timer timer_;
  std::optional<poll_step> step_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
