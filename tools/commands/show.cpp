// `show`: one record, its history, and why it is not finished.
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/topic/reads.hpp>

#include "commands/commands.hpp"
#include "commands/topic.hpp"
#include "output.hpp"
#include "times.hpp"

namespace tool {
namespace {

using knell::detail::any_record;
using knell::detail::deadline_record;
using knell::detail::offer_record;

// All that an explanation depends on.
struct sighting {
  const knell::detail::row& stored;
  const any_record& record;  // as foreseen
  knell::time_point now;
  const knell::detail::topic_rules& rules;
  bool is_taken_up;

  [[nodiscard]] bool is_leased() const { return stored.lease != knell::detail::lease_id::none; }
  [[nodiscard]] std::string when(knell::time_point time) const { return relative_text(time, now); }
};

void add_own_fields(json& shown, const deadline_record& order, const sighting& seen) {
  shown["grace_seconds"] = std::chrono::duration<double>(order.grace_under(seen.rules)).count();
  shown["last_check"] = order.owed.has_effect(knell::detail::trigger::last_check, seen.rules);
  if (order.decided_at) shown["decided_at"] = time_text(*order.decided_at);
  if (!order.event_id.empty()) set_bytes(shown, "payment", order.event_id);
  shown["refused"] = json::array();
  for (const auto& each : order.refused) shown["refused"].push_back(each.event_id);
}

void add_own_fields(json& shown, const offer_record& job, const sighting& /*seen*/) {
  if (!job.contractor.empty()) set_bytes(shown, "contractor", job.contractor);
  shown["tried"] = json::array();
  for (const auto& each : job.tried) {
    if (each.how != knell::detail::ending::forgiven) shown["tried"].push_back(each.contractor);
  }
}

std::string why_owed(const sighting& seen, const knell::detail::task& owed) {
  using knell::detail::phase;
  const std::string attempt = "Attempt " + std::to_string(owed.attempts);
  if (owed.is == phase::parked)
    return "It is parked after " + counted(static_cast<std::size_t>(owed.attempts), "attempt") +
           ". Mend the cause and `knell retry` it, or `knell drop` it.";
  if (owed.is == phase::running && seen.is_leased()) {
    return seen.stored.wake_at > seen.now
               ? attempt + " is with a worker, whose lease ends " + seen.when(seen.stored.wake_at) +
                     " unless it is renewed."
               : attempt + " was with a worker whose lease ran out " + seen.when(seen.stored.wake_at) +
                     ". That worker has died or stalled, and no other has taken over.";
  }
  if (owed.is_nameless())
    return "The topic has no on_refused effect. Deploy one, or refund the payment by hand and `knell drop` "
           "this.";
  if (seen.rules.is_paused(name_of(owed.id))) return "It is paused, and waits for `knell resume`.";
  if (seen.rules.holds_back(owed.id.on, owed.id.name))
    return "No offer is made while its announcement is paused. It waits for `knell resume`.";
  if (!is_ready(owed, seen.now)) {
    if (owed.attempts > 0)
      return attempt + " failed. The next is " + seen.when(owed.ready_at) +
             ", or at once after `knell run-now`.";
    if (owed.id.on == knell::detail::trigger::reminder) return "It is due " + seen.when(owed.ready_at) + ".";
    return "It is due " + seen.when(owed.ready_at) +
           ", because its handler asked to wait or the clock was put back. `knell run-now` hurries it.";
  }
  const std::string due = "It came due " + seen.when(owed.ready_at);
  const knell::detail::throttling* const held = seen.rules.throttling_of(name_of(owed.id));
  if (held != nullptr && held->until > seen.now)
    return due + ", but its name is throttled. That ends " + seen.when(held->until) +
           ", or at `knell resume`.";
  if (is_queued(seen.stored) && seen.rules.has_queue(name_of(owed.id)))
    return due + ", and waits its turn under its name's limit, which `knell topics` shows.";
  if (is_among(knell::detail::selection::mark::wants_handler, seen.stored))
    return due +
           ", but the instances that have polled it have no handler for it, or theirs is hung. Deploy one, "
           "or give it up with "
           "`knell drop`.";
  return due + (seen.is_leased() ? ", and waits for the worker that holds the record."
                                 : ", and waits for a worker. Is a driver running, with a slot free?");
}

std::string why_unfinished(const sighting& seen) {
  const knell::detail::outbox& owed = seen.record.owed();
  if (knell::detail::is_due(seen.record.next_lapse(seen.rules), seen.now))
    return "Its time ran out " + seen.when(seen.record.next_lapse(seen.rules)) +
           ", and no worker has attended to it since. Is a driver running, with a slot free?";
  if (owed.has(knell::detail::trigger::last_check))
    return "It is overdue, and stays pending until its last check has answered.";
  if (owed.has(knell::detail::trigger::pick)) return "It waits for a contractor to be picked.";
  if (!seen.record.is_final()) {
    if (seen.stored.due == knell::never) return "It is open, with no deadline.";
    return seen.stored.due > seen.now
               ? "It is open, and is due " + seen.when(seen.stored.due) + "."
               : "It is in its grace, which ends " + seen.when(seen.record.expiry(seen.rules)) + ".";
  }
  if (!owed.tasks.empty())
    return "It is decided, and still owes " + counted(owed.tasks.size(), "effect") + ".";
  if (!seen.is_taken_up) return "It is decided, but no worker that has handlers has seen it yet.";
  const knell::time_point erased = erasable_at(owed, seen.rules);
  return erased == knell::never || erased <= seen.now
             ? "It is finished."
             : "It is finished, and will be erased " + seen.when(erased) + ".";
}

json owed_effects(const sighting& seen) {
  json all = json::array();
  const std::vector<knell::owed_effect> shown = show_tasks(seen.record.owed());
  for (std::size_t i = 0; i < shown.size(); ++i) {
    const knell::owed_effect& each = shown[i];
    all.push_back({{"event", each.event},
                   {"name", each.name},
                   {"attempts", each.attempts},
                   {"parked", each.parked},
                   {"paused", seen.rules.is_paused(name_of(seen.record.owed().tasks[i].id))},
                   {"next_attempt", time_text(each.next_attempt)},
                   {"error", each.error},
                   {"idempotency_key", each.idempotency_key},
                   {"why", why_owed(seen, seen.record.owed().tasks[i])}});
  }
  return all;
}

void print_fields(const json& fields, const std::string& indent) {
  constexpr std::size_t label_width = 17;
  constexpr std::size_t most_bytes = 1000;
  for (const auto& [name, value] : fields.items()) {
    std::string text = value.is_string() ? value.get<std::string>()
                                         : value.dump(-1, ' ', false, json::error_handler_t::replace);
    if (name == "why" || name == "effects" || name == "history" || name.ends_with("_hex") || text.empty() ||
        text == "[]")
      continue;
    if (text.size() > most_bytes)
      text = text.substr(0, most_bytes) + "... (--json shows all " + counted(text.size(), "byte") + ")";
    std::string label = indent + name;
    label.resize(indent.size() + label_width, ' ');
    print_line(label + text);
  }
}

}  // namespace

exit_code show(const request& asked) {
  topic chosen(asked, purpose::looking);
  const knell::detail::row stored = chosen.load(asked.which.key.value_or(""));
  const std::optional<any_record> record = decode(chosen.at.place.kind, stored);
  json shown;
  set_bytes(shown, "key", stored.key);
  shown["state"] = record ? stored.state : "corrupt";
  shown["due"] = time_text(stored.due);
  set_bytes(shown, "payload", stored.payload);
  shown["why"] =
      "It fails its checksum. Restore the row and `knell retry --corrupt` it, or erase it with `knell drop "
      "--corrupt`.";
  shown["effects"] = json::array();
  shown["history"] = json::array();
  if (record) {
    const knell::detail::shared_rules rules = chosen.rules();
    const knell::time_point now = chosen.at.now();
    const any_record owing = foreseen(*record, {now, *rules});
    const sighting seen{stored, owing, now, *rules, record->owed().unseen.empty()};
    record->visit([&](const auto& own) {
      shown["opened_at"] = time_text(own.opened_at);
      add_own_fields(shown, own, seen);
    });
    shown["why"] = is_set_aside(stored, record) ? "It was set aside as corrupt, and has been mended since. "
                                                  "`knell retry --corrupt` puts it back to work."
                                                : why_unfinished(seen);
    shown["effects"] = owed_effects(seen);
    for (const knell::history_entry& each : history_of(*record))
      set_entry(shown["history"].emplace_back(), each);
  }
  if (asked.json) {
    print_json(shown);
    return exit_code::done;
  }
  print_fields(shown, "");
  print_line("");
  table timeline(asked);
  for (const json& each : shown["history"]) timeline.add(each);
  timeline.finish();
  if (record) print_line("");
  print_line(shown["why"].get<std::string>());
  for (json each : shown["effects"]) {
    const auto name = each["name"].get<std::string>();
    print_line("");
    print_line((name.empty() ? each["event"].get<std::string>()
                             : name + " (" + each["event"].get<std::string>() + ")") +
               ": " + each["why"].get<std::string>());
    for (const char* const said : {"event", "name", "parked", "paused"}) each.erase(said);
    print_fields(each, "  ");
  }
  return exit_code::done;
}

}  // namespace tool
