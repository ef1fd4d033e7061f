// Runs handlers: on the thread that polls, on a driver's threads, or asynchronously. It is the only part of
// the worker that calls user code, and it does so under no lock.
//
// Threads: thread-safe. Each member is called during a monitor::visit. A completion may be called from any
// thread at any time, so it only records the result and wakes the driver.
#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/error_text.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/worker/handlers.hpp>
#include <knell/detail/records/worker/monitor.hpp>
#include <knell/detail/records/worker/task_run.hpp>
#include <knell/handler.hpp>
#include <knell/statistics.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class dispatcher {
 public:
  struct progress {
    std::size_t started = 0;
    std::size_t asynchronous = 0;
  };

  dispatcher(topic_context& at, const worker_setup& setup, monitor& shared) noexcept
      : at_(at), setup_(setup), options_(setup.options), shared_(shared) {}

  // Starts queued runs for as long as a slot is free and no write is due. `self` must own this object.
  progress run_queued(const std::shared_ptr<dispatcher>& self, const driver_status* driver,
                      const poster& spawn) {
    progress made;
    while (!shared_.closed()) {
      std::optional<job> next =
          start(driver, [&](worker_state& state, const task_run& /*next*/, time_point now) {
            return made.started == 0 || !(state.runs.has_answer() || is_due(state.next_write(), now));
          });
      if (!next) break;
      ++made.started;
      if (!next->run->handler.blocking) {
        ++made.asynchronous;
        begin(self, std::move(*next));
      } else if (driver != nullptr && driver->has_threads) {
        hand_over(self, std::move(*next), spawn);
      } else {
        call(std::move(*next));
      }
      deliver();
    }
    return made;
  }

  // Passes the reports that have been collected to on_attempt and on_error.
  void deliver() noexcept {
    const worker_reports::batch news = shared_.with([](worker_state& state) { return state.reports.take(); });
    for (const attempt_report& each : news.attempts) {
      if (!shared_.closed()) report(attempt([&] { options_.on_attempt(each); }));
    }
    for (const std::exception_ptr& each : news.errors) report(each);
    for (const std::exception_ptr& each : at_.cache.take_news()) report(each);
  }

  void report(const std::exception_ptr& error) const noexcept {
    if (!shared_.closed()) at_.port.errors.report(error);
  }

 private:
  struct job {
    std::shared_ptr<task_run> run;
    assignment work;
    time_point claimed_at;
    bool has_permit;
  };

  class run_ticket final : public result_receiver {
   public:
    run_ticket(std::weak_ptr<dispatcher> owner, std::shared_ptr<task_run> run, stop_signal signal) noexcept
        : owner_(std::move(owner)), run_(std::move(run)), signal_(std::move(signal)) {}
    run_ticket(const run_ticket&) = delete;
    run_ticket& operator=(const run_ticket&) = delete;

    ~run_ticket() override {
      end([] {
        return run_result{.is = run_result::outcome::failed,
                          .error = "its completion was dropped without being called"};
      });
    }

    void succeed(amendment answer) noexcept override {
      end([&] { return run_result{.is = run_result::outcome::done, .answer = std::move(answer)}; });
    }

    void fail(const std::exception_ptr& error) noexcept override {
      end([&] { return result_of(error); });
    }

    [[nodiscard]] stop_signal stop() const noexcept override { return signal_; }

   private:
    void end(const std::invocable auto& result) noexcept {
      const std::shared_ptr<dispatcher> owner = has_ended_.exchange(true) ? nullptr : owner_.lock();
      if (!owner) return;
      attempt([&] {
        owner->finish(*run_, result());
        owner->at_.port.resume();
      });
    }

    std::weak_ptr<dispatcher> owner_;
    std::shared_ptr<task_run> run_;
    stop_signal signal_;
    std::atomic<bool> has_ended_{false};
  };

  static run_result result_of(const std::exception_ptr& error) {
    using enum attempt_report::outcome;
    if (const auto later = caught<retry_after>(error))
      return {.is = postponed,
              .cause = error,
              .pause = later->pause(),
              .holds_name = caught<throttled>(error).has_value()};
    return {.is = caught<give_up>(error) ? given_up : failed,
            .error = without_secrets(message_of(error)),
            .cause = error};
  }

  std::optional<job> start(const driver_status* driver,
                           const std::predicate<worker_state&, const task_run&, time_point> auto& is_wanted) {
    return shared_.with([&](worker_state& state) -> std::optional<job> {
      if (!state.runs.has_waiting()) return std::nullopt;
      const time_point now = at_.steady_now();
      state.runs.tick(now);
      const task_run* const next = state.runs.next(driver);
      if (next == nullptr || !next->of->record || !is_wanted(state, *next, now)) return std::nullopt;
      job made{nullptr,
               {next->of->key, next->of->payload, next->of->record, next->id, next->attempt},
               next->of->written_at,
               next->permit_end.has_value()};
      made.run = state.runs.start(driver, now);
      access::inside(made.work.stop) = {made.run, &made.run->stop};
      if (const time_point limit = saturating_add(now, setup_.timeout_of(made.run->handler));
          limit != never) {
        made.run->stop.set_timeout([this, limit] { return is_due(limit, at_.steady_now()); });
      }
      return made;
    });
  }

  void finish(task_run& run, run_result result) {
    shared_.with([&](worker_state& state) {
      if (run.is == task_run::stage::running && !shared_.closed())
        state.runs.finish(run, std::move(result), at_.steady_now());
    });
  }

  // A reminder or an `offered` effect is pointless once its record has changed state, so for those tasks the
  // record is read again just before the handler runs.
  bool is_still_owed(job& next) const {
    assignment& work = next.work;
    if (is_question(work.id.on)) work.rules = at_.rules();
    if (is_perishable(work.id.on)) {
      const std::string_view key = work.key;
      const auto [loaded, rules] = at_.ask(
          use::changing, [&](topic_ref& topic) { return at_.storage.load(topic, {&key, 1}, intent::read); });
      const std::optional<row>& found = loaded.rows.front();
      std::optional<any_record> record =
          found && found->lease == next.run->of->lease ? decode(at_.place.kind, *found) : std::nullopt;
      if (!record) return false;
      if (found->payload != *work.payload) work.payload = std::make_shared<const std::string>(found->payload);
      record->tend({at_.now(loaded), *rules});
      work.record = std::make_shared<const any_record>(std::move(*record));
    }
    return work.record->owed().find(work.id) != nullptr && !next.run->stop.requested() && !is_paused(next);
  }

  // The write that claimed the run has checked the rules. If that is long ago, they are read again.
  bool is_paused(const job& next) const {
    const time_point now = next.run->since;
    if (time_until(now, (std::max)(next.claimed_at, rules_read_at_.load())) >= options_.max_idle.get()) {
      at_.refresh();
      rules_read_at_ = now;
    }
    const shared_rules known = at_.cache.cached(use::looking);
    return known && known->holds_back(next.work.id.on, next.work.id.name);
  }

  // Returns whether the handler should be called. If not, this has already ended the run.
  bool prepare(job& next) {
    bool is_owed = false;
    const std::exception_ptr error = attempt([&] { is_owed = is_still_owed(next); });
    if (!is_owed) {
      finish(*next.run, {.ran = false});
      report(error);
    }
    return is_owed;
  }

  // As prepare(), but the last step before the handler, and one that does not use the store.
  bool may_call(const job& next) {
    if (next.has_permit && !shared_.with([&](worker_state& state) {
          return state.runs.use_permit(*next.run, at_.steady_now());
        })) {
      finish(*next.run, {.ran = false});
      return false;
    }
    at_.counters.add(&statistics::attempts);
    if (next.work.attempt > 1) at_.counters.add(&statistics::retries);
    return true;
  }

  void call(job next) {
    if (!prepare(next) || !may_call(next)) return;
    run_result result{.is = run_result::outcome::done};
    const std::exception_ptr error =
        attempt([&] { result.answer = next.run->handler.blocking(std::move(next.work)); });
    finish(*next.run, error ? result_of(error) : std::move(result));
  }

  void begin(const std::shared_ptr<dispatcher>& self, job next) {
    if (!prepare(next)) return;
    const driver_status* const driver = next.run->driver;
    const auto ticket = std::make_shared<run_ticket>(self, next.run, next.work.stop);
    if (driver == nullptr || !driver->begins) {
      launch(std::move(next), ticket);
      return;
    }
    driver->begins([self, ticket, posted = std::move(next)]() mutable {
      const monitor::visit here(self->shared_);
      if (here && !posted.run->stop.requested()) {
        self->launch(std::move(posted), ticket);
      } else {
        self->finish(*posted.run, {.ran = false});
      }
    });
  }

  // The caller keeps the ticket alive until the handler has returned. If the handler throws, the failure is
  // then reported as that exception, and not as a dropped completion.
  void launch(job next, const std::shared_ptr<run_ticket>& ticket) {
    if (!may_call(next)) return;
    const std::exception_ptr error =
        attempt([&] { next.run->handler.asynchronous(std::move(next.work), ticket); });
    if (error) ticket->fail(error);
  }

  void hand_over(const std::shared_ptr<dispatcher>& self, job first, const poster& spawn) {
    const std::shared_ptr<task_run> run = first.run;
    scope_exit undo([&] { finish(*run, {.ran = false}); });
    spawn([self, next = std::move(first)]() mutable { self->serve(std::move(next)); });
    undo.dismiss();
  }

  // Runs on a pool thread. After each handler, the thread takes the next blocking run itself, so that its
  // slot is not idle while the driver commits.
  void serve(job first) noexcept {
    const monitor::visit here(shared_);
    if (!here) return;
    const driver_status* const driver = first.run->driver;
    for (std::optional<job> next = std::move(first); next;) {
      report(attempt([&] {
        const slot_pool& freed = *next->run->pool;
        call(*std::exchange(next, std::nullopt));
        deliver();
        bool wants_turn = true;
        if (shared_.closed()) return;
        next = start(driver, [&](worker_state& state, const task_run& queued, time_point /*now*/) {
          wants_turn =
              !queued.handler.blocking || state.runs.has_answer() || freed.is_low() || queued.pool->is_low();
          return queued.handler.blocking != nullptr;
        });
        if (wants_turn) at_.port.resume();
      }));
    }
  }

  topic_context& at_;
  const worker_setup& setup_;
  const worker_options& options_;
  monitor& shared_;
  mutable std::atomic<time_point> rules_read_at_{(time_point::min)()};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
