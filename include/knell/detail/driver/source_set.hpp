// The sources of one driver. Each has a loop of its own, which takes its turns, so that none waits for
// another. They share the driver's threads, and stop together.
//
// Threads: thread-safe. Every member may be called from a handler or a hook, and then does not wait. A forked
// child does not have the threads, so it leaves everything as it is.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/fork.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/driver/crew.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/driver/poll_step.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Takes a source's turns on a crew's threads.
class crew_loop : public source_loop {
 public:
  // The first sleep is cut to a share that follows from `number`, so that sources which were added together
  // do not go on polling together.
  crew_loop(std::shared_ptr<crew> threads, std::size_t number)
      : threads_(std::move(threads)), first_share_(shares - static_cast<int>(number * 619 % shares)) {}

  void wake() override {
    const std::shared_ptr<source_loop> self = shared_from_this();
    threads_->run_within({self, &turn_}, duration::zero());
  }

  [[nodiscard]] const char* stall(const void* /*waiting*/) const override {
    return !made_.is_inherited()
               ? nullptr
               : "knell: no handler will run, because fork() has not copied the thread of this scheduler's "
                 "driver; make the scheduler and its driver in the child";
  }

 protected:
  void drop_turn() noexcept { threads_->drop(turn_); }

 private:
  static constexpr int shares = 1000;

  void rest() noexcept override { drop_turn(); }

  std::optional<duration> turn() noexcept {
    const std::optional<duration> sleep = step.turn();
    const int share = std::exchange(first_share_, shares);
    return sleep && share < shares ? *sleep / shares * share : sleep;
  }

  const std::shared_ptr<crew> threads_;
  birthplace made_;
  int first_share_;
  crew::job turn_{[this] { return turn(); }};
};

class source_set {
 public:
  // Turns have threads apart from the rest, so that a driver with one source polls it from one thread.
  const std::shared_ptr<crew> turns = std::make_shared<crew>();
  const std::shared_ptr<crew> helpers = std::make_shared<crew>();

  [[nodiscard]] std::size_t added() {
    const std::scoped_lock lock(mutex_);
    return added_;
  }

  void add(const std::shared_ptr<source_loop>& loop, std::shared_ptr<poll_source> source,
           poster begins = {}) {
    if (made_.is_inherited())
      fail<std::logic_error>("knell: this driver was made before fork(); in the child, make another");
    std::unique_lock lock(mutex_);
    if (is_stopped_) fail<std::logic_error>("knell: a source cannot be added to a driver that has stopped");
    if (loops_.size() == loops_.capacity())
      std::erase_if(loops_, [](const std::shared_ptr<source_loop>& each) { return each->is_released(); });
    loops_.push_back(loop);
    ++added_;
    lock.unlock();
    loop->start(std::move(source), {helpers, std::move(begins)});
  }

  bool stop(duration patience) {
    check_patience(patience);
    if (made_.is_inherited()) return false;
    const loop_list all = halt();
    const time_limit limit(is_inside(all) ? duration::zero() : patience);
    std::size_t drained = 0;
    for (const auto& each : all) drained += each->step.drain(limit) ? 1U : 0U;
    return drained == all.size();
  }

  void release() noexcept {
    if (made_.is_inherited()) {
      leave_alone(std::pair(loops_, std::pair(turns, helpers)));
      return;
    }
    const loop_list all = halt();
    const bool waits = !is_inside(all);
    for (const auto& each : all) each->release(waits);
    turns->close(waits);
    helpers->close(waits);
  }

 private:
  using loop_list = std::vector<std::shared_ptr<source_loop>>;

  loop_list halt() {
    std::unique_lock lock(mutex_);
    is_stopped_ = true;
    loop_list all = loops_;
    lock.unlock();
    for (const auto& each : all) each->halt();
    return all;
  }

  // A handler whose source has been destroyed is known only by its thread.
  [[nodiscard]] bool is_inside(const loop_list& all) const {
    return turns->has_this_thread() || helpers->has_this_thread() ||
           std::ranges::any_of(all, [](const auto& each) { return each->step.is_inside(); });
  }

  birthplace made_;
  std::mutex mutex_;
  loop_list loops_;
  std::size_t added_ = 0;
  bool is_stopped_ = false;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
