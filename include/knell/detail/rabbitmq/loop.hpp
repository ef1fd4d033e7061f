// The loop of a rabbitmq_driver. It polls when the broker delivers a wake-up, and after each poll it
// publishes a delayed wake-up for the time of the next work.
//
// The loop relies on a local timer only for the records that this instance holds, and while the broker is
// failing. It never gives the driver port a time to sleep until, because a wake-up that it sent may have gone
// to another instance. So every request that writes is followed by a turn.
//
// Threads: one thread calls run(). The rest may be called from any thread.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/driver/crew.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/driver/poll_step.hpp>
#include <knell/detail/rabbitmq/cascade.hpp>
#include <knell/detail/rabbitmq/settings.hpp>
#include <knell/detail/rabbitmq/waker.hpp>
#include <knell/detail/rabbitmq/wakeup_session.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq {

class loop final : public source_loop {
 public:
  loop(settings how, std::string prefix, const topic_id& topic, const std::shared_ptr<poll_source>& source,
       std::shared_ptr<crew> threads)
      : source_(source),
        max_idle_((std::min)(source->port().max_idle, longest_sleep)),
        threads_(std::move(threads)),
        session_(std::move(how), std::move(prefix), topic, [this] { waker_.raise(&waker::flags::urged); }) {}

  void wake() override { waker_.raise(&waker::flags::woken); }
  void resume() override { waker_.raise(&waker::flags::urged); }

 private:
  void begin() override {
    threads_->post([this, self = shared_from_this()] { run(); });
  }

  void rest() noexcept override { waker_.raise(&waker::flags::stopped); }

  void run() {
    for (bool is_sweep = false;;) {
      const duration sleep = turn(is_sweep);
      // Requests trigger at most one turn per tick, so that a burst does not double the store's load.
      const waker::flags why = waker_.wait(sleep, (std::min)(sleep, duration(ticks(1))));
      if (why.stopped) break;
      is_sweep = !why.woken && !why.urged && sleep == max_idle_;
    }
    // The other instances need a wake-up for the records that this one gives back, or has opened since the
    // last turn.
    while (!is_released() && !step.drain(time_limit(ticks(1)))) {
    }
    source_->report(attempt([this] { pass_on(source_->look_ahead()); }));
    session_.stop();
    report_errors();
  }

  // Returns how long to sleep if neither the session nor the pollable wakes the loop sooner.
  duration turn(bool is_sweep) noexcept {
    report_errors();
    const std::uint64_t heard = session_.heard();

    const auto plan = [&](std::size_t done, const outlook& ahead) {
      answered_ = heard;
      if (is_sweep && done > 0) session_.declare_again();
      const duration left = pass_on(ahead);
      const bool is_prompted = left > duration::zero() && session_.reliable();
      return (std::min)(is_prompted ? sleep_for(ahead.chore, ahead.now) : left, max_idle_);
    };
    return step.turn(plan).value_or(max_idle_);
  }

  void report_errors() noexcept {
    for (const std::exception_ptr& error : session_.take_errors()) source_->report(error);
  }

  // Asks the session to send a wake-up for the next work, and returns the time until that work is due.
  duration pass_on(const outlook& ahead) {
    const time_point wake = ahead.work.value_or(never);
    const duration left = sleep_for(wake, ahead.now);
    session_.pass_on({answered_, wake, time_limit(left).end()});
    return left;
  }

  const std::shared_ptr<poll_source> source_;
  const duration max_idle_;
  const std::shared_ptr<crew> threads_;
  std::uint64_t answered_ = 0;  // how many wake-ups had arrived when the last finished poll began
  // This is declared before the session, which may raise its flags as soon as it exists.
  waker waker_;
  wakeup_session session_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq
