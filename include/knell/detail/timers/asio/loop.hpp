// Takes one source's turns on an executor, with one timer that is armed for the next wake-up.
//
// Threads: turns run on a strand. `mutex_` guards the timer. wake() takes no lock, because it is called under
// the pollable's lock, and so never after end(). Queued handlers share ownership of this state, so one that
// runs after the driver is gone just finds the step stopped.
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

class asio_loop final : public source_loop {
 public:
  asio_loop(const aio::any_io_executor& executor, scheduler_core* core)
      : executor_(executor), on_(std::in_place, executor), core_(core) {}

  template <pollable Source>
  static std::shared_ptr<asio_loop> of([[maybe_unused]] Source& source,
                                       const aio::any_io_executor& executor) {
    scheduler_core* core = nullptr;
    if constexpr (!stored_pollable<Source>) core = access::inside(source);
    return std::make_shared<asio_loop>(executor, core);
  }

  // At most one turn is queued, so a burst of calls cannot flood the executor. A caller that finds a turn
  // already queued can return, because that turn's next_wake() will see the caller's change.
  void wake() override {
    if (queued_.exchange(true)) return;
    scope_exit undo([this] { queued_ = false; });
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): see the top of the file
    aio::post(on_->strand, [this, self = shared_from_this()] {
      queued_ = false;
      turn();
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

  // None of this may outlive its context.
  struct machinery {
    explicit machinery(const aio::any_io_executor& executor) : strand(executor), timer(strand) {}

    aio::strand<aio::any_io_executor> strand;
    aio::steady_timer timer;
  };

  // The link spares each wait for a deadline from looking for the driver's context.
  void begin() override {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) return;
    wake();
    if (core_ == nullptr || io_ == nullptr || plain_context(executor_) == nullptr ||
        !core_->clock.is_default())
      return;
    context_link* const link = context_link::behind(executor_);
    link->add(*core_);
    core_->driven_from = link;
    is_linked_ = true;
  }

  // The timer is cancelled, so that the executor runs out of work.
  void rest() noexcept override {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    if (std::exchange(is_linked_, false)) core_->driven_from = nullptr;
    if (on_) attempt([this] { on_->timer.cancel(); });
  }

  void end() noexcept override {
    const std::scoped_lock lock(mutex_);
    on_.reset();
    executor_ = nullptr;
  }

  // On a busy context, one turn for each trip through its queue would starve a backlog. So while there is
  // one, the turns go on for half as long as the last trip took.
  std::optional<duration> take_turns() {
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
    last_thread_ = std::this_thread::get_id();
    const std::optional<duration> sleep = take_turns();
    const std::scoped_lock lock(mutex_);
    if (is_closed_ || !on_) return;
    if (!sleep || *sleep == duration::zero()) {
      on_->timer.cancel();
      if (sleep) wake();
      return;
    }
    on_->timer.expires_after(*sleep);
    on_->timer.async_wait([this, self = shared_from_this()](const aio_error& error) {
      if (error != aio::error::operation_aborted) turn();
    });
  }

  aio::any_io_executor executor_;
  aio::io_context* const io_ = io_context_under(executor_);
  std::optional<machinery> on_;
  scheduler_core* const core_;  // null for a ledger or offers
  std::atomic<std::thread::id> last_thread_;
  std::optional<std::chrono::steady_clock::time_point> yielded_at_;
  std::atomic<bool> queued_{false};
  std::mutex mutex_;
  bool is_closed_ = false;
  bool is_linked_ = false;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
