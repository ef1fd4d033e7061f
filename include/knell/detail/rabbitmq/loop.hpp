// Polls when the broker says so, and after each poll has it send a wake-up for the next work.
//
// It sets no timer for that work, unless the broker is failing. It is never asleep to the port: a wake-up
// that it sent may have gone to another instance, so every request that writes is followed by a turn.
// Threads: `mutex_` guards the three flags, and is never held while polling. release() may come from a
// handler inside run().
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/driver/poll_step.hpp>
#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/rabbitmq/cascade.hpp>
#include <knell/detail/rabbitmq/settings.hpp>
#include <knell/detail/rabbitmq/wakeup_session.hpp>
#include <knell/detail/util/access.hpp>
#include <knell/detail/util/back_off.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/pollable.hpp>

namespace knell::inline v1::detail::rabbitmq {

// A ledger or offers. A scheduler's deadlines are one process's, and another might get their wake-ups.
template <class P>
concept stored_pollable = pollable<P> && requires(P& source) {
  { access::next_work(source) } -> std::same_as<std::optional<time_point>>;
};

class loop final : public driver_base {
 public:
  template <stored_pollable Source>
  loop(settings how, std::string prefix, Source& source)
      : poll_([&source] { return source.poll(access::port(source).slice); }),
        next_work_([&source] { return access::next_work(source); }),
        now_([&source] { return source.now(); }),
        max_idle_((std::min)(access::context(source).options.max_idle.get(), longest_sleep)),
        port_(&access::port(source)),
        session_(std::move(how), std::move(prefix), access::context(source).place, port_->errors,
                 [this] { raise(prompted_); }) {
    port_->attach(*this);
  }
  loop(const loop&) = delete;
  loop& operator=(const loop&) = delete;
  ~loop() { release(); }

  void run() {
    for (cause why = cause::other; why != cause::stop;) why = pause(turn(why));
    // The other instances are left a wake-up for what was opened since the last turn.
    if (port_ != nullptr) port_->errors.report(attempt([this] { plan(); }));
  }

  void wake() override { raise(woken_); }
  void stop() { raise(stopped_); }

  // The pollable is not touched again.
  void release() noexcept {
    if (port_ == nullptr) return;
    session_.stop();
    std::exchange(port_, nullptr)->detach();
  }

 private:
  enum class cause { sweep, stop, other };

  // Returns how long to sleep unless prompted or woken.
  duration turn(cause why) noexcept {
    duration sleep{};
    const std::exception_ptr error = attempt([&] {
      const std::uint64_t heard = session_.heard();
      const std::size_t done = poll_();
      if (port_ == nullptr) return;
      answered_ = heard;
      if (why == cause::sweep && done > 0) session_.declare_again();
      const duration left = plan();
      sleep = left > duration::zero() && session_.reliable() ? max_idle_ : (std::min)(left, max_idle_);
    });
    if (!error || port_ == nullptr) {
      pauses_.reset();
      return sleep;
    }
    port_->errors.report(error);
    return pauses_.next();
  }

  // Returns how long it is until the next work.
  duration plan() {
    port_->listen();
    const time_point wake = next_work_().value_or(never);
    const duration left = wake == never ? longest_sleep : (std::min)(time_until(wake, now_()), longest_sleep);
    session_.pass_on({answered_, wake, time_limit(left).end()});
    return left;
  }

  // Requests get a turn at most once a tick, so that a burst of them does not double the store's load.
  cause pause(duration sleep) {
    const time_limit breather((std::min)(sleep, duration(ticks(1))));
    const time_limit limit(sleep);
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, breather.end(), [this] { return prompted_ || stopped_; });
    const bool roused =
        changed_.wait_until(lock, limit.end(), [this] { return prompted_ || woken_ || stopped_; });
    prompted_ = woken_ = false;
    if (stopped_) return cause::stop;
    return !roused && sleep == max_idle_ ? cause::sweep : cause::other;
  }

  void raise(bool& flag) {
    const std::scoped_lock lock(mutex_);
    flag = true;
    changed_.notify_one();
  }

  const std::function<std::size_t()> poll_;
  const std::function<std::optional<time_point>()> next_work_;
  const std::function<time_point()> now_;
  const duration max_idle_;
  driver_port* port_;
  back_off pauses_;
  std::uint64_t answered_ = 0;  // how many wake-ups a finished poll has followed

  std::mutex mutex_;
  std::condition_variable changed_;
  bool prompted_ = false;  // by the session
  bool woken_ = false;     // by a request, or a store's hint
  bool stopped_ = false;
  wakeup_session session_;  // last, since it may prompt as soon as it exists
};

}  // namespace knell::inline v1::detail::rabbitmq
