// Limits how many more tasks one commit may claim, and so count an attempt for. Everything here is pure, and
// its times are on the steady clock.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/records/model/attempts.hpp>
#include <knell/detail/records/model/outbox.hpp>
#include <knell/detail/records/worker/handlers.hpp>
#include <knell/detail/records/worker/worker_setup.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

enum class admission {
  granted,
  no_room,
  needs_slot,  // there may be room in the queue, but this task must start at once
  suspect,     // this task may have caused a crash, and another such task is in flight
  deferred,    // a limit of its name is in the way, so it must make way for other names
};

struct slot_budget {
  std::size_t slots = 0;  // how many more tasks can start at once
  std::size_t queue = 0;  // how many more may be queued, because they are likely to start soon

  [[nodiscard]] bool empty() const noexcept { return slots == 0 && queue == 0; }
};

// What the limits of one name leave.
struct name_budget {
  std::string name;
  std::optional<slot_budget> own{};  // if it does not use the shared slots
  std::size_t claims = no_limit;     // while its provider has been throttling it
  std::size_t permits = no_limit;    // the starts that are reserved, if it has a rate
  std::size_t hoped_for = no_limit;  // the most that are worth asking for
  bool is_held = false;
  time_point opens_at = (time_point::min)();  // when it is not held, and may get a permit
};

class claim_budget {
 public:
  slot_budget shared{};
  bool runs_inline = false;
  bool allows_suspect = true;
  std::vector<name_budget> names{};
  std::vector<std::string> stalled{};  // see run_queue::stalled()

  [[nodiscard]] const name_budget* find(std::string_view name) const {
    const auto found = std::ranges::find(names, name, &name_budget::name);
    return found == names.end() ? nullptr : &*found;
  }

  [[nodiscard]] bool has_own_slots(const task_id& id) const {
    const name_budget* const limited = find(name_of(id));
    return limited != nullptr && limited->own;
  }

  [[nodiscard]] std::size_t free_slots() const noexcept {
    std::size_t all = shared.slots;
    for (const name_budget& each : names) all += each.own ? each.own->slots : 0;
    return all;
  }

  [[nodiscard]] bool empty() const noexcept {
    return shared.empty() &&
           std::ranges::all_of(names, [](const name_budget& each) { return !each.own || each.own->empty(); });
  }

  // Returns the budget as it would be at `time`, if the store then grants every permit that is asked for.
  [[nodiscard]] claim_budget at_best(time_point time) const {
    claim_budget best = *this;
    for (name_budget& each : best.names) {
      each.is_held = each.opens_at > time;
      each.permits = each.hoped_for;
    }
    return best;
  }

  // Returns when time alone may let one of the tasks be claimed, or `never`.
  [[nodiscard]] time_point opens_at(const std::vector<task>& ready, const worker_setup& setup) const {
    time_point first = never;
    for (const task& each : ready) {
      const name_budget* const limited = find(name_of(each.id));
      if (at_best(never).admits(each, setup))
        first = (std::min)(first, limited != nullptr ? limited->opens_at : (time_point::min)());
    }
    return first;
  }

  // Charges the budget if this worker can run the task, and has room for it.
  bool admits(const task& owed, const worker_setup& setup) {
    const task_handler* const handler = setup.code.find(owed.id);
    return handler != nullptr && std::ranges::count(stalled, name_of(owed.id)) == 0 &&
           admit(owed, setup.retry_of(*handler), handler->blocking != nullptr, false) == admission::granted;
  }

  // Decides whether a task may be claimed, and charges the budget if so. `follows_sibling` says that this
  // write already claims another task of the same record for the shared slots. The task may then exceed their
  // queue's budget, because claiming it later would cost another write.
  admission admit(const task& owed, const retry_policy& policy, bool blocks, bool follows_sibling) noexcept {
    const auto limited = std::ranges::find(names, name_of(owed.id), &name_budget::name);
    if (limited == names.end()) return take(shared, owed, policy, blocks, follows_sibling);
    if (limited->is_held || limited->claims == 0 || limited->permits == 0) return admission::deferred;
    std::optional<slot_budget>& own = limited->own;
    const admission answer = take(own ? *own : shared, owed, policy, blocks, follows_sibling && !own);
    if (answer != admission::granted) return own ? admission::deferred : answer;
    --limited->claims;
    --limited->permits;
    return answer;
  }

 private:
  admission take(slot_budget& from, const task& owed, const retry_policy& policy, bool blocks,
                 bool follows_sibling) noexcept {
    const bool suspect = is_suspect(owed, policy);
    if (from.slots > 0) {
      if (suspect && !allows_suspect) return admission::suspect;
      from.slots = blocks && runs_inline ? 0 : from.slots - 1;
      allows_suspect = allows_suspect && !suspect;
      return admission::granted;
    }
    if (must_start_at_once(owed, policy)) return admission::needs_slot;
    if (from.queue == 0) return follows_sibling ? admission::granted : admission::no_room;
    --from.queue;
    return admission::granted;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
