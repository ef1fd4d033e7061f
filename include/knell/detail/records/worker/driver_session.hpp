// Connects one driver to a ledger or offers, and gives the driver's helper threads their work for it.
//
// The keeper renews leases, stores results, times out attempts and records expiries while a turn is blocked
// in a handler. Another job reads the store for the async_wait calls on keys. The helpers also run blocking
// handlers, if more than one may run at a time. A source that is idle has none of this to do. On a server, a
// turn may start one more thread, which stores a large batch's results.
//
// Threads: thread-safe, with one poll() at a time. Each job keeps this object alive, because a handler or a
// hook may destroy the driver.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/driver/crew.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/records/topic/wait_reader.hpp>
#include <knell/detail/records/worker/engine.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class driver_session final : public poll_source, public std::enable_shared_from_this<driver_session> {
 public:
  explicit driver_session(std::shared_ptr<worker> of) : worker_(std::move(of)) {
    if (worker_->context.storage.borrowed() != nullptr)
      fail<std::invalid_argument>(
          "knell: a driver cannot share a borrowed connection; give its ledger a store with connections of "
          "its own, and join your transactions with in()");
    status_.has_threads = worker_->setup.needs_threads();
    if (worker_->context.storage.capabilities().overlaps_commits)
      status_.overlaps_from = worth_a_second_commit;
    status_.side_by_side = side_by_side;
  }

  driver_port& port() noexcept override { return worker_->context.port; }

  void begin(const driver_means& means) override {
    helpers_ = means.helpers;
    status_.begins = means.begins;
    worker_->enter();
    worker_->context.cache.begin_polling();
    // Once a driver exists, its effects are the topic's. If the store fails, the first poll reports that.
    attempt([this] { worker_->context.rules(); });
    scope_exit undo([this] { worker_->leave(); });
    schedule(keeper_, quiet_period());
    undo.dismiss();
    worker_->context.waits.open([this] { schedule(reader_, duration::zero()); });
  }

  std::size_t poll() override {
    worker_->check_process();
    schedule(keeper_, period());
    const std::size_t taken = worker_->turn(status_, search_, [this](std::function<void()> job) {
      helpers_->post([counted = std::make_shared<errand>(shared_from_this()),
                      run = std::move(job)]() mutable { std::exchange(run, nullptr)(); });
    });
    // This is under the lock that halt() takes first, so it never puts off the winding down.
    worker_->shared.with([this](worker_state& state) {
      if (state.empty() && !status_.stopped) helpers_->put_off(keeper_, quiet_period());
    });
    return taken;
  }

  outlook look_ahead() override { return worker_->look_ahead(&status_); }
  void report(const std::exception_ptr& error) noexcept override { worker_->report(error); }
  bool is_inside() override { return worker_->is_inherited() || worker_->shared.is_inside(); }

  void halt() override {
    if (worker_->is_inherited()) return;
    worker_->context.waits.close();
    worker_->halt(status_);
    helpers_->drop(reader_);
    schedule(keeper_, duration::zero());
  }

  bool drain(const time_limit& limit) override {
    if (worker_->is_inherited()) return false;
    return worker_->shared.wait(limit, [this](worker_state& state) { return is_drained(state); });
  }

  void end(bool waits) noexcept override {
    if (worker_->is_inherited()) return;
    worker_->shared.with([this](worker_state& /*state*/) { status_.ending = true; });
    if (waits)
      worker_->shared.wait(time_limit((duration::max)()),
                           [this](worker_state& /*state*/) { return errands_ == 0; });
    worker_->leave();
  }

 private:
  static constexpr std::size_t worth_a_second_commit = 100;  // records

  // A helper's work, for which end() waits.
  class errand {
   public:
    explicit errand(std::shared_ptr<driver_session> of) : of_(std::move(of)) {
      of_->worker_->shared.with([this](worker_state& /*state*/) { ++of_->errands_; });
    }
    errand(const errand&) = delete;
    errand& operator=(const errand&) = delete;
    ~errand() { of_->end_errand(); }

   private:
    std::shared_ptr<driver_session> of_;
  };

  void end_errand() {
    worker_->shared.with([this](worker_state& /*state*/) { --errands_; });
  }

  void schedule(crew::job& which, duration span) { helpers_->run_within({shared_from_this(), &which}, span); }

  static void side_by_side(const std::function<void()>& here, const std::function<void()>& there) {
    std::exception_ptr error;
    {
      std::thread other([&] { error = attempt(there); });
      const scope_exit join([&] { other.join(); });
      here();
    }
    if (error) std::rethrow_exception(error);
  }

  [[nodiscard]] auto is_ours() const -> std::function<bool(const task_run&)> {
    return [this](const task_run& run) { return run.driver == &status_; };
  }

  [[nodiscard]] bool is_drained(const worker_state& state) const {
    return !status_.turning && !state.runs.any_active(is_ours()) && !state.has_unsaved();
  }

  [[nodiscard]] bool may_end(const worker_state& state) const {
    const auto blocks = [this](const task_run& run) {
      return run.driver == &status_ && run.handler.blocking;
    };
    return worker_->shared.closed() || (status_.ending && !status_.turning && !state.runs.any_active(blocks));
  }

  [[nodiscard]] duration period() const noexcept {
    return (std::max)((std::min)(worker_->setup.horizon(), timeout_), duration(std::chrono::milliseconds(1)));
  }

  // The program may call poll() itself, and the keeper then looks after those records too.
  [[nodiscard]] duration quiet_period() const noexcept {
    return std::clamp(worker_->setup.renewal_interval(), period(), longest_sleep);
  }

  static time_point steady_now() noexcept {
    return time_point(
        std::chrono::duration_cast<duration>(std::chrono::steady_clock::now().time_since_epoch()));
  }

  // Reads the awaited keys if a read is due. Returns the time until the next read.
  duration read_for_waits() noexcept {
    const errand counted(shared_from_this());
    const monitor::visit here(worker_->shared);
    if (here && !is_stopped()) report(attempt([this] { waits_.read(steady_now()); }));
    return (std::min)(waits_.time_left(steady_now()), longest_sleep);
  }

  void flush() noexcept {
    report(attempt([&] { worker_->maintain(worker::urgency::at_once); }));
  }

  [[nodiscard]] bool is_stopped() const {
    return worker_->shared.with([this](worker_state& /*state*/) { return status_.stopped; });
  }

  // Returns when to run again.
  std::optional<duration> keep() noexcept {
    if (is_stopped()) {
      helpers_->drop(keeper_);
      wind_down();
      end_errand();
      return std::nullopt;
    }
    const std::exception_ptr error = attempt([this] {
      if (worker_->maintain(worker::urgency::when_due)) port().resume();
      if (!status_.has_threads) worker_->record_expiries();
    });
    report(error);
    if (error) return (std::max)(pauses_.next(), period());
    pauses_.reset();
    const bool is_busy =
        worker_->shared.with([this](worker_state& state) { return status_.turning || !state.empty(); });
    return is_busy ? period() : quiet_period();
  }

  // After the driver has stopped, stores results as they arrive, until all are stored or the driver is
  // destroyed.
  void wind_down() noexcept {
    monitor& shared = worker_->shared;
    for (back_off pauses; !shared.with([this](worker_state& state) { return may_end(state); });) {
      flush();
      const bool is_stuck = shared.with([](worker_state& state) { return state.has_unsaved(); });
      if (shared.with([this](worker_state& state) { return is_drained(state); })) return;
      shared.wait(time_limit(is_stuck ? (std::min)(pauses.next(), period()) : period()),
                  [&](worker_state& state) {
                    return may_end(state) || is_drained(state) || (!is_stuck && state.has_unsaved());
                  });
    }
    report(attempt([this] { worker_->abandon(status_); }));
    flush();
    const monitor::visit here(shared);
    if (here) report(attempt([this] { worker_->outlast_locks(); }));
  }

  const std::shared_ptr<worker> worker_;
  const duration timeout_ = worker_->code.shortest_timeout(worker_->options.timeout.get());
  std::shared_ptr<crew> helpers_;
  driver_status status_;     // guarded by the monitor's mutex
  std::size_t errands_ = 1;  // likewise; one is the keeper's, until it has wound down
  search search_;
  wait_reader waits_{worker_->context};
  back_off pauses_;
  crew::job keeper_{[this] { return keep(); }};
  crew::job reader_{[this] { return read_for_waits(); }};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
