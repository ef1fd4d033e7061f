// A driver whose threads are fibers: one takes turns through the real poll step, one keeps the leases, and
// one is made for each blocking handler and each second commit. It makes the calls that
// detail::driver_session makes.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include <knell/detail/driver/poll_step.hpp>
#include <knell/detail/records/topic/wait_reader.hpp>
#include <knell/detail/records/worker/engine.hpp>

#include "simulation/stage.hpp"
#include "simulation/worker_judge.hpp"

namespace simulation {

class driver final : knell::detail::driver_base, knell::detail::poll_source {
 public:
  driver(stage& world, process& owner, knell::detail::worker& of, worker_judge& judge)
      : world_(world), owner_(owner), worker_(of), judge_(judge) {
    status_.has_threads = of.setup.needs_threads();
    if (world.script.remote) status_.overlaps_from = 1;
    status_.side_by_side = [this](const auto& here, const auto& there) { side_by_side(here, there); };
    owner.has_polled = true;
    worker_.context.waits.open([] {});
    step_.attach(std::shared_ptr<poll_source>(std::shared_ptr<void>(), this), *this, {});
    world_.begin(owner_, [this] { take_turns(); });
    world_.begin(owner_, [this] { keep(); });
  }

  ~driver() override {
    step_.halt();
    step_.release(false);
  }

  [[nodiscard]] bool is_stopped() const { return status_.stopped; }
  [[nodiscard]] bool has_ended() const { return has_ended_; }

  // As stop(patience), and then the destructor.
  void stop(duration patience) {
    if (is_stopped()) return;
    world_.say(owner_.is->name, " stops a driver");
    gives_up_at_ = world_.elapsed() + patience;
    step_.halt();
    judge_.stopping(owner_);
  }

 private:
  using worker_state = knell::detail::worker_state;
  using task_run = knell::detail::task_run;
  using urgency = knell::detail::worker::urgency;

  void wake() override { is_woken_ = true; }
  knell::detail::driver_port& port() noexcept override { return worker_.context.port; }
  knell::detail::outlook look_ahead() override { return worker_.look_ahead(&status_); }

  void halt() override {
    worker_.context.waits.close();
    worker_.halt(status_);
  }

  std::size_t poll() override {
    return worker_.turn(status_, search_,
                        [this](std::function<void()> job) { world_.begin(owner_, std::move(job)); });
  }

  void side_by_side(const std::function<void()>& here, const std::function<void()>& there) {
    world_.count("results are stored beside a claim");
    std::optional<std::exception_ptr> ended;
    world_.begin(owner_, [&] { ended = knell::detail::attempt(there); });
    const std::exception_ptr error = knell::detail::attempt(here);
    world_.block_until([&] { return ended.has_value(); });
    for (const std::exception_ptr& each : {error, ended.value_or(nullptr)}) {
      if (each) std::rethrow_exception(each);
    }
  }

  void take_turns() {
    while (!is_stopped() && !owner_.dead) {
      world_.sleep(step_.turn().value_or(0s), [this] { return is_woken_ || is_stopped(); });
      is_woken_ = false;
    }
  }

  void maintain(urgency how) {
    knell::detail::attempt([&] {
      if (worker_.maintain(how)) wake();
    });
  }

  void keep() {
    while (!is_stopped() && !owner_.dead) {
      maintain(urgency::when_due);
      if (!status_.has_threads) knell::detail::attempt([this] { worker_.record_expiries(); });
      knell::detail::attempt([this] { waits_.read(time_point(world_.elapsed())); });
      world_.sleep(1s, [this] { return is_stopped(); });
    }
    while (!owner_.dead && !is_drained() && !gives_up()) {
      maintain(urgency::at_once);
      world_.sleep(1s, [this] { return (has_unsaved() && !is_locked_out()) || is_drained() || gives_up(); });
    }
    if (owner_.dead) return;
    if (is_drained()) {
      world_.count("a driver stops cleanly");
      judge_.stopped_cleanly(owner_);
      judge_.abandoned(owner_);
    } else {
      world_.count("a driver ends with work in flight");
      judge_.abandoned(owner_);
      worker_.abandon(status_);
      maintain(urgency::at_once);
    }
    step_.release(false);
    has_ended_ = true;
  }

  bool is_busy(bool blocking_only) {
    return status_.turning || worker_.shared.with([&](worker_state& state) {
      return state.runs.any_active([&](const task_run& run) {
        return run.driver == &status_ && (run.handler.blocking || !blocking_only);
      });
    });
  }

  bool has_unsaved() {
    return worker_.shared.with([](worker_state& state) { return state.has_unsaved(); });
  }

  bool is_locked_out() {
    return worker_.shared.with([](worker_state& state) { return state.is_locked_out(); });
  }

  bool is_drained() { return !is_busy(false) && !has_unsaved(); }
  bool gives_up() { return world_.elapsed() >= gives_up_at_ && !is_busy(true); }

  stage& world_;
  process& owner_;
  knell::detail::worker& worker_;
  worker_judge& judge_;
  knell::detail::driver_status status_;
  knell::detail::search search_;
  knell::detail::wait_reader waits_{worker_.context};
  duration gives_up_at_{};
  bool is_woken_ = false;
  bool has_ended_ = false;
  knell::detail::poll_step step_;
};

}  // namespace simulation
