// Makes again the refusals that a transaction of the user's may have rolled back.
//
// Nothing here asks a borrowed connection whether its transaction has ended, because the user may have closed
// it. The record stays locked until that transaction ends, so a write that does not wait for locks tells.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/model/deadline_record.hpp>
#include <knell/detail/topic/provisional_refusals.hpp>
#include <knell/detail/topic/request_try.hpp>
#include <knell/detail/topic/topic_context.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Leaves the record as it is unless the payment is still one to refuse.
inline void refuse_again(entry& found, const provisional_refusals::by_id::value_type& payment,
                         const transition_context& here) {
  if (!found.record) return;
  deadline_record order = found.as<deadline_record>();
  const verdict answer = order.settle(payment.first, payment.second.happened_at, here);
  if (answer == verdict::late || answer == verdict::conflict) found.record = std::move(order);
}

inline void store_refusals(topic_context& at, if_locked locked) {
  // A refusal that a transaction reads may be that transaction's own, unless it is older than this.
  constexpr std::chrono::minutes longest_transaction(10);
  const provisional_refusals::by_key all = at.refusals.copy();
  if (all.empty()) return;
  std::vector<std::string_view> keys;
  for (const auto& each : all) keys.emplace_back(each.first);
  request_try loaded(at, keys, {.purpose = intent::probe, .bears_corrupt = true});
  for (std::size_t i = 0; const auto& [key, payments] : all) {
    for (const auto& each : payments) refuse_again(loaded.entries[i], each, loaded.here());
    ++i;
  }
  const std::vector<std::size_t> lost = loaded.write(locked);

  for (std::size_t i = 0; const auto& [key, payments] : all) {
    const entry& found = loaded.entries[i];
    const bool is_corrupt = !found.record && found.stored.version != row_version::none;
    if (std::ranges::binary_search(lost, i++) || is_corrupt) continue;
    for (const auto& each : payments) {
      const bool is_old = time_until(at.steady_now(), each.second.written_at) >= longest_transaction;
      if (!at.storage.in_transaction() || (is_old && !found.is_changed())) at.refusals.remove(key, each);
    }
  }
}

// Every request and poll starts with this.
//
// A request that has joined a transaction usually leaves the work to its destructor, which uses the home
// store. On SQLite that cannot write while any transaction of the user's is open, and a borrowed home cannot
// be used at all. In those cases the refusals are written in each transaction until one has committed them.
inline void store_refusals_first(topic_context& at, intent purpose = intent::write) {
  if (at.refusals.empty() || at.has_home_aside()) return;
  if (!at.storage.in_transaction()) {
    at.port.errors.report(attempt([&] { store_refusals(at, if_locked::give_up); }));
  } else if (purpose == intent::write) {
    store_refusals(at, if_locked::give_up);  // an error may have ended the transaction, so it is thrown
  }
}

// The last try, when the ledger is destroyed. Its on_error may be gone by then, so a failure goes to stderr.
inline void store_refusals_at_last(topic_context& at) noexcept {
  if (at.refusals.empty()) return;
  at.port.errors.set(nullptr);
  // The second try is for a write that lost a race, as it does with the transaction that it has waited for.
  for (int tries = 0; tries < 2 && !at.storage.borrowed(); ++tries)
    at.port.errors.report(attempt([&] { store_refusals(at, if_locked::wait); }));
  attempt([&] {
    for (const auto& [key, payments] : at.refusals.copy()) {
      for (const auto& each : payments) {
        at.port.errors.report(
            failure(about(at.place, key) + "the payment " + in_quotes(each.first) +
                    " was refused in a transaction; if that was rolled back, nothing refunds it"));
      }
    }
  });
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
