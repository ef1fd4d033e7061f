// The bodies of the members that a ledger and offers have in common.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include <knell/detail/worker/administration.hpp>
#include <knell/detail/worker/worker.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

KNELL_DETAIL_INLINE worker_base::worker_base(std::shared_ptr<worker> engine) noexcept
    : worker_(std::move(engine)) {}

KNELL_DETAIL_INLINE worker_base::~worker_base() = default;

KNELL_DETAIL_INLINE std::size_t worker_base::poll(std::size_t limit) { return engine().polls.poll(limit); }

KNELL_DETAIL_INLINE std::optional<time_point> worker_base::next_wake() const {
  return engine().polls.next_wake();
}

KNELL_DETAIL_INLINE time_point worker_base::now() const { return engine().context.now(); }

KNELL_DETAIL_INLINE void worker_base::keep_alive() { engine().polls.keep_alive(); }

KNELL_DETAIL_INLINE page<parked_effect> worker_base::parked(std::string_view after, std::size_t limit) {
  return list_parked(engine().context, after, limit);
}

KNELL_DETAIL_INLINE bool worker_base::retry(std::string_view key, std::string_view idempotency_key) {
  return remedy_parked(engine().context, key, idempotency_key, remedy::retry);
}

KNELL_DETAIL_INLINE bool worker_base::drop(std::string_view key, std::string_view idempotency_key) {
  return remedy_parked(engine().context, key, idempotency_key, remedy::drop);
}

KNELL_DETAIL_INLINE statistics worker_base::stats() { return read_statistics(engine().context); }

KNELL_DETAIL_INLINE std::shared_ptr<poll_source> worker_base::source() { return worker_; }

KNELL_DETAIL_INLINE const topic_id& worker_base::topic() const noexcept { return engine().context.place; }

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
