// Instances whose refunds have limits, and the times at which those started.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <knell/ledger.hpp>

#include "support/site.hpp"

namespace support {

// The most of `starts` that any window of that length holds, with both its ends.
inline std::size_t most_within(std::vector<knell::time_point> starts, knell::duration window) {
  std::ranges::sort(starts);
  std::size_t most = 0;
  for (auto first = starts.begin(); first != starts.end(); ++first)
    most = std::max(most,
                    static_cast<std::size_t>(std::upper_bound(first, starts.end(), *first + window) - first));
  return most;
}

struct limited_site : site {
  std::vector<knell::time_point> starts;  // on a clock that never steps
  knell::duration stepped{};

  // The clock is the store's, so that it can step.
  knell::ledger& instance(knell::worker_options options = {}) {
    watched_store& store = new_store();
    store.clock = clock;
    store.stepped = stepped;
    return ledgers.emplace_back(store, "orders",
                                knell::ledger_options{.worker = reporting(std::move(options))});
  }

  knell::ledger& refunding(const knell::effect_options& options,
                           std::function<void(const knell::effect&)> more = nullptr) {
    knell::ledger& made = instance();
    made.on(knell::state::settled, "ship", note());
    made.on(knell::state::cancelled, "refund", note([this, then = std::move(more)](const knell::effect& ran) {
              starts.push_back(knell::time_point(knell::detail::access::elapsed(clock)) - stepped);
              if (then) then(ran);
            }),
            options);
    return made;
  }

  void step(knell::duration by) {
    clock.advance(by);
    stepped += std::max(by, knell::duration::zero());
    for (watched_store& each : stores) each.stepped = stepped;
  }

  static void owe_refunds(knell::ledger& orders, int count, const std::string& prefix = "") {
    for (const int i : up_to(count)) {
      const std::string key = prefix + std::to_string(i);
      if (!succeeded(orders.open(key, knell::never)) || !succeeded(orders.cancel(key))) FAIL(key);
    }
  }
};

}  // namespace support
