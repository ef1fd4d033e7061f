// The implementation of thread_driver, whose thread alternates between a poll step and a sleep.
#pragma once

#include <memory>
#include <utility>

#include <knell/detail/base/fork.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/driver/poll_step.hpp>
#include <knell/detail/driver/threads.hpp>
#include <knell/thread_driver.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail {

class thread_loop final : public driver_base {
 public:
  explicit thread_loop(std::shared_ptr<poll_source> source) : step_(std::move(source), *this) {}

  void run() {
    for (bool stopped = false; !stopped;) stopped = waker_.wait(step_.turn().value_or(longest_sleep)).stopped;
  }

  void wake() override { waker_.raise(&waker::flags::woken); }
  bool stop(duration patience) { return step_.stop(patience); }

  [[nodiscard]] const char* stall(const void* /*waiting*/) const override {
    return !made_.is_inherited()
               ? nullptr
               : "knell: no handler will run, because fork() has not copied the thread of this scheduler's "
                 "driver; make the scheduler and its driver in the child";
  }

  bool release() noexcept {
    const bool has_waited = step_.release();
    waker_.raise(&waker::flags::stopped);
    return has_waited;
  }

 private:
  birthplace made_;
  waker waker_;
  poll_step step_;  // declared last, because wake() may be called as soon as it exists
};

}  // namespace detail

class thread_driver::thread : public detail::loop_thread<detail::thread_loop> {
 public:
  using loop_thread::loop_thread;
};

KNELL_DETAIL_INLINE thread_driver::thread_driver(std::shared_ptr<detail::poll_source> source)
    : thread_(std::make_unique<thread>(std::make_shared<detail::thread_loop>(std::move(source)))) {}

KNELL_DETAIL_INLINE thread_driver::~thread_driver() = default;

KNELL_DETAIL_INLINE bool thread_driver::stop(detail::saturating_duration patience) {
  return thread_->stop(patience.get());
}

}  // namespace knell::inline KNELL_DETAIL_ABI
