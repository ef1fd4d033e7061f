// What a record owes. It is stored inside the record, so an effect is owed from the very write that causes
// it. Everything here is pure. The fields and the enumerators' order are part of the stored format.
//
// Invariant: no two tasks have the same id, and no task of an unseen event has run.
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

// What a handler is for. `last_check` and `pick` are questions, whose answers change the record; the rest are
// effects.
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

// These are pointless once the record has moved on, so they are dropped then.
constexpr bool is_perishable(trigger on) noexcept {
  return on == trigger::reminder || on == trigger::offered;
}

// An effect that an instance has declared, or a note. Format 1 has no field for what the notes say, so each
// is a spec whose trigger is a question. No event has such a trigger, so every release keeps it and owes
// nothing for it. Each kind of record says what its notes mean.
struct effect_spec {
  trigger on{};
  std::string name;
  duration lead{};  // of a reminder: how long before the deadline

  static void fields(auto& archive, auto& self) { archive(self.on, self.name, self.lead); }
  friend bool operator==(const effect_spec&, const effect_spec&) = default;
};

// Something that happened to the record. `number` tells apart those that can happen again.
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

// As users know it.
inline std::string_view name_of(const task_id& id) noexcept {
  return is_question(id.on) ? name_of(id.on) : id.name;
}

enum class phase { waiting, running, parked };
constexpr phase last_of(phase /*any*/) noexcept { return phase::parked; }

// One effect owed for one event, or one question. It is removed when done.
struct task {
  task_id id;
  time_point ready_at;
  phase is = phase::waiting;
  int attempts = 0;    // counted before they run
  bool alone = false;  // an attempt is counted only when it can start at once, so a crash may park it
  std::string error{};

  static void fields(auto& archive, auto& self) {
    archive(self.id, self.ready_at, self.is, self.attempts, self.alone, self.error);
  }
  friend bool operator==(const task&, const task&) = default;
};

// 96 random bits, drawn at open. They tell this record from every other, a later one with its key included.
struct incarnation {
  std::uint32_t high = 0;
  std::uint64_t low = 0;

  static void fields(auto& archive, auto& self) { archive(self.high, self.low); }
  friend bool operator==(const incarnation&, const incarnation&) = default;
};

// All that a transition may know besides the record and the request.
struct transition_context {
  time_point now;
  std::span<const effect_spec> effects;  // this instance's
};

struct outbox {
  incarnation id;
  std::vector<effect_spec> declared{};  // by the instance that opened, and reminders by any that came later
  std::vector<event> unseen{};          // no poller with handlers has yet added its own names for these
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

  // The opener's names and the decider's are owed now. A poller's are added by see().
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

  // Makes due what waits for a later time, unless it is a task that `is_early` holds back. Returns whether
  // there was any.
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

  // 40 hex digits, which is within the limits that payment providers and brokers set.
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
