// Connects one driver to a ledger or offers for the driver's lifetime, and owns the extra threads that the
// worker may use while it has a driver.
//
// The keeper is a thread that renews leases, stores results, times out attempts and records expiries while
// the driver's own thread is blocked in a handler. It also reads the store for the async_wait calls on keys.
// The pool runs blocking handlers when the concurrency is above 1. On a server, a turn may start one more
// thread, which stores a large batch's results.
//
// Threads: thread-safe, with one poll() at a time. Each thread keeps this object alive, because a handler or
// a hook may destroy the driver.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/driver/threads.hpp>
#include <knell/detail/records/topic/key_waits.hpp>
#include <knell/detail/records/topic/reads.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/worker/engine.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Threads that are made as they are needed, up to a limit, and kept until the pool is closed.
//
// Threads: thread-safe. The threads share ownership of the queue, so a job may destroy the pool.
class thread_pool {
 public:
  thread_pool() = default;
  thread_pool(const thread_pool&) = delete;
  thread_pool& operator=(const thread_pool&) = delete;
  ~thread_pool() { close(false); }

  // The job must not throw. Throws std::system_error, and drops the job, if a thread cannot be made.
  void post(std::function<void()> job, std::size_t most_threads) {
    const std::scoped_lock lock(queue_->mutex);
    if (queue_->jobs.size() >= queue_->idle && threads_.size() < most_threads) {
      threads_.emplace_back([kept = queue_] { kept->serve(); });
      ++queue_->idle;
    }
    queue_->jobs.push_back(std::move(job));
    queue_->changed.notify_one();
  }

  // Jobs that have already been posted still run.
  void close(bool waits) noexcept {
    std::unique_lock lock(queue_->mutex);
    queue_->closed = true;
    queue_->changed.notify_all();
    std::vector<std::thread> ending = std::exchange(threads_, {});
    lock.unlock();
    for (std::thread& each : ending) waits ? each.join() : each.detach();
  }

 private:
  struct queue {
    std::mutex mutex;  // it also guards `threads_`
    std::condition_variable changed;
    std::list<std::function<void()>> jobs;
    std::size_t idle = 0;
    bool closed = false;

    void serve() {
      for (std::unique_lock lock(mutex);; ++idle) {
        changed.wait(lock, [this] { return closed || !jobs.empty(); });
        --idle;
        if (jobs.empty()) return;
        std::function<void()> job = std::move(jobs.front());
        jobs.pop_front();
        lock.unlock();
        std::exchange(job, nullptr)();
        lock.lock();
      }
    }
  };

  const std::shared_ptr<queue> queue_ = std::make_shared<queue>();
  std::vector<std::thread> threads_;
};

// Reads the store for the async_wait calls on a ledger's keys. It reads all awaited keys at the
// reading_pace, and newly awaited keys sooner.
//
// Threads: not thread-safe. It is used by one of a driver's threads.
//
// Every time passed to this class must come from one steady clock, whose epoch does not matter.
class wait_reader {
 public:
  explicit wait_reader(topic_context& at) noexcept : at_(at) {}

  // Returns the time until read() has something to do.
  [[nodiscard]] duration time_left(time_point now) const {
    if (at_.waits.has(scope::new_keys)) return time_until((std::min)(new_keys_at_, all_keys_at_), now);
    return at_.waits.has(scope::all_keys) ? time_until(all_keys_at_, now) : (duration::max)();
  }

  // This never writes, so a locked row cannot block the calling thread. Recording an expiry is left to the
  // polls.
  void read(time_point now) {
    if (time_left(now) > duration::zero()) return;
    const duration interval = at_.port.max_idle;
    const bool reads_all = now >= all_keys_at_;
    const time_point next = reads_all ? saturating_add(now, interval) : all_keys_at_;
    const key_waits::reading asked = at_.waits.begin_reading(reads_all ? scope::all_keys : scope::new_keys);
    new_keys_at_ = saturating_add(now, gathering_time);
    all_keys_at_ = (std::min)(next, saturating_add(now, pause_after_failure));
    const std::vector<std::string_view> keys(asked.keys.begin(), asked.keys.end());
    const snapshot loaded = peek_rows(at_, keys, intent::watch).result;
    bool has_found = false;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const std::optional<row>& found = loaded.rows[i];
      const auto stored = found ? std::optional<std::string_view>(found->state) : std::nullopt;
      has_found = at_.waits.tell(keys[i], stored, asked.last) || has_found;
    }
    all_keys_at_ = reads_all ? saturating_add(now, pace_.after_read(keys.size(), has_found, interval)) : next;
  }

 private:
  using scope = key_waits::scope;

  static constexpr duration gathering_time = std::chrono::milliseconds(50);  // so that new waits share a read
  static constexpr duration pause_after_failure = std::chrono::seconds(1);

  topic_context& at_;
  reading_pace pace_;
  time_point new_keys_at_ = (time_point::min)();
  time_point all_keys_at_ = (time_point::min)();
};

class driver_session final : public poll_source, public std::enable_shared_from_this<driver_session> {
 public:
  explicit driver_session(std::shared_ptr<worker> of) : worker_(std::move(of)) {
    if (worker_->context.storage.borrowed() != nullptr)
      fail<std::invalid_argument>(
          "knell: a driver cannot share a borrowed connection; give its ledger a store with connections of "
          "its "
          "own, and join your transactions with in()");
    status_.has_threads = worker_->options.concurrency > 1;
    if (worker_->context.storage.capabilities().overlaps_commits)
      status_.overlaps_from = worth_a_second_commit;
    status_.side_by_side = side_by_side;
  }

  driver_port& port() noexcept override { return worker_->context.port; }

  void begin() override {
    worker_->enter();
    worker_->context.cache.begin_polling();
    // Once a driver exists, its effects are the topic's. If the store fails, the first poll reports that.
    attempt([this] { worker_->context.rules(); });
    keeper_ = std::thread([self = shared_from_this()] { self->keep(); });
    worker_->context.waits.open([this] { waker_.raise(&waker::flags::urged); });
  }

  std::size_t poll() override {
    worker_->check_process();
    waker_.raise(&waker::flags::woken);
    return worker_->turn(status_, search_, [this](std::function<void()> job) {
      const std::size_t hung = worker_->shared.with([](worker_state& state) { return state.runs.hung(); });
      pool_.post([self = shared_from_this(), run = std::move(job)] { run(); },
                 worker_->options.concurrency + hung);
    });
  }

  outlook look_ahead() override { return worker_->look_ahead(&status_); }
  void report(const std::exception_ptr& error) noexcept override { worker_->report(error); }
  bool is_inside() override { return worker_->is_inherited() || worker_->shared.is_inside(); }

  void halt() override {
    if (worker_->is_inherited()) return;
    worker_->context.waits.close();
    worker_->halt(status_);
    waker_.raise(&waker::flags::stopped);
  }

  bool drain(const time_limit& limit) override {
    if (worker_->is_inherited()) return false;
    return worker_->shared.wait(limit, [this](worker_state& state) { return is_drained(state); });
  }

  void end(bool waits) noexcept override {
    if (worker_->is_inherited()) return;
    worker_->shared.with([this](worker_state& /*state*/) { status_.ending = true; });
    waits ? keeper_.join() : keeper_.detach();
    pool_.close(waits);
    worker_->leave();
  }

 private:
  static constexpr std::size_t worth_a_second_commit = 100;  // records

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
    return (std::max)((std::min)(worker_->setup.horizon(), worker_->options.timeout.get()),
                      duration(std::chrono::milliseconds(1)));
  }

  static time_point steady_now() noexcept {
    return time_point(
        std::chrono::duration_cast<duration>(std::chrono::steady_clock::now().time_since_epoch()));
  }

  // Reads the awaited keys if a read is due. Returns the time until the next read.
  duration read_for_waits() noexcept {
    const monitor::visit here(worker_->shared);
    if (here) report(attempt([this] { waits_.read(steady_now()); }));
    return waits_.time_left(steady_now());
  }

  void flush() noexcept {
    report(attempt([&] { worker_->maintain(worker::urgency::at_once); }));
  }

  void keep() noexcept {
    back_off pauses;
    // A driver's turn that has only just begun holds no records yet, so the keeper treats being woken as a
    // sign that the worker is busy.
    for (waker::flags why; !why.stopped;) {
      const std::exception_ptr error = attempt([this] {
        if (worker_->maintain(worker::urgency::when_due)) port().resume();
        if (!status_.has_threads) worker_->record_expiries();
      });
      report(error);
      if (!error) pauses.reset();
      const bool is_busy = why.woken || worker_->shared.with([this](worker_state& state) {
        return status_.turning || !state.empty();
      });
      const duration pause = error ? (std::max)(pauses.next(), period()) : period();
      const duration sleep =
          (std::min)(is_busy ? pause : std::clamp(worker_->setup.renewal_interval(), pause, longest_sleep),
                     read_for_waits());
      why = waker_.wait(sleep, is_busy ? sleep : duration::zero());
    }
    wind_down();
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
  driver_status status_;  // guarded by the monitor's mutex
  search search_;
  wait_reader waits_{worker_->context};
  waker waker_;
  thread_pool pool_;
  std::thread keeper_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
