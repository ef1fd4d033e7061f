// Wakes an execution context at a given time, through a few of Asio's own timers.
//
// Setting one of those costs a system call, and cancelling it costs a handler. So an alarm that has become
// needless is left to ring, and a sooner time takes another timer while there is one. On an io_context they
// do not count as work, so run() still returns. On any other context they are cancelled when the last `lease`
// ends.
//
// Threads: thread-safe. A thread that adds work reads is_late_for() under the lock that the ringing thread
// takes to find the next time. So one of them sets the alarm.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/timers/asio/context_link.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/library.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

// Runs a function on the thread that the context has used to complete the operation. A user's executor will
// not do for an alarm, since a strand that is busy would hold up every timer.
struct in_place_executor {
  aio::execution_context* of;

  [[nodiscard]] aio::execution_context& query(aio::execution::context_t /*property*/) const noexcept {
    return *of;
  }
  static void execute(auto function) { function(); }

  friend bool operator==(const in_place_executor&, const in_place_executor&) noexcept = default;
};

using inner_timer = aio::basic_waitable_timer<std::chrono::steady_clock,
                                              aio::wait_traits<std::chrono::steady_clock>, in_place_executor>;

class alarm : public std::enable_shared_from_this<alarm> {
 public:
  alarm(aio::execution_context& context, std::shared_ptr<context_link> link)
      : link_(std::move(link)), context_(&context) {}
  alarm(const alarm&) = delete;
  alarm& operator=(const alarm&) = delete;
  virtual ~alarm() = default;

  [[nodiscard]] context_link& link() const noexcept { return *link_; }

  // Lets the alarm keep a context running that is not known to be an io_context.
  [[nodiscard]] std::shared_ptr<void> lease() {
    std::unique_lock lock(mutex_);
    ++leases_;
    lock.unlock();
    return {nullptr, [self = shared_from_this()](void* /*nothing*/) { self->end_lease(); }};
  }

  // The context is not used after this.
  void shut_down() noexcept {
    const std::scoped_lock lock(mutex_);
    context_ = nullptr;
    for (setting& each : settings_) each.timer.reset();
  }

 protected:
  [[nodiscard]] bool is_late_for(steady_time due) const noexcept {
    return due < soonest_.load(std::memory_order_relaxed);
  }

  // Has ring() called at `real`, unless it is already to be called for a time that is no later than `due`.
  // The two differ if `due` is on a clock that the user gave.
  void set(steady_time due, steady_time real) {
    const std::scoped_lock lock(mutex_);
    aio::io_context* const io = link_->io();
    if (!is_late_for(due) || context_ == nullptr || (io == nullptr && leases_ == 0)) return;
    // NOLINTNEXTLINE(readability-qualified-auto): an iterator need not be a pointer
    auto chosen = std::ranges::find(settings_, unset, &setting::due);
    if (chosen == settings_.end()) chosen = std::ranges::min_element(settings_, {}, &setting::due);
    inner_timer& timer = chosen->timer ? *chosen->timer : chosen->timer.emplace(in_place_executor{context_});
    timer.expires_at(real);
    timer.async_wait([self = shared_from_this(), serial = ++serial_, io](const aio_error& /*error*/) {
      if (io != nullptr) start_work(*io);
      self->clear(serial);
      self->ring();
    });
    if (io != nullptr) finish_work(*io);
    chosen->due = due;
    chosen->serial = serial_;
    chosen->is_work = io == nullptr;
    soonest_.store(due, std::memory_order_relaxed);
  }

 private:
  static constexpr steady_time unset = (steady_time::max)();

  struct setting {
    std::optional<inner_timer> timer;
    steady_time due = unset;
    std::uint64_t serial = 0;
    bool is_work = false;
  };

  // It may be called early, and must set the alarm again if there is more to come.
  virtual void ring() = 0;

  void clear(std::uint64_t serial) noexcept {
    const std::scoped_lock lock(mutex_);
    for (setting& each : settings_) each.due = each.serial == serial ? unset : each.due;
    soonest_.store(std::ranges::min_element(settings_, {}, &setting::due)->due, std::memory_order_relaxed);
  }

  // A timer that is cancelled rings, so a wait that begins meanwhile is not missed.
  void end_lease() noexcept {
    const std::scoped_lock lock(mutex_);
    if (--leases_ != 0) return;
    for (setting& each : settings_) {
      if (each.timer && each.is_work) attempt([&] { each.timer->cancel(); });
    }
  }

  const std::shared_ptr<context_link> link_;
  std::atomic<steady_time> soonest_{unset};
  std::mutex mutex_;
  aio::execution_context* context_;  // null once it has shut down
  std::array<setting, 4> settings_;
  std::uint64_t serial_ = 0;
  std::size_t leases_ = 0;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
