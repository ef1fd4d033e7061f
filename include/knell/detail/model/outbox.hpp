// The outbox lists what a record still owes. It is stored inside the record, so an event is noted by the same
// write that causes it. Everything here is pure. The fields and the order of the enumerators are part of the
// stored format.
//
// An event waits in `unseen` until a worker takes it up, which gives it a task for each effect that the topic
// then declares.
//
// Invariants: no two tasks have the same id, and no task has run for an event that is still in `unseen`.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/bytes.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/model/topic_rules.hpp>
#include <knell/detail/model/trigger.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Something that happened to the record. `number` distinguishes the occurrences of an event that can repeat.
struct event {
  trigger on{};
  std::uint32_t number = 0;
  time_point at;

  static void fields(auto& archive, auto& self) { archive(self.on, self.number, self.at); }
  friend bool operator==(const event&, const event&) = default;
};

// An idempotency key holds the hash of these fields, so they can never change.
struct task_id {
  trigger on{};
  std::uint32_t number = 0;
  std::string name;  // empty for a question

  static void fields(auto& archive, auto& self) { archive(self.on, self.number, self.name); }
  friend bool operator==(const task_id&, const task_id&) = default;
};

inline std::string_view name_of(const task_id& id) noexcept { return name_of(id.on, id.name); }

enum class phase {
  waiting,
  running,
  parked,
  unhandled,  // it is waiting, and a worker has left it for lack of a handler
};
constexpr phase last_of(phase /*any*/) noexcept { return phase::unhandled; }

// What a task's `ready_at` means.
enum class timing {
  prompt,     // the task is ready whatever the clock says, and the time is only its place in the queue
  scheduled,  // the time follows from the record and the topic's rules
  put_off,    // the time was chosen after an attempt, or by an operator
};
constexpr timing last_of(timing /*any*/) noexcept { return timing::put_off; }

// One effect owed for one event, or one question. A task is removed when it is done.
struct task {
  task_id id;
  time_point ready_at;
  timing when = timing::scheduled;
  phase is = phase::waiting;
  int attempts = 0;                 // an attempt is counted before it runs
  std::uint32_t interruptions = 0;  // how many of the latest attempts a worker died or stalled in
  // If set, an attempt is counted only when it can start at once. Only such a task can be parked after a
  // crash, because its last attempt was not merely waiting in a queue.
  bool alone = false;
  std::string error{};
  bool has_parked = false;  // now or earlier

  static void fields(auto& archive, auto& self) {
    archive(self.id, self.ready_at, self.when, self.is, self.attempts, self.interruptions, self.alone,
            self.error, self.has_parked);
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

// What format 1 had promised a record, which holds beside the topic's rules. These are not moved to the
// topic, because an effect that was renamed long ago would then be owed by every new record.
struct inheritance {
  std::vector<effect_spec> effects{};  // a last check is among them
  std::optional<duration> max_search{};
  time_point kept_until = round_up((time_point::min)());

  static void fields(auto& archive, auto& self) { archive(self.effects, self.max_search, self.kept_until); }
  friend bool operator==(const inheritance&, const inheritance&) = default;
};

struct outbox {
  incarnation id;
  std::vector<event> unseen{};
  std::vector<task> tasks{};
  std::optional<time_point> finished_at{};  // set while the record is final and owes nothing
  duration lease{};                         // while a worker holds the record, the length of its lease
  std::optional<inheritance> inherited{};   // set only in a record that was opened in format 1

  static void fields(auto& archive, auto& self) {
    archive(self.id, self.unseen, self.tasks, self.finished_at, self.lease, self.inherited);
  }
  friend bool operator==(const outbox&, const outbox&) = default;

  [[nodiscard]] task* find(const task_id& wanted) {
    const auto found = std::ranges::find(tasks, wanted, &task::id);
    return found == tasks.end() ? nullptr : &*found;
  }

  [[nodiscard]] bool has(trigger on) const {
    return std::ranges::any_of(tasks, [on](const task& each) { return each.id.on == on; });
  }

  // Whether anything is owed for this trigger, or will be once a worker has taken its event up.
  [[nodiscard]] bool awaits(trigger on, const topic_rules& rules) const {
    return has(on) || (std::ranges::count(unseen, on, &event::on) > 0 && rules.has(on));
  }

  [[nodiscard]] std::size_t parked() const {
    return static_cast<std::size_t>(std::ranges::count(tasks, phase::parked, &task::is));
  }

  // Calls `use` with each effect that this record has for the trigger.
  void for_each_effect(trigger on, const topic_rules& rules,
                       const std::invocable<const effect_spec&> auto& use) const {
    for (const effect_spec& each : rules.effects) {
      if (each.on == on) use(each);
    }
    if (!inherited) return;
    for (const effect_spec& each : inherited->effects) {
      const auto is_same = [&](const effect_spec& other) { return other.is(on, each.name); };
      if (each.on == on && !rules.is_retired(name_of(on, each.name)) &&
          std::ranges::none_of(rules.effects, is_same))
        use(each);
    }
  }

  [[nodiscard]] bool has_effect(trigger on, const topic_rules& rules) const {
    bool is_found = false;
    for_each_effect(on, rules, [&](const effect_spec& /*any*/) { is_found = true; });
    return is_found;
  }

  void add(task_id name, time_point ready_at, timing when) {
    if (find(name) == nullptr) tasks.push_back({std::move(name), ready_at, when});
  }

  void raise(trigger on, std::size_t number, time_point at) {
    unseen.push_back({on, static_cast<std::uint32_t>(number), round_down(at)});
  }

  // The effects go before a pick, so that the end of one offer is told before the next is made.
  void take_up(const topic_rules& rules) {
    if (unseen.empty()) return;
    for (const event& happened : std::exchange(unseen, {})) {
      for_each_effect(happened.on, rules, [&](const effect_spec& each) {
        add({happened.on, happened.number, each.name}, happened.at,
            is_prompt(happened.on) ? timing::prompt : timing::scheduled);
      });
    }
    const auto pick = std::ranges::find(tasks, trigger::pick, [](const task& each) { return each.id.on; });
    if (pick != tasks.end()) std::rotate(pick, pick + 1, tasks.end());
  }

  // Brings the events and the unparked tasks that wait for a time forward to `now`, except for tasks for
  // which `is_early` is true. Returns whether anything moved.
  bool hurry(time_point now, const std::predicate<const task&> auto& is_early) {
    bool has_moved = false;
    const auto bring_forward = [&](time_point& time) {
      has_moved = has_moved || time > now;
      time = (std::min)(time, round_down(now));
    };
    for (event& happened : unseen) {
      if (!is_prompt(happened.on)) bring_forward(happened.at);
    }
    for (task& each : tasks) {
      if (each.is != phase::parked && each.when != timing::prompt && !is_early(each))
        bring_forward(each.ready_at);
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
