// The requests that ledgers and offers share. Each loads its records, makes a pure transition, writes the
// result, and starts again if it loses a race.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/entropy.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/records/topic/request.hpp>
#include <knell/detail/records/topic/request_try.hpp>
#include <knell/detail/records/topic/store_refusals.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/topic/turn_try.hpp>
#include <knell/detail/records/types/limits.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Carries out a request on the caller's thread, or has the turn of another caller carry it out.
template <class Answer>
Answer perform(topic_context& at, keyed_request<Answer> asked) {
  const auto own = std::make_shared<ticket_for<Answer>>();
  own->ask(std::move(asked));
  if (at.combines()) {
    own->called_at = at.steady_now();
    at.requests->carry_out(own, runner_of(at));
  } else {
    store_refusals_first(at, own->does == aim::read ? intent::read : intent::write);
    for (turn alone{{{{own}}}}; alone.parts.front().answered == 0;) turn_try(at, alone).make();
  }
  at.tell_news();
  if (own->error) std::rethrow_exception(std::exchange(own->error, nullptr));
  return std::move(own->answer);
}

// The ledger's threads do not call on_error, so it hears here of what earlier requests have met.
inline void start_awaited(topic_context& at, const std::shared_ptr<request_ticket>& awaited) {
  if (!at.combines()) {
    fail<std::logic_error>(
        "knell: a request on a borrowed connection cannot be awaited; make the blocking call inside "
        "async_call");
  }
  at.cache.seal();
  at.tell_news();
  awaited->called_at = at.steady_now();
  at.requests->start(awaited, runner_of(at));
}

// A request for a verdict on an existing record.
template <std::invocable<entry&, const transition_context&> Transition>
keyed_request<verdict> deciding(std::string_view key, Transition transition, std::size_t payload_size = 0) {
  check_text("the key", key);
  return {{key, aim::change, payload_size},
          [transition](entry& found, const transition_context& here, const request_try& /*loaded*/) {
            return found.record ? transition(found, here) : verdict::unknown;
          }};
}

// Applies `transition` to the entry of each key, and again whenever that key's write loses a race. A key that
// is listed twice gets its second transition after the first has been stored. It goes past the combiner,
// except that a key whose time has run out waits for the requests that were made in time.
inline void change_many(topic_context& at, std::span<const std::string_view> keys,
                        const std::function<void(std::size_t, entry&, const request_try&)>& transition,
                        load_terms terms = {}) {
  std::vector<std::size_t> left(keys.size());
  std::iota(left.begin(), left.end(), std::size_t{0});
  if (!left.empty()) store_refusals_first(at, terms.purpose);
  while (!left.empty()) {
    std::vector<std::string_view> asked(left.size());
    std::ranges::transform(left, asked.begin(), [&](std::size_t index) { return keys[index]; });
    request_try loaded(at, asked, terms);

    std::vector<std::size_t> repeats;
    std::unordered_set<std::string_view> changed;
    std::unordered_set<std::string_view> spared;
    const auto apply = [&](std::size_t i, entry& found) {
      if (found.record && at.must_spare(asked[i], *found.record, loaded.here())) spared.insert(asked[i]);
      if (changed.contains(asked[i]) || spared.contains(asked[i])) {
        repeats.push_back(left[i]);
        found.record.reset();
        return;
      }
      transition(left[i], found, loaded);
      if (i + 1 < left.size() && loaded.will_write(found)) changed.insert(asked[i]);
    };
    if (const std::exception_ptr error = attempt([&] {
          for (std::size_t i = 0; i < left.size(); ++i) apply(i, loaded.entries[i]);
        })) {
      // An error may rest on the guess that a key is new.
      if (!std::exchange(terms.assumes_new, false)) std::rethrow_exception(error);
      continue;
    }

    std::vector<std::size_t> again = loaded.write();
    std::ranges::transform(again, again.begin(), [&](std::size_t index) { return left[index]; });
    again.insert(again.end(), repeats.begin(), repeats.end());
    left = std::move(again);
    terms.assumes_new = terms.assumes_new && loaded.met_new_rules;
    for (const std::string_view key : spared)
      perform<bool>(at, {{key, aim::read}, [](const auto&... /*any*/) { return true; }});
  }
}

// Changes an existing record. Returns the answer of the transition that was stored, or `absent` if the key
// does not exist.
template <class Answer>
Answer change_one(topic_context& at, std::string_view key, Answer absent,
                  const std::invocable<entry&, const transition_context&> auto& transition) {
  Answer answer = absent;
  change_many(at, {&key, 1}, [&](std::size_t /*index*/, entry& found, const request_try& loaded) {
    answer = found.record ? transition(found, loaded.here()) : absent;
  });
  return answer;
}

[[noreturn]] inline void refuse_outside_transaction() {
  fail<std::logic_error>("knell: complete() was called outside a transaction; begin one first");
}

// Removes an effect's task inside the user's transaction. The record is locked from the load until that
// transaction ends, so only one attempt can find the task. If the transaction commits, the worker that ran
// the attempt finds no task left for its result. If it finds the task, the attempt has failed.
template <class Effect>
bool complete_effect(topic_context& at, const Effect& done) {
  require(done.topic == at.place.topic, "complete() was given an effect of the topic " +
                                            in_quotes(done.topic) + ", not " + in_quotes(at.place.topic));
  check_text("the effect's idempotency key", done.idempotency_key);
  if (const auto& attempt = access::inside(done.stop)) attempt->is_guarded = true;
  joinable* const theirs = at.storage.borrowed();
  if (theirs == nullptr) {
    fail<std::logic_error>(
        "knell: complete() needs a store that can join your transaction; call it on in(), with an SQL store "
        "that has borrowed your connection");
  }
  if (!theirs->in_transaction()) refuse_outside_transaction();
  return change_one(at, done.key, false, [&](entry& found, const transition_context& here) {
    task* const owed = found.loaded().owed().find_by_idempotency_key(done.idempotency_key);
    if (owed == nullptr || is_question(owed->id.on)) return false;
    if (!theirs->still_locks({at.place, at.rules()->revision}, found.stored, at.home()))
      refuse_outside_transaction();
    found.loaded().end_task(*owed, deed::done, here.now);
    found.adds_work = false;
    return true;
  });
}

inline incarnation random_incarnation() { return {static_cast<std::uint32_t>(random_bits()), random_bits()}; }

// A request that opens its key, if that is new, with the record that `make` returns.
template <std::invocable<incarnation, const transition_context&, const topic_id&> Make>
keyed_request<verdict> opening_of(std::string_view key, std::string_view payload, incarnation id, Make make) {
  check_text("the key", key);
  check_payload(payload);
  return {{key, aim::open, payload.size()},
          [payload, id, make](entry& found, const transition_context& here, const request_try& loaded) {
            if (!found.record) {
              found.record = make(id, here, loaded.context().place);
              found.stored.payload = payload;
            }
            // An earlier try may have opened it, although the store could not tell.
            if (found.loaded().owed().id == id) return verdict::won;
            const bool is_same = found.stored.payload == payload;
            return found.loaded().visit([&](auto& own) { return own.reopen(is_same, here); });
          }};
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
