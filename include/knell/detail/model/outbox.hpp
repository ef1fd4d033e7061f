// The outbox lists the tasks that a record still owes. It is stored inside the record, so an effect is owed
// from the same write that causes it. Everything here is pure. The fields and the order of the enumerators
// are part of the stored format.
//
// Invariants: no two tasks have the same id, and no task has run for an event that is still in `unseen`.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/bytes.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/format/percent_encode.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// What causes a handler to run. `last_check` and `pick` are called questions, because their handlers return
// an answer that changes the record. The rest trigger effects.
enum class trigger {
  settled,
  cancelled,
  expired,
  refused,
  reminder,
  last_check,
  offered,
  missed,
  declined,
  accepted,
  exhausted,
  withdrawn,
  pick,
};
constexpr trigger last_of(trigger /*any*/) noexcept { return trigger::pick; }

constexpr std::string_view name_of(trigger on) noexcept {
  constexpr auto names = std::to_array<std::string_view>(
      {"settled", "cancelled", "expired", "refused", "reminder", "last_check", "offered", "missed",
       "declined", "accepted", "exhausted", "withdrawn", "pick"});
  return names[static_cast<std::size_t>(on)];
}

constexpr bool is_question(trigger on) noexcept { return on == trigger::last_check || on == trigger::pick; }

// Whether a task is pointless once its record has changed state, and so is dropped at that point.
constexpr bool is_perishable(trigger on) noexcept {
  return on == trigger::reminder || on == trigger::offered;
}

// An effect that an instance has declared, or a note.
//
// A note holds data for which format 1 has no field. It is stored as a spec whose trigger is a question. No
// event has such a trigger, so every release keeps the note and owes nothing for it. deadline_record.hpp and
// offer_record.hpp say what their notes mean.
struct effect_spec {
  trigger on{};
  std::string name;
  duration lead{};  // for a reminder, how long before the deadline it runs

  static void fields(auto& archive, auto& self) { archive(self.on, self.name, self.lead); }
  friend bool operator==(const effect_spec&, const effect_spec&) = default;
};

// Something that happened to the record. `number` distinguishes the occurrences of an event that can repeat.
struct event {
  trigger on{};
  std::uint32_t number = 0;
  time_point at;

  static void fields(auto& archive, auto& self) { archive(self.on, self.number, self.at); }
  friend bool operator==(const event&, const event&) = default;
};

struct task_id {
  trigger on{};
  std::uint32_t number = 0;
  std::string name;  // empty for a question

  static void fields(auto& archive, auto& self) { archive(self.on, self.number, self.name); }
  friend bool operator==(const task_id&, const task_id&) = default;
};

// Returns the name that users see: the effect's name, or "last_check" or "pick".
inline std::string_view name_of(const task_id& id) noexcept {
  return is_question(id.on) ? name_of(id.on) : id.name;
}

enum class phase { waiting, running, parked };
constexpr phase last_of(phase /*any*/) noexcept { return phase::parked; }

// One effect owed for one event, or one question. A task is removed when it is done.
struct task {
  task_id id;
  time_point ready_at;
  phase is = phase::waiting;
  int attempts = 0;  // an attempt is counted before it runs
  // If set, an attempt is counted only when it can start at once. Only such a task can be parked after a
  // crash, because its last attempt was not merely waiting in a queue.
  bool alone = false;
  std::string error{};

  static void fields(auto& archive, auto& self) {
    archive(self.id, self.ready_at, self.is, self.attempts, self.alone, self.error);
  }
  friend bool operator==(const task&, const task&) = default;
};

// 96 random bits, drawn when the record is opened. They distinguish it from every other record, including a
// later record with the same key.
struct incarnation {
  std::uint32_t high = 0;
  std::uint64_t low = 0;

  static void fields(auto& archive, auto& self) { archive(self.high, self.low); }
  friend bool operator==(const incarnation&, const incarnation&) = default;
};

// Everything that a transition may depend on besides the record and the request.
struct transition_context {
  time_point now;
  std::span<const effect_spec> effects;  // the effects that this instance has declared
};

struct outbox {
  incarnation id;
  // The effects that the opening instance declared, plus any reminders that other instances have added since.
  std::vector<effect_spec> declared{};
  // The events for which no poller with handlers has yet added tasks for its own effects.
  std::vector<event> unseen{};
  std::vector<task> tasks{};
  std::optional<time_point> erase_at{};  // set while the record is final and owes nothing

  static void fields(auto& archive, auto& self) {
    archive(self.id, self.declared, self.unseen, self.tasks, self.erase_at);
  }
  friend bool operator==(const outbox&, const outbox&) = default;

  [[nodiscard]] task* find(const task_id& wanted) {
    const auto found = std::ranges::find(tasks, wanted, &task::id);
    return found == tasks.end() ? nullptr : &*found;
  }

  [[nodiscard]] bool has(trigger on) const {
    return std::ranges::any_of(tasks, [on](const task& each) { return each.id.on == on; });
  }

  [[nodiscard]] std::size_t parked() const {
    return static_cast<std::size_t>(std::ranges::count(tasks, phase::parked, &task::is));
  }

  void add(task_id name, time_point ready_at) {
    if (find(name) == nullptr) tasks.push_back({std::move(name), ready_at});
  }

  void owe(const event& happened, std::span<const effect_spec> effects) {
    for (const effect_spec& each : effects) {
      if (each.on == happened.on) add({happened.on, happened.number, each.name}, happened.at);
    }
  }

  // Records an event. The effects declared by the opener and by this instance are owed at once. see() later
  // adds those of a poller.
  void raise(trigger on, std::size_t number, time_point at, const transition_context& here) {
    const event happened{on, static_cast<std::uint32_t>(number), round_down(at)};
    owe(happened, declared);
    owe(happened, here.effects);
    unseen.push_back(happened);
  }

  void see(const transition_context& here) {
    if (here.effects.empty()) return;
    for (const event& happened : unseen) owe(happened, here.effects);
    unseen.clear();
  }

  // Brings the unseen events and the unparked tasks forward to `now`, except for tasks for which `is_early`
  // is true. Returns whether anything moved.
  bool hurry(time_point now, const std::predicate<const task_id&> auto& is_early) {
    bool has_moved = false;
    const auto bring_forward = [&](time_point& time) {
      has_moved = has_moved || time > now;
      time = (std::min)(time, round_down(now));
    };
    for (event& happened : unseen) bring_forward(happened.at);
    for (task& each : tasks) {
      if (each.is != phase::parked && !is_early(each.id)) bring_forward(each.ready_at);
    }
    return has_moved;
  }

  void remove(const task_id& done) {
    std::erase_if(tasks, [&](const task& each) { return each.id == done; });
  }

  void drop(trigger on) {
    std::erase_if(tasks, [on](const task& each) { return each.id.on == on; });
    std::erase_if(unseen, [on](const event& each) { return each.on == on; });
  }

  // The key is 40 hex digits, which is within the length limits of payment providers and brokers.
  [[nodiscard]] std::string idempotency_key(const task_id& of) const {
    std::string key;
    key.reserve(40);
    append_hex(key, id.high, 8);
    append_hex(key, id.low, 16);
    append_hex(key, hash_of(of), 16);
    return key;
  }

  [[nodiscard]] task* find_by_idempotency_key(std::string_view key) {
    const auto found =
        std::ranges::find(tasks, key, [this](const task& each) { return idempotency_key(each.id); });
    return found == tasks.end() ? nullptr : &*found;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
