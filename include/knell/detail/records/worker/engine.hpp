// The engine behind one ledger or offers. It combines four parts: the finder reads due rows, worker_state
// decides what to do, the completer writes to the store, and the dispatcher runs handlers. The worker has no
// thread of its own.
//
// Threads: thread-safe. `commit_mutex_` lets only one thread at a time read rows to claim, and commit. It is
// taken before the monitor's mutex, and is never held across user code.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <exception>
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
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/records/topic/reads.hpp>
#include <knell/detail/records/topic/store_refusals.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/topic/wait_reader.hpp>
#include <knell/detail/records/worker/completer.hpp>
#include <knell/detail/records/worker/dispatcher.hpp>
#include <knell/detail/records/worker/expiry_sweep.hpp>
#include <knell/detail/records/worker/finder.hpp>
#include <knell/detail/records/worker/limit_keeper.hpp>
#include <knell/detail/records/worker/monitor.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class worker final : public std::enable_shared_from_this<worker> {
 public:
  // When maintain() should commit. `when_due` waits until a renewal or a result is due to be written.
  // `when_worn` also commits if a lease is old enough to renew early. `at_once` also commits if any result is
  // unsaved.
  enum class urgency { when_due, when_worn, at_once };

  worker(store& where, topic_id topic, const std::optional<any_clock>& clock, worker_options chosen,
         declaration settings)
      : options(checked(std::move(chosen))), context(where, std::move(topic), clock, std::move(settings)) {
    context.port.errors.set(options.on_error);
    context.port.max_idle = options.max_idle.get();
  }

  const worker_options options;
  topic_context context;
  handlers code;
  const worker_setup setup{context.place, context.declared, code, options};
  monitor shared{setup, context.counters};

  // When run_for may try again after the store has failed, on the steady clock. It has one thread.
  time_point fails_until = (time_point::min)();
  back_off pauses;

  void declare(const effect_spec& what, task_handler run, const effect_options& own = {}) {
    context.cache.declare(what, take_options(run, what, own, options));
    code.add(what.on, what.name, std::move(run));
  }

  // Whether this process is a child that was forked while a driver or a poll was active, or while the worker
  // held records. That work belongs to the parent, and the child would run its effects a second time.
  [[nodiscard]] bool is_inherited() const noexcept {
    return (users_ > 0 || shared.holds_records()) && forks_ != fork_count();
  }

  void check_process() const {
    if (!is_inherited()) return;
    fail<std::logic_error>(
        "knell: this ledger was at work when the process forked; in the child, make another to poll or "
        "drive");
  }

  // A poll or a driver calls enter() before it does anything, and leave() when it has finished.
  void enter() {
    check_process();
    forks_ = fork_count();
    if (users_++ > 0) return;
    has_waited_for_locks_ = false;
    context.waits.reopen();
  }
  void leave() noexcept { --users_; }

  std::size_t poll(std::size_t limit) {
    const std::shared_ptr<dispatcher> runner(shared_from_this(), &dispatcher_);
    enter();
    const scope_exit left([this] { leave(); });
    const monitor::visit here(shared);
    const scope_exit tell([this] { dispatcher_.deliver(); });
    search pass;
    begin(pass, limit, true);
    std::size_t asynchronous = 0;
    for (bool is_moving = true; is_moving && !shared.closed();) {
      const std::size_t before = given_back();
      std::unique_lock lock(commit_mutex_);
      const std::size_t taken = claim_and_commit(pass, nullptr);
      lock.unlock();
      dispatcher_.deliver();
      const dispatcher::progress made = dispatcher_.run_queued(runner, nullptr, nullptr);
      asynchronous += made.asynchronous;
      is_moving = taken > 0 || made.started > 0;

      // Records that were claimed ahead and released without running are due again, so they do not count
      // against the limit.
      const std::size_t returned =
          made.started > 0 ? (std::min)(given_back() - before, limit - pass.left) : 0;
      pass.left += returned;
      pass.is_open[search::due] = pass.is_open[search::due] || returned > 0;
      if (made.started > 0) pass.is_open[search::queued] = pass.has_queues;
    }
    finder_.end(pass, limit > 0);
    read_for_waits(false);
    return (std::max)(limit - pass.left, (std::min)(asynchronous, limit));
  }

  // Without a driver, a poll reads the awaited keys when that is due, or in any case if it is `thorough`.
  void read_for_waits(bool is_thorough) {
    const bool has_keys =
        context.waits.has(key_waits::scope::all_keys) || context.waits.has(key_waits::scope::new_keys);
    if (shared.closed() || !has_keys || context.driven()) return;
    const std::scoped_lock lock(waits_mutex_);
    if (is_thorough) waits_.hurry();
    waits_.read(context.steady_now());
  }

  // One poll by a driver, which commits and then starts the runs that can start. Returns how many
  // records it claimed.
  std::size_t turn(driver_status& driver, search& pass, const poster& spawn) {
    const std::shared_ptr<dispatcher> runner(shared_from_this(), &dispatcher_);
    const monitor::visit here(shared);
    if (!here) return 0;
    const scope_exit tell([&] {
      dispatcher_.deliver();
      shared.with([&](worker_state& /*state*/) { driver.turning = false; });
    });
    const bool is_idle = shared.with([&](worker_state& state) {
      driver.turning = true;
      return state.empty();
    });
    // The free slots are filled first, since the commit may take long.
    if (!is_idle && (driver.has_threads || !code.any_blocks()))
      dispatcher_.run_queued(runner, &driver, spawn);
    if (shared.closed()) return 0;
    begin(pass, no_limit, is_idle);
    const std::size_t taken = claim_beside_results(pass, driver);
    finder_.end(pass, true);
    dispatcher_.deliver();
    dispatcher_.run_queued(runner, &driver, spawn);
    if (shared.with([&](worker_state& /*state*/) { return driver.stopped; })) maintain(urgency::at_once);
    return taken;
  }

  // Works out when the worker next has work. The store is not read while the worker has no room to claim
  // more. It is read for a driver that has stopped, which may pass the wake-up on to other instances.
  outlook look_ahead(const driver_status* driver) {
    const monitor::visit here(shared);
    if (!here) return {};
    const scope_exit tell([this] { dispatcher_.deliver(); });
    const moment now = context.both_now();
    const shared_rules known = context.cache.cached(use::changing);
    std::optional<claim_budget> room;
    time_point full_since = never;
    time_point chore = now.to_wall(shared.with([&](worker_state& state) {
      if (known) state.runs.follow({now, known});
      const time_point next = state.next_turn(driver, now.steady);
      if (next > now.steady) room = state.room(driver, now.steady);
      if (driver != nullptr && driver->stopped) room = claim_budget{{1}};
      if (next > now.steady && (!room || room->shared.empty())) full_since = state.runs.full_since();
      return next;
    }));
    if (!context.refusals.empty())
      chore = (std::min)(chore, saturating_add(now.wall, worker_setup::locked_pause));
    if (context.waits.has(key_waits::scope::new_keys) && !context.driven()) {
      const std::scoped_lock lock(waits_mutex_);
      chore = (std::min)(chore, saturating_add(now.wall, waits_.time_left(now.steady)));
    }
    chore = (std::min)(chore, expiries_.next_wake(full_since, now));
    time_point work = chore;
    if (room && !room->shared.empty()) work = (std::min)(work, finder_.next_wake(now));
    if (room) work = (std::min)(work, finder_.next_in_queues(*room, now));
    if (room && context.rules()->custody != custody::here)
      work = (std::min)(chore, (std::max)(work, saturating_add(now.wall, worker_setup::locked_pause)));
    return {now.wall, work == never ? std::nullopt : std::optional(work), chore};
  }

  // Times out overdue attempts, renews leases and stores results, but begins no task. Returns whether any of
  // that was due.
  bool maintain(urgency how) {
    check_process();
    const monitor::visit here(shared);
    if (!here) return false;
    const scope_exit tell([this] { dispatcher_.deliver(); });
    bool has_ticked = false;
    const auto needs_write = [&](worker_state& state) {
      const time_point now = context.steady_now();
      has_ticked = has_ticked || is_due(state.runs.next_tick(), now);
      state.runs.tick(now);
      return is_due(state.next_write(), now) || (how == urgency::when_worn && state.is_worn(now)) ||
             (how == urgency::at_once && state.has_unsaved());
    };
    if (!shared.with(needs_write) || context.storage.in_transaction()) return has_ticked;
    // With `when_due`, a commit that another thread is already making is enough. The other urgencies wait for
    // the lock, because their callers need to know that the write has been made.
    std::unique_lock lock(commit_mutex_, std::defer_lock);
    how == urgency::when_due ? static_cast<void>(lock.try_lock()) : lock.lock();
    if (!lock) return has_ticked;
    if (shared.with(needs_write)) commit({});
    if (how == urgency::at_once) limits_.report();
    return true;
  }

  // Follows what would be the last commit. A commit skips locked rows, and an effect whose result is not
  // stored runs again, so this goes on for as long as the lease could last. A driver and its ledger share
  // that time. Returns whether no result is left.
  bool outlast_locks() {
    const auto is_stored = [this] {
      return !shared.with([](worker_state& state) { return state.is_locked_out(); });
    };
    if (!has_waited_for_locks_)
      retry_until(is_stored, setup.lease(), std::chrono::milliseconds(10), [this] { commit_now(); });
    return !(has_waited_for_locks_ = !is_stored());
  }

  // A poll does this too, but a driver's thread may be blocked in a handler.
  void record_expiries() {
    const monitor::visit here(shared);
    if (!here) return;
    const scope_exit tell([this] { dispatcher_.deliver(); });
    expiries_.run(full_since());
  }

  // Stops the driver from starting more runs, withdraws the queued runs, and raises the stop signal of the
  // runs that this driver has started.
  void halt(driver_status& driver) {
    shared.with([&](worker_state& state) {
      if (std::exchange(driver.stopped, true) || shared.closed() || state.empty()) return;
      const time_point now = context.steady_now();
      state.runs.withdraw([](const task_run& /*any*/) { return true; }, now);
      state.runs.interrupt([&](const task_run& run) { return run.driver == &driver; }, now);
    });
  }

  // Stops waiting for the driver's asynchronous runs, whose executor may have ended, and refunds their
  // attempts.
  void abandon(const driver_status& driver) {
    shared.with([&](worker_state& state) {
      if (shared.closed() || state.empty()) return;
      state.runs.abandon([&](const task_run& run) { return run.driver == &driver; }, context.steady_now());
    });
  }

  void report(const std::exception_ptr& error) noexcept {
    if (!error) return;
    const monitor::visit here(shared);
    dispatcher_.report(error);
  }

  statistics stats(topic_context& through) {
    statistics figures = read_statistics(through);
    shared.with([&](worker_state& state) {
      figures.in_flight = state.runs.in_flight();
      figures.longest_running = state.runs.longest_running(context.steady_now());
    });
    return figures;
  }

  // Called when the ledger is destroyed. Once it has left its driver, it does not call the hooks or use a
  // borrowed connection, because what the hooks refer to, and the connection, may have been destroyed
  // already. Errors then go to stderr.
  void close() noexcept {
    attempt([this] { context.requests->close(); });
    if (is_inherited()) {
      leave_alone(shared_from_this());
      return;
    }
    const bool is_inside = shared.is_inside();
    context.port.dismiss_driver();
    shared.close();
    context.waits.close();
    context.port.errors.set(nullptr);
    attempt([&] {
      const bool has_unsaved = shared.with([&](worker_state& state) {
        if (state.empty()) return false;
        const auto all = [](const task_run& /*any*/) { return true; };
        const time_point now = context.steady_now();
        state.runs.withdraw(all, now);
        state.runs.interrupt(all, now);
        state.runs.abandon(all, now);
        return state.has_unsaved();
      });
      if (!has_unsaved || context.storage.borrowed() != nullptr) return;
      commit_now();
      if (outlast_locks()) return;
      context.port.errors.report(
          failure(about(context.place) +
                  "a transaction has kept a record locked for a whole lease, so the "
                  "result of its effect is not stored, and the effect will run again"));
    });
    store_refusals_at_last(context);
    if (!is_inside) code.clear();
  }

 private:
  time_point full_since() {
    return shared.with([](worker_state& state) { return state.runs.full_since(); });
  }

  std::size_t given_back() {
    return shared.with([](worker_state& state) { return state.given_back(); });
  }

  void begin(search& pass, std::size_t limit, bool is_idle) {
    if (context.storage.in_transaction()) {
      fail<std::logic_error>(
          "knell: poll() was called inside an open transaction, whose rollback could not undo an effect");
    }
    context.cache.begin_polling();
    context.rules();
    store_refusals_first(context);
    const std::scoped_lock lock(commit_mutex_);
    finder_.begin(pass, limit, is_idle, context.both_now());
  }

  void commit(const writer& by) {
    claim nothing;
    completer_.commit(by, nothing);
  }

  // A permit that this commit does not use is given back at the next exchange.
  void commit_claims(const driver_status* driver, claim& page) {
    const scope_exit forget([this] {
      shared.with([](worker_state& state) {
        for (auto& [name, each] : state.runs.limits.names) each.permits = 0;
      });
    });
    limits_.reserve(driver, page);
    completer_.commit({true, driver}, page);
  }

  void commit_now() {
    const std::scoped_lock lock(commit_mutex_);
    commit({});
  }

  // A server can store one batch's results while it serves the next batch's claims. Both commits have ended
  // when this returns, so a crash repeats no more effects than if they were one.
  std::size_t claim_beside_results(search& pass, const driver_status& driver) {
    const std::scoped_lock lock(commit_mutex_);
    const std::vector<leased_record*> finished = shared.with([&](worker_state& state) {
      return state.set_apart(state.room(&driver, context.steady_now()) ? driver.overlaps_from : no_limit);
    });
    if (finished.empty()) return claim_and_commit(pass, &driver);
    const scope_exit rejoin([this] { shared.with([](worker_state& state) { state.rejoin(); }); });
    std::size_t taken = 0;
    driver.side_by_side([&] { taken = claim_and_commit(pass, &driver); },
                        [&] { completer_.commit_apart(finished); });
    return taken;
  }

  // Claims a page of records, and stores the results so far in the same commit. Returns how many records it
  // claimed. The caller holds the commit mutex.
  std::size_t claim_and_commit(search& pass, const driver_status* driver) {
    const auto room = [&] {
      const draft_terms terms{context.both_now(), context.rules()};
      return shared.with([&](worker_state& state) {
        state.runs.follow(terms);
        state.runs.tick(terms.now.steady);
        pass.stalled = state.runs.stalled();
        return state.room(driver, terms.now.steady);
      });
    };
    if (const custody where = context.rules()->custody; where != custody::here) {
      commit({true, driver});
      if (context.refresh()->custody != custody::here &&
          shared.with([](worker_state& state) { return state.empty(); }))
        fail<fenced_error>(context.place, where);
      return 0;
    }
    limits_.tell_holds();
    bool has_committed = false;
    while (const std::optional<claim_budget> left = room()) {
      std::optional<claim> page = finder_.next_page(pass, *left);
      if (!page || context.rules()->custody != custody::here) break;
      commit_claims(driver, *page);
      finder_.took(pass, *page);
      const bool had_no_room = page->is_cut() && page->passed_over.empty();
      if (page->taken > 0 || had_no_room) return page->taken;
      has_committed = true;
    }
    const auto wants_commit = [&](worker_state& state) {
      return driver == nullptr ? !state.empty() : state.wants_commit(driver, context.steady_now());
    };
    claim nothing;
    if (!has_committed && shared.with(wants_commit)) commit_claims(driver, nothing);
    limits_.report();
    expiries_.run(full_since());
    return 0;
  }

  std::atomic<unsigned> forks_{0};  // the value of fork_count() at the last enter()
  std::atomic<int> users_{0};
  std::atomic<bool> has_waited_for_locks_{false};  // in vain
  std::mutex waits_mutex_;
  wait_reader waits_{context};
  std::mutex commit_mutex_;
  completer completer_{context, shared};
  finder finder_{context, setup, completer_};
  expiry_sweep expiries_{context, setup};
  dispatcher dispatcher_{context, setup, shared};
  limit_keeper limits_{context, setup, shared};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
