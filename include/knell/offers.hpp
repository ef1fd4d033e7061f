// Jobs that are offered to one contractor at a time, each for a limited window, until a contractor accepts.
//
// Threads: declare handlers first, from one thread. After that every member is thread-safe, if the store is.
// `pick` and the handlers run under no lock, and may call any member of the offers.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/detail/records/types/any_handler.hpp>
#include <knell/job.hpp>
#include <knell/state.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// If instances differ in `window` or `max_offers`, the values of the instance that makes the offer apply.
struct offer_options {
  std::optional<any_clock> clock{};  // default: the store's clock
  detail::saturating_duration window = std::chrono::minutes(15);
  int max_offers = 5;  // 1 to 1,000
  worker_options worker{};
  // A job that is still searching this long after it was opened, or after a contractor was released, is
  // exhausted. An offer that is open at that time keeps its full window. This is a rule of the topic:
  // setting it changes it for every instance and job. A new topic has no limit, which is `never`.
  std::optional<detail::saturating_duration> max_search{};
};

// A bad argument throws std::invalid_argument or std::length_error, and a failing store throws store_error.
// poll(), parked(), stats() and the other members that offers share with a ledger are in worker.hpp.
class offers : public detail::worker_base {
 public:
  // `pick` chooses the next contractor for a job, and may be called more than once for the same offer. A
  // blocking `pick` returns a pick_result, or a value that converts to one. An asynchronous `pick` passes its
  // answer to its second argument, a basic_completion. If `pick` throws or names a contractor in `job.tried`,
  // it is retried and parked like an effect. An instance that makes no offers may pass an empty `pick`.
  offers(store& where, std::string topic, detail::any_handler<job, pick_result> pick,
         offer_options options = {});

  // Returns offers whose requests and reads join your transaction. See ledger::in.
  [[nodiscard]] offers in(store& borrowed) const;

  // Opens a job, whose first offer is made by the next poll(). If the key exists, nothing changes: the
  // verdict is `duplicate` if it is still open with the same payload, `late` if it is exhausted, and
  // otherwise `conflict`.
  verdict open(std::string_view key, std::string_view payload = {});

  // Either request wins if `contractor` holds the offer and its window has not ended. A contractor who missed
  // the offer always gets `late`.
  verdict accept(std::string_view key, std::string_view contractor);
  verdict decline(std::string_view key, std::string_view contractor);

  // Lets the contractor who accepted back out. This counts as declining, and the search goes on. What
  // their acceptance still owes is dropped.
  verdict release(std::string_view key, std::string_view contractor);

  verdict withdraw(std::string_view key);

  // Marks the effect done as part of your transaction. See ledger::complete.
  [[nodiscard]] bool complete(const offer_effect& done);

  [[nodiscard]] std::optional<job> find(std::string_view key);

  [[nodiscard]] page<job> list(job_state state, std::string_view after = {}, std::size_t limit = 100);

  // Like find() and list(), but these never write, so an offer whose window has ended may still be shown as
  // open.
  [[nodiscard]] std::optional<job> peek(std::string_view key) const;
  [[nodiscard]] page<job> peek(job_state state, std::string_view after = {}, std::size_t limit = 100) const;

  // Declares an effect of `event`, as ledger::on does. An `offered` effect runs only while its offer is open.
  // An offer that runs out before they have all succeeded is not missed, and does not count towards
  // `max_offers`.
  void on(offer_event event, std::string name, detail::any_handler<offer_effect> handler,
          const effect_options& options = {});

 private:
  offers(store& borrowed, const offers& origin);
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/impl/offers.ipp>
#endif
