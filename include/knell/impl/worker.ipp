// The bodies of the members that a ledger and offers have in common.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <knell/detail/records/admin/administration.hpp>
#include <knell/detail/records/admin/copy.hpp>
#include <knell/detail/records/worker/driver_session.hpp>
#include <knell/detail/records/worker/engine.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// This instance first registers its own names, and heeds the change at once.
inline bool pause_here(topic_context& at, std::string_view name, bool holds) {
  at.rules();
  const bool has_changed = set_paused(at, name, holds);
  at.refresh();
  if (!holds) at.announce(time_point(), time_point());
  return has_changed;
}

// Treats a failure of the store during `work` as a driver would. Returns false if it was not tried, or
// failed.
inline bool as_if_driven(worker& engine, const std::function<void()>& work) {
  if (engine.context.steady_now() < engine.fails_until) return false;
  const std::exception_ptr error = attempt(work);
  if (!error) return true;
  if (!caught<store_error>(error)) std::rethrow_exception(error);
  engine.fails_until = saturating_add(engine.context.steady_now(), engine.pauses.next());
  engine.report(error);
  return false;
}

KNELL_DETAIL_INLINE worker_base::worker_base(store& where, topic_id topic,
                                             const std::optional<any_clock>& clock, worker_options options,
                                             std::optional<saturating_duration> grace,
                                             std::optional<saturating_duration> max_search) {
  require(!grace || grace->get() >= duration::zero(), "grace must not be negative");
  require(!max_search || max_search->get() > duration::zero(),
          "max_search must be positive; for no limit, it is never");
  const auto stored = [](const std::optional<saturating_duration>& span) {
    return span ? std::optional(round_up(span->get())) : std::nullopt;
  };
  declaration settings{
      .grace = stored(grace), .retention = stored(options.retention), .max_search = stored(max_search)};
  worker_ = std::make_shared<worker>(where, std::move(topic), clock, std::move(options), std::move(settings));
}

KNELL_DETAIL_INLINE worker_base::worker_base(store& borrowed, const worker_base& origin)
    : worker_(origin.worker_), joined_(std::make_unique<topic_context>(borrowed, origin.context())) {}

KNELL_DETAIL_INLINE worker_base::~worker_base() {
  if (!joined_) {
    worker_->close();
    return;
  }
  topic_context& home = worker_->context;
  if (worker_->shared.closed()) {
    store_refusals_at_last(home);
  } else if (home.storage.borrowed() == nullptr) {
    attempt([&] { store_refusals_first(home); });
  }
}

KNELL_DETAIL_INLINE topic_context& worker_base::context() const noexcept {
  return joined_ ? *joined_ : worker_->context;
}

KNELL_DETAIL_INLINE std::size_t worker_base::poll(std::size_t limit) {
  context().check_not_joined();
  return engine().poll(limit);
}

// Without a driver, `max_idle` does not cap the result. Otherwise a test in virtual time would have to stop
// every second.
KNELL_DETAIL_INLINE std::optional<time_point> worker_base::next_wake() const {
  context().check_not_joined();
  const outlook ahead = engine().look_ahead(nullptr);
  if (!context().driven()) return ahead.work;
  return (std::min)(ahead.work.value_or(never), saturating_add(ahead.now, engine().options.max_idle.get()));
}

// A poll that fails counts as one, so that run_next stops at it.
KNELL_DETAIL_INLINE std::size_t worker_base::poll_in_test() {
  const std::shared_ptr<worker> kept = worker_;
  std::size_t done = 0;
  as_if_driven(*kept, [&] {
    done = 1;
    const std::size_t polled = poll();
    kept->read_for_waits(true);
    done = polled;
  });
  return done;
}

KNELL_DETAIL_INLINE std::optional<time_point> worker_base::next_wake_in_test() const {
  std::optional<time_point> wake;
  if (!as_if_driven(engine(), [&] { wake = next_wake(); }))
    return context().both_now().to_wall(engine().fails_until);
  engine().pauses.reset();
  return wake;
}

KNELL_DETAIL_INLINE time_point worker_base::now() const { return context().now(); }

KNELL_DETAIL_INLINE void worker_base::keep_alive() {
  if (!joined_) std::shared_ptr(worker_)->maintain(worker::urgency::when_worn);
}

KNELL_DETAIL_INLINE page<parked_effect> worker_base::parked(std::string_view after, std::size_t limit) {
  return list_failed(context(), selection::mark::parked, after, limit);
}

KNELL_DETAIL_INLINE page<parked_effect> worker_base::retrying(std::string_view after, std::size_t limit) {
  return list_failed(context(), selection::mark::wants_recovery, after, limit);
}

KNELL_DETAIL_INLINE bool worker_base::retry(std::string_view key, std::string_view idempotency_key) {
  return remedy_one(context(), key, idempotency_key, remedy::retry);
}

KNELL_DETAIL_INLINE std::size_t worker_base::retry_all(std::string_view name) {
  return retry_parked(context(), name);
}

KNELL_DETAIL_INLINE bool worker_base::run_now(std::string_view key) {
  return change_one(context(), key, false,
                    [](entry& found, const transition_context& here) { return found.loaded().hurry(here); });
}

KNELL_DETAIL_INLINE bool worker_base::drop(std::string_view key, std::string_view idempotency_key) {
  return remedy_one(context(), key, idempotency_key, remedy::drop);
}

KNELL_DETAIL_INLINE void worker_base::retire(std::string name) { context().cache.retire(std::move(name)); }

KNELL_DETAIL_INLINE void worker_base::rename(std::string from, std::string to) {
  context().cache.rename({std::move(from), std::move(to)});
}

KNELL_DETAIL_INLINE bool worker_base::pause(std::string_view name) {
  return pause_here(context(), name, true);
}
KNELL_DETAIL_INLINE bool worker_base::resume(std::string_view name) {
  return pause_here(context(), name, false);
}

KNELL_DETAIL_INLINE statistics worker_base::stats() { return engine().stats(context()); }

KNELL_DETAIL_INLINE copy_result
worker_base::copy_to(store& target, std::function<void(const copy_progress&)> on_progress) const {
  if (context().storage.in_transaction() || target.in_transaction())
    fail<std::logic_error>(
        "knell: copy_to() was called inside a transaction, whose rollback could undo its fence");
  store_refusals_first(context());
  topic_copier copier(context(), std::move(on_progress));
  copier.plan(target);
  return copier.carry_out(target);
}

KNELL_DETAIL_INLINE std::shared_ptr<poll_source> worker_base::source() {
  context().check_not_joined();
  return std::make_shared<driver_session>(worker_);
}

KNELL_DETAIL_INLINE void worker_base::start(const std::shared_ptr<request_ticket>& awaited) {
  start_awaited(context(), awaited);
}

KNELL_DETAIL_INLINE std::shared_ptr<key_waits> worker_base::waits() const { return context().share_waits(); }

KNELL_DETAIL_INLINE const topic_id& worker_base::topic() const noexcept { return context().place; }

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
