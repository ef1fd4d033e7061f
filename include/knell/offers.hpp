// Jobs that are offered to one contractor at a time, each for a window, until one accepts.
//
// Threads: declare handlers first, from one thread. After that every member is thread-safe, if the store is.
// `pick` and the handlers run under no lock, and may call anything on the offers.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/detail/worker/any_handler.hpp>
#include <knell/detail/worker/any_pick.hpp>
#include <knell/job.hpp>
#include <knell/state.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// The window and the cap that count are those of the instance that makes the offer.
struct offer_options {
  std::optional<any_clock> clock{};  // default: the store's own
  detail::saturating_duration window = std::chrono::minutes(15);
  int max_offers = 5;  // 1 to 1,000
  worker_options worker{};
  // A job that is still searching this long after it was opened, or released, is exhausted. An offer that
  // stands then keeps its window. It is stored at open, or else with the first pick's answer.
  detail::saturating_duration max_search = never;
};

// A bad argument throws std::invalid_argument or std::length_error, and a failing store throws store_error.
// poll(), parked(), stats() and the other members that it shares with a ledger are in worker.hpp.
class offers : public detail::worker_base {
 public:
  // `pick` returns a pick_result, or what converts to one. It may be called more than once for one turn. If
  // it throws or names one of `job.tried`, it is retried and parked like an effect. An instance that makes no
  // offers may leave it empty. An asynchronous one passes its answer to a second argument, a
  // basic_completion.
  offers(store& where, std::string topic, detail::any_pick pick, offer_options options = {});

  // As ledger::in.
  [[nodiscard]] offers in(store& borrowed) const;

  // The next poll() makes the first offer. On an existing key it changes nothing, and is `duplicate` with the
  // same payload, else `conflict`.
  verdict open(std::string_view key, std::string_view payload = {});

  // Both win for the contractor who holds the offer, before it is due. One who missed it is `late` for good.
  verdict accept(std::string_view key, std::string_view contractor);
  verdict decline(std::string_view key, std::string_view contractor);

  // The contractor who accepted backs out, which counts as declining, and the search goes on.
  verdict release(std::string_view key, std::string_view contractor);

  verdict withdraw(std::string_view key);

  // As ledger::complete.
  [[nodiscard]] bool complete(const offer_effect& done);

  [[nodiscard]] std::optional<job> find(std::string_view key);

  [[nodiscard]] page<job> list(job_state state, std::string_view after = {}, std::size_t limit = 100);

  // As find() and list(), but they never write. So an offer that has run out may still be shown as standing.
  [[nodiscard]] std::optional<job> peek(std::string_view key) const;
  [[nodiscard]] page<job> peek(job_state state, std::string_view after = {}, std::size_t limit = 100) const;

  // As ledger::on. An `offered` effect runs only while its offer stands.
  void on(offer_event event, std::string name, detail::any_handler<offer_effect> handler);

 private:
  offers(store& borrowed, const offers& origin);

  duration max_search_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/worker/offers.ipp>
#endif
