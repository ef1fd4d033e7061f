// The outbox lists what a record still owes. It is stored inside the record, so an event is noted by the same
// write that causes it. Everything here is pure. The fields and the order of the enumerators are part of the
// stored format.
//
// An event waits in `unseen` until a worker takes it up, which gives it a task for each effect that the topic
// then declares. A refusal is never forgotten: while the topic has no effect for it, it has a task with no
// name.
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
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/model/topic_rules.hpp>
#include <knell/detail/records/types/bytes.hpp>
#include <knell/detail/records/types/microseconds.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Something that happened to the record. `number` distinguishes the occurrences of an event that can repeat.
struct event {
  trigger on{};
  std::uint32_t number = 0;
  time_point at;
  // A hash of what the event is about, such as its payment. Its effects' keys follow from this and not from
  // `number`, because after a restore the same events may come in another order. Older formats lack it.
  std::optional<std::uint64_t> subject{};

  static void fields(auto& archive, auto& self) {
    archive(self.on, self.number, self.at);
    if (archive.format >= 3) archive(self.subject);
  }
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
  bool has_parked = false;                 // now or earlier
  std::optional<std::uint64_t> key_end{};  // of its idempotency key, unless that is the hash of `id`

  // Whether it stands for the refund of a topic that has no on_refused effect. `key_end` is then its subject.
  [[nodiscard]] bool is_nameless() const noexcept { return id.on == trigger::refused && id.name.empty(); }

  static void fields(auto& archive, auto& self) {
    archive(self.id, self.ready_at, self.when, self.is, self.attempts, self.interruptions, self.alone,
            self.error, self.has_parked);
    if (archive.format >= 3) archive(self.key_end);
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
  // The deadline, if the record was opened with a time. Its retention starts no sooner, because until that
  // time is older than the retention, a repeated open would make the record again.
  std::optional<time_point> opened_until{};

  static void fields(auto& archive, auto& self) {
    archive(self.id, self.unseen, self.tasks, self.finished_at, self.lease, self.inherited);
    if (archive.format >= 3) archive(self.opened_until);
  }
  friend bool operator==(const outbox&, const outbox&) = default;

  [[nodiscard]] const task* find(const task_id& wanted) const {
    const auto found = std::ranges::find(tasks, wanted, &task::id);
    return found == tasks.end() ? nullptr : &*found;
  }

  [[nodiscard]] task* find(const task_id& wanted) {
    return const_cast<task*>(std::as_const(*this).find(wanted));
  }

  [[nodiscard]] bool has(trigger on) const {
    return std::ranges::any_of(tasks, [on](const task& each) { return each.id.on == on; });
  }

  // Whether anything is owed for this trigger, or will be once a worker has taken its event up.
  [[nodiscard]] bool awaits(trigger on, const topic_rules& rules) const {
    return has(on) || (std::ranges::count(unseen, on, &event::on) > 0 && has_effect(on, rules));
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
    for (effect_spec each : inherited->effects) {
      each.first_name = each.name;
      each.name = rules.latest_name(each.first_name);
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

  void add(const effect_spec& effect, const event& cause, timing when) {
    task made{{cause.on, cause.number, effect.name}, cause.at, when};
    if (cause.subject) {
      made.key_end = hash_of(cause.on, effect.name_in_keys(), *cause.subject);
    } else if (effect.name_in_keys() != effect.name) {
      made.key_end = hash_of(task_id{cause.on, cause.number, effect.first_name});
    }
    if (find(made.id) == nullptr) tasks.push_back(std::move(made));
  }

  void raise(trigger on, std::size_t number, time_point at, std::optional<std::uint64_t> subject = {}) {
    unseen.push_back({on, static_cast<std::uint32_t>(number), round_down(at), subject});
  }

  // Gives each task its effect's latest name, under the key that it has. One that is running keeps its name
  // until `has_ended` says so, because its result will look for it. So does one whose new name is owed too.
  void follow_renames(const topic_rules& rules, const std::predicate<const task&> auto& has_ended) {
    if (rules.renamed.empty()) return;
    for (task& each : tasks) {
      task_id renamed{each.id.on, each.id.number, rules.latest_name(each.id.name)};
      if (find(renamed) != nullptr || (each.is == phase::running && !has_ended(each))) continue;
      each.key_end = each.key_end.value_or(hash_of(each.id));
      each.id = std::move(renamed);
    }
  }

  void follow_renames(const topic_rules& rules) {
    follow_renames(rules, [](const task& /*any*/) { return false; });
  }

  // Whether take_up() would do anything.
  [[nodiscard]] bool has_news(const topic_rules& rules) const {
    return !unseen.empty() ||
           (std::ranges::any_of(tasks, &task::is_nameless) && has_effect(trigger::refused, rules));
  }

  // The effects go before a pick, so that the end of one offer is told before the next is made.
  void take_up(const topic_rules& rules) {
    if (!has_news(rules)) return;
    std::vector<event> events = std::exchange(unseen, {});
    std::erase_if(tasks, [&](const task& each) {
      if (each.is_nameless()) events.push_back({each.id.on, each.id.number, each.ready_at, each.key_end});
      return each.is_nameless();
    });
    for (const event& happened : events) {
      const timing when = is_prompt(happened.on) ? timing::prompt : timing::scheduled;
      for_each_effect(happened.on, rules, [&](const effect_spec& each) { add(each, happened, when); });
      if (happened.on == trigger::refused && !has_effect(happened.on, rules)) {
        tasks.push_back({.id = {happened.on, happened.number, {}},
                         .ready_at = happened.at,
                         .when = when,
                         .is = phase::unhandled,
                         .key_end = happened.subject});
      }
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
  [[nodiscard]] std::string idempotency_key(const task& of) const {
    std::string key;
    key.reserve(40);
    append_hex(key, id.high, 8);
    append_hex(key, id.low, 16);
    append_hex(key, of.key_end ? *of.key_end : hash_of(of.id), 16);
    return key;
  }

  [[nodiscard]] task* find_by_idempotency_key(std::string_view key) {
    const auto found =
        std::ranges::find(tasks, key, [this](const task& each) { return idempotency_key(each); });
    return found == tasks.end() ? nullptr : &*found;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
