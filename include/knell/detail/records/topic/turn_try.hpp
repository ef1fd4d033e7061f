// Takes one turn's requests to the store: one load, each request's own transition, and one commit.
//
// Invariants: a request is answered only once what its answer rests on is stored. An error that may belong to
// one request is given to none, until that request has met it alone.
// Threads: one owner. It calls no user code, and leaves what on_error should hear among the topic's news.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <optional>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/model/deadline_record.hpp>
#include <knell/detail/records/topic/combiner.hpp>
#include <knell/detail/records/topic/messages.hpp>
#include <knell/detail/records/topic/request.hpp>
#include <knell/detail/records/topic/request_queue.hpp>
#include <knell/detail/records/topic/request_try.hpp>
#include <knell/detail/records/topic/store_refusals.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class turn_try {
 public:
  turn_try(topic_context& at, turn& taken) noexcept : at_(at), turn_(taken) {}

  void make() noexcept {
    if (const std::exception_ptr error = attempt([this] { load_and_write(); })) note_failure(error);
    for (turn::part& part : turn_.parts) {
      for (std::size_t i = 0; i < part.answered; ++i) attempt([&] { finish(*part.tickets[i]); });
    }
  }

 private:
  void load_and_write() {
    std::vector<turn::part*> parts;
    std::vector<std::string_view> keys;
    for (turn::part& part : turn_.parts) {
      part.answered = 0;
      while (part.answered < part.tickets.size() && !part.tickets[part.answered]->try_begin())
        ++part.answered;
      if (part.answered == part.tickets.size()) continue;
      parts.push_back(&part);
      keys.push_back(part.tickets.front()->key);
    }
    if (parts.empty()) return;

    const load_terms terms = terms_for(parts);
    // This is read before the store's time, so that no request is judged at a time before its call.
    const time_point asked_at = at_.combines() ? at_.steady_now() : time_point();
    request_try loaded(at_, keys, terms);
    std::vector<std::size_t> certain(parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i)
      certain[i] = apply(*parts[i], loaded.entries[i], loaded, asked_at, terms.assumes_new);

    for (const std::size_t lost : loaded.write(turn_.may_wait ? if_locked::wait : if_locked::try_once)) {
      turn::part& part = *parts[lost];
      part.answered = certain[lost];
      // Neither new rules nor a wrong guess says that the row is locked or contended.
      if (!loaded.met_new_rules)
        set_back(part, terms.assumes_new ? company::any_after_load : company::own_key);
    }
  }

  [[nodiscard]] load_terms terms_for(const std::vector<turn::part*>& parts) const {
    aim most = aim::read;
    bool all_seem_new = at_.storage.capabilities().inserts_unread;
    for (const turn::part* const part : parts) {
      for (std::size_t i = part->answered; i < part->tickets.size(); ++i)
        most = (std::max)(most, part->tickets[i]->does);
      all_seem_new =
          all_seem_new && part->next == company::any && part->tickets[part->answered]->does == aim::open;
    }
    return {most == aim::read ? intent::read : intent::write, most == aim::open, all_seem_new, true, true};
  }

  // A decided order can only gain refusals, so a crowd of payments for one key can share a commit.
  static bool is_decided(const entry& found) {
    return found.record && found.record->as_if<deadline_record>() != nullptr && found.record->is_final();
  }

  // Returns how many of the line's answers do not rest on its write. Unless the order is decided, the
  // requests behind a change wait until that is stored. An error that follows a change or a guess undoes the
  // try, since it may have left the record half changed.
  std::size_t apply(turn::part& part, entry& found, const request_try& loaded, time_point asked_at,
                    bool is_guess) const {
    std::size_t certain = part.answered;
    for (bool writes = false; part.answered < part.tickets.size() && (!writes || is_decided(found));) {
      request_ticket& each = *part.tickets[part.answered++];
      if (!each.try_begin()) continue;
      const transition_context here{saturating_add(loaded.here().now, -time_until(asked_at, each.called_at)),
                                    loaded.rules()};
      each.error = attempt([&] {
        if (found.is_corrupt()) fail<store_error>(corruption(at_.place, each.key));
        each.apply(found, here, loaded);
      });
      if (each.error && (writes || is_guess)) {
        found.record.reset();
        set_back(part, is_guess ? company::any_after_load : company::none);
        return part.answered = certain;
      }
      if (each.error) found.record = found.before;
      writes = writes || loaded.will_write(found);
      if (!writes) certain = part.answered;
    }
    return certain;
  }

  // Whether each request of the turn would have met the same error by itself.
  [[nodiscard]] bool concerns_all(const std::exception_ptr& error) const {
    if (turn_.may_wait && turn_.parts.front().tickets.size() == 1) return true;
    const std::optional<store_error> known = caught<store_error>(error);
    if (!known) return false;
    if (known->may_have_written() || known->fault() == store_fault::unavailable) return true;
    return known->fault() == store_fault::busy &&
           (turn_.may_wait || at_.storage.capabilities().has_one_writer);
  }

  void note_failure(const std::exception_ptr& error) {
    const bool is_shared = concerns_all(error);
    for (turn::part& part : turn_.parts) {
      part.answered = is_shared ? part.tickets.size() : 0;
      set_back(part, turn_.may_wait ? company::none : company::own_key);
      for (std::size_t i = 0; i < part.answered; ++i) part.tickets[i]->error = own_copy(error);
    }
  }

  // Callers on different threads must not share an exception. They may change it, and ThreadSanitizer cannot
  // see the counts by which the standard library shares it and its text.
  static std::exception_ptr own_copy(std::exception_ptr error) noexcept {
    attempt([&] {
      if (const std::optional<store_error> known = caught<store_error>(error))
        error =
            std::make_exception_ptr(store_error(known->fault(), known->what(), known->may_have_written()));
    });
    return error;
  }

  static void set_back(turn::part& part, company to) noexcept { part.next = (std::max)(part.next, to); }

  void finish(request_ticket& answered) const {
    if (!answered.try_begin()) return;
    if (const std::optional<verdict> given = answered.given_verdict(); given && !answered.error)
      static_cast<void>(at_.counters.count(*given));
    answered.finish();
  }

  topic_context& at_;
  turn& turn_;
};

inline combiner::runner runner_of(topic_context& at) {
  return [&at](turn& taken) {
    attempt([&] { store_refusals_first(at); });
    turn_try(at, taken).make();
  };
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
