// The commands that change one record, or all that match: retry, drop, run-now, cancel and extend.
//
// Invariant: a change to many judges each record anew. Except for `extend`, which cannot wait for a count, it
// touches only the records that were counted when it asked.
#include <algorithm>
#include <functional>
#include <span>
#include <string_view>

#include <knell/detail/records/admin/administration.hpp>

#include "commands/commands.hpp"
#include "commands/topic.hpp"
#include "output.hpp"
#include "times.hpp"

namespace tool {
namespace {

using knell::verdict;
using knell::detail::any_record;
using knell::detail::task;
using knell::detail::transition_context;

struct change {
  std::string verb;     // as in "Cancel 5 records?"
  std::string done;     // as in "Cancelled 5 records."
  std::string nothing;  // why one key had nothing to change
  std::vector<knell::detail::selection> among;
  // `won` if it has changed the record, `duplicate` if that was so already, and `unknown` if there was
  // nothing to change.
  std::function<verdict(const knell::detail::row&, any_record&, const transition_context&)> apply;
  std::string already = "It was so already.";  // what `duplicate` means for one key
};

bool matches(const selector& which, const task& owed) {
  return (!which.name || (owed.is_nameless() ? name_of(owed.id.on) : name_of(owed.id)) == *which.name) &&
         owed.error.find(which.error.value_or("")) != std::string::npos;
}

std::vector<knell::detail::selection> in_states(const topic& chosen, bool only_open) {
  std::vector<knell::detail::selection> all;
  for (const std::string& state : states_of(chosen.at.place.kind, only_open))
    all.push_back({knell::detail::selection::mark::state, state});
  return all;
}

// What is not changed is not written, so a refused request does not even record an expiry.
verdict apply_if_it_wins(const change& what, const knell::detail::row& stored,
                         std::optional<any_record>& record, const transition_context& here) {
  if (!record) return verdict::unknown;
  any_record changed = *record;
  const verdict answer = what.apply(stored, changed, here);
  if (answer == verdict::won) record = std::move(changed);
  return answer;
}

void print_outcome(const request& asked, const change& what, std::size_t count,
                   const std::string& remark = {}) {
  const std::string records = counted(count, "record");
  print_result(
      asked, {{"changed", count}, {"dry_run", asked.dry_run}},
      (asked.dry_run ? "Dry run: " + records + " would change." : what.done + ' ' + records + '.') + remark);
}

exit_code change_key(const request& asked, topic& chosen, const change& what, const std::string& key) {
  const knell::detail::row stored = chosen.load(key);
  std::optional<any_record> record = decode(chosen.at.place.kind, stored);
  if (!record) throw corruption(chosen.at.place, key);
  verdict answer = apply_if_it_wins(what, stored, record, {chosen.at.now(), *chosen.rules()});
  if (answer == verdict::won && !asked.dry_run) {
    answer = change_one(chosen.at, key, verdict::unknown,
                        [&](knell::detail::entry& found, const transition_context& here) {
                          return apply_if_it_wins(what, found.stored, found.record, here);
                        });
  }
  if (answer == verdict::unknown) throw failure(exit_code::not_found, what.nothing);
  if (answer == verdict::late) throw failure(exit_code::refused, "late: its deadline has passed");
  if (answer == verdict::conflict)
    throw failure(exit_code::refused, "conflict: it is " + chosen.load(key).state + " already");
  print_outcome(asked, what, answer == verdict::won ? 1 : 0,
                answer == verdict::won ? "" : ' ' + what.already);
  return exit_code::done;
}

std::function<bool(const knell::detail::row&)> filter_of(const request& asked) {
  const selector& which = asked.which;
  const knell::time_point bound =
      which.due_before ? time_reader(asked.times).read(*which.due_before) : knell::time_point();
  return [&which, bound](const knell::detail::row& stored) {
    return stored.key.starts_with(which.prefix.value_or("")) && (!which.due_before || stored.due < bound);
  };
}

void confirm_change(const request& asked, const topic& chosen, const change& what, std::size_t count) {
  confirm(asked, what.verb + ' ' + counted(count, "record") + " of the topic " +
                     knell::detail::in_quotes(chosen.at.place.topic) + '?');
}

std::vector<std::string> matching_keys(const request& asked, topic& chosen, const change& what) {
  const auto passes = filter_of(asked);
  const knell::detail::shared_rules rules = chosen.rules();
  const transition_context here{chosen.at.now(), *rules};
  std::vector<std::string> keys;
  progress bar;
  std::size_t seen = 0;
  for (const knell::detail::selection& each : what.among) {
    chosen.for_each(each, asked.which.prefix.value_or(""),
                    [&](const knell::detail::row& stored, std::optional<any_record>& record) {
                      bar.show("Looking", ++seen);
                      if (passes(stored) && apply_if_it_wins(what, stored, record, here) == verdict::won)
                        keys.push_back(stored.key);
                      return true;
                    });
  }
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());  // a record may have moved on to a later state
  return keys;
}

exit_code change_matching(const request& asked, topic& chosen, const change& what) {
  constexpr std::size_t keys_in_a_commit = 250;
  const std::vector<std::string> keys = matching_keys(asked, chosen, what);
  if (keys.empty() || asked.dry_run) {
    print_outcome(asked, what, keys.size());
    return exit_code::done;
  }
  confirm_change(asked, chosen, what, keys.size());

  progress bar;
  std::size_t changed = 0;
  for (std::size_t first = 0; first < keys.size(); first += keys_in_a_commit) {
    const auto part = std::span(keys).subspan(first, std::min(keys_in_a_commit, keys.size() - first));
    std::vector<verdict> answers(part.size(), verdict::unknown);
    change_many(
        chosen.at, std::vector<std::string_view>(part.begin(), part.end()),
        [&](std::size_t index, knell::detail::entry& found, const knell::detail::request_try& loaded) {
          answers[index] = apply_if_it_wins(what, found.stored, found.record, loaded.here());
        });
    changed += static_cast<std::size_t>(std::ranges::count(answers, verdict::won));
    bar.show("Changing", first + part.size(), keys.size());
  }
  bar.clear();
  print_outcome(asked, what, changed, changed < keys.size() ? " The others had changed meanwhile." : "");
  return exit_code::done;
}

topic open_for_change(const request& asked) {
  const selector& which = asked.which;
  if (!which.key && !which.all && !which.has_filter())
    throw failure(exit_code::bad_input, "name a KEY, a filter or --all");
  return {asked, asked.dry_run ? purpose::looking : purpose::changing};
}

exit_code carry_out(const request& asked, topic& chosen, const change& what) {
  return asked.which.key ? change_key(asked, chosen, what, *asked.which.key)
                         : change_matching(asked, chosen, what);
}

// An effect that is not parked may yet succeed, so it is dropped only where it is asked for by name.
bool names_one_effect(const request& asked) {
  return asked.which.key && (asked.which.name || asked.which.idempotency_key);
}

exit_code remedy_corrupt_record(const request& asked, topic& chosen, knell::detail::remedy how, change what) {
  const std::string key = asked.which.key.value_or("");
  const knell::detail::row stored = chosen.load(key);
  const std::optional<any_record> record = decode(chosen.at.place.kind, stored);
  const bool applies = how == knell::detail::remedy::drop ? !record : record && is_set_aside(stored, record);
  if (!applies || (!asked.dry_run && !remedy_corrupt(chosen.at, key, how))) {
    throw failure(exit_code::refused, how == knell::detail::remedy::drop
                                          ? "that record is not corrupt"
                                          : "that record was not set aside, or has not been mended");
  }
  what.done = how == knell::detail::remedy::drop ? "Erased" : "Put back";
  print_outcome(asked, what, 1);
  return exit_code::done;
}

exit_code remedy_parked(const request& asked, knell::detail::remedy how, change what) {
  topic chosen = open_for_change(asked);
  if (asked.corrupt) return remedy_corrupt_record(asked, chosen, how, std::move(what));
  using mark = knell::detail::selection::mark;
  using knell::detail::phase;
  const bool takes_any = how == knell::detail::remedy::drop && names_one_effect(asked);
  what.nothing = takes_any ? "that record owes no such effect, or it is running"
                           : "that record has no such effect parked";
  what.among = {{mark::parked}};
  if (asked.unhandled) what.among.push_back({mark::wants_handler});
  if (asked.retrying) what.among.push_back({mark::wants_recovery});
  what.apply = [&](const knell::detail::row& stored, any_record& record, const transition_context& here) {
    std::size_t unparked = 0;
    const auto is_meant = [&](const knell::detail::outbox& all, const task& owed) {
      const bool is_unhandled = owed.is == phase::unhandled || here.rules.is_retired(name_of(owed.id));
      const bool is_chosen = takes_any || owed.is == phase::parked || (asked.unhandled && is_unhandled) ||
                             (asked.retrying && is_retrying(owed));
      if (!is_chosen || !matches(asked.which, owed)) return false;
      if (asked.which.idempotency_key) return all.idempotency_key(owed) == *asked.which.idempotency_key;
      unparked += owed.is == phase::parked ? 0 : 1;
      return true;
    };
    const std::size_t count = remedy_tasks(record, how, is_meant, here, is_leased(stored, here.now));
    if (takes_any && count > 1 && unparked > 0 && !asked.unhandled && !asked.retrying)
      throw failure(exit_code::refused,
                    "that record owes " + counted(count, "effect") +
                        " of that name; choose one of `knell show` with --idempotency-key");
    return count > 0 ? verdict::won : verdict::unknown;
  };
  return carry_out(asked, chosen, what);
}

}  // namespace

exit_code retry(const request& asked) {
  return remedy_parked(asked, knell::detail::remedy::retry,
                       {"Retry the parked effects of", "Retried the parked effects of", {}, {}, {}});
}

exit_code drop(const request& asked) {
  const std::string which = names_one_effect(asked)
                                ? "named"
                                : std::string("parked") + (asked.unhandled ? " and unhandled" : "") +
                                      (asked.retrying ? " and retrying" : "");
  return remedy_parked(asked, knell::detail::remedy::drop,
                       {"Give up, for good, the " + which + " effects of",
                        "Dropped the " + which + " effects of",
                        {},
                        {},
                        {}});
}

exit_code run_now(const request& asked) {
  topic chosen = open_for_change(asked);
  const auto hurry = [&which = asked.which](const knell::detail::row& /*stored*/, any_record& record,
                                            const transition_context& here) {
    record.owed().follow_renames(here.rules);
    if (!which.name && !which.error) return record.hurry(here) ? verdict::won : verdict::unknown;
    // The record knows which tasks may not be brought forward, so a copy of it supplies the new times.
    any_record hurried = record;
    hurried.hurry(here);
    verdict answer = verdict::unknown;
    for (std::size_t i = 0; task & owed : record.owed().tasks) {
      const knell::time_point sooner = hurried.owed().tasks.at(i++).ready_at;
      if (!matches(which, owed) || owed.ready_at <= here.now || sooner > here.now) continue;
      owed.ready_at = sooner;
      answer = verdict::won;
    }
    return answer;
  };
  return carry_out(asked, chosen,
                   {"Hurry the effects of", "Hurried the effects of",
                    "that record has no such effect waiting", in_states(chosen, false), hurry});
}

exit_code cancel(const request& asked) {
  topic chosen = open_for_change(asked);
  const auto end = [&](const knell::detail::row& /*stored*/, any_record& record,
                       const transition_context& here) {
    return chosen.is_ledger() ? record.as<knell::detail::deadline_record>().cancel(here)
                              : record.as<knell::detail::offer_record>().withdraw(here);
  };
  return carry_out(asked, chosen,
                   {"Cancel", "Cancelled", "that record has been erased", in_states(chosen, true), end});
}

exit_code extend(const request& asked) {
  if (asked.until.empty() == asked.from_now.empty())
    throw failure(exit_code::bad_input, "give either --until or --for");
  topic chosen = open_for_change(asked);
  if (!chosen.is_ledger()) throw failure(exit_code::bad_input, "an offer's window cannot be extended");
  const knell::time_point now = chosen.at.now();
  const knell::time_point until =
      knell::detail::round_up(asked.until.empty() ? now + read_span("--for", asked.from_now)
                                                  : time_reader(asked.times).read(asked.until));
  if (until <= now)
    throw failure(exit_code::bad_input, "the new deadline, " + time_text(until) + ", has passed");
  const auto move = [until](const knell::detail::row& /*stored*/, any_record& record,
                            const transition_context& here) {
    auto& order = record.as<knell::detail::deadline_record>();
    return order.reschedule(std::max(until, order.due), std::nullopt, here);
  };
  const std::string to = " to " + time_text(until) + " the deadlines of";
  const change what{"Extend" + to,
                    "Extended" + to,
                    "that record has been erased",
                    in_states(chosen, true),
                    move,
                    "Its deadline is already that late, or later."};
  if (asked.which.key || asked.dry_run) return carry_out(asked, chosen, what);
  if (!asked.yes) confirm_change(asked, chosen, what, matching_keys(asked, chosen, what).size());

  progress bar;
  knell::detail::extension all{until, now, filter_of(asked),
                               [&](std::size_t moved) { bar.show("Extending", moved); }};
  all.carry_out(chosen.at);
  bar.clear();
  for (const std::string& key : all.missed)
    tell("The deadline of " + knell::detail::in_quotes(key) + " passed before it could be moved.");
  print_result(asked, {{"changed", all.moved}, {"dry_run", false}, {"missed", all.missed.size()}},
               what.done + ' ' + counted(all.moved, "record") + '.' +
                   (all.missed.empty() ? "" : " Missed: " + std::to_string(all.missed.size()) + '.'));
  return all.missed.empty() ? exit_code::done : exit_code::refused;
}

}  // namespace tool
