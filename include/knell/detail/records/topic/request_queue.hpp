// Decides which requests go to the store together, and when. Everything here is pure.
//
// The requests for one key stand in a line. A turn takes some lines to the store for one try. Only a few
// turns may hold a slot at once, so the lines that arrive meanwhile pile up, and the next turn takes them
// all. A line that loses its try has the next one to itself, and needs no slot for that.
//
// Invariant: a line is in at most one turn, and its requests are answered from the front.
// Threads: the combiner's mutex guards the queue. A turn belongs to the thread that has taken it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <iterator>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/topic/request.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// With whom a line's next try may be shared. A setback moves the line down this list.
enum class company {
  any,
  any_after_load,  // its key must not be assumed to be new
  own_key,
  none,  // not even with the requests behind its first
};

struct turn {
  // The front of one line. The try sets `answered`, and `next` if there has been a setback.
  struct part {
    std::vector<std::shared_ptr<request_ticket>> tickets;
    company next = company::any;
    std::size_t answered = 0;
  };

  std::vector<part> parts;
  bool may_wait = true;  // for a locked row; a turn of several keys never does
  slot_share slot{};
};

class request_queue {
 public:
  static constexpr std::size_t most_requests = 50'000;
  // A turn that has taken this long may be waiting for a lock, so it loses its slot.
  static constexpr duration slot_time = std::chrono::milliseconds(20);

  // The spare slots are only for a turn that is full, and so would gain nothing by waiting.
  request_queue(std::size_t slots, std::size_t spare) : slots_(slots + spare), spare_(spare) {}

  [[nodiscard]] bool is_full() const noexcept { return size_ >= most_requests; }
  [[nodiscard]] bool has_awaited() const noexcept { return awaited_ > 0; }
  [[nodiscard]] bool has_awaited_loser() const noexcept { return !awaited_losers_.empty(); }
  [[nodiscard]] time_point slot_free_at() const { return free_at(slots_[first_free()]); }

  // The request whose thread is to take the next slot, or null.
  [[nodiscard]] const std::shared_ptr<request_ticket>* head() const noexcept {
    return ready_.empty() ? nullptr : &ready_.front()->tickets.front();
  }

  // When the oldest unanswered request for the key was made, or `never`.
  [[nodiscard]] time_point first_call(std::string_view key) const {
    const auto found = lines_.find(key);
    return found == lines_.end() ? time_point(never) : found->second.tickets.front()->called_at;
  }

  void for_each(const std::function<void(request_ticket&)>& visit) const {
    for (const auto& [key, waiting] : lines_) {
      for (const auto& each : waiting.tickets) visit(*each);
    }
  }

  void add(const std::shared_ptr<request_ticket>& asked) {
    const auto [place, is_new] = lines_.try_emplace(std::string(asked->key));
    place->second.tickets.push_back(asked);
    if (is_new) ready_.push_back(&place->second);
    ++size_;
    awaited_ += asked->is_awaited ? 1U : 0U;
  }

  // Returns the turn that a caller who blocks is to take now, if any. Such a turn starts with its own
  // request, so a caller never waits for the store on behalf of others alone.
  std::optional<turn> take_for(const request_ticket& own, time_point now) {
    line& mine = lines_.find(own.key)->second;
    if (mine.is_taken || mine.tickets.front().get() != &own) return std::nullopt;
    if (mine.next >= company::own_key) return turn{{take(mine)}};
    return ready_.front() == &mine ? take_slot(now) : std::nullopt;
  }

  // The same for a thread that serves awaited requests. Unless it `may_wait`, it leaves the losers, and tries
  // even a single key without waiting for its lock.
  std::optional<turn> take_awaited(time_point now, bool may_wait) {
    if (head() != nullptr && (*head())->is_awaited && slot_free_at() <= now) {
      std::optional<turn> taken = take_slot(now);
      if (taken && !may_wait) taken->may_wait = false;
      return taken;
    }
    if (!may_wait || awaited_losers_.empty()) return std::nullopt;
    line& first = *awaited_losers_.front();
    awaited_losers_.pop_front();
    return turn{{take(first)}};
  }

  // The lines that still have requests go to the front, since they are older than those that have arrived.
  //
  // Each caller that blocks keeps the slot until its thread has woken. Otherwise the first to wake would take
  // the slot for its next request alone, and leave all the others to wait for that.
  void end(turn& ended) {
    const slot_share slot = std::move(ended.slot);
    // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile libstdc++'s views.
    for (auto part = ended.parts.rbegin(); part != ended.parts.rend(); ++part) {
      const auto place = lines_.find(part->tickets.front()->key);
      line& rest = place->second;
      for (std::size_t i = 0; i < part->answered; ++i) remove_first(rest, slot);
      rest.is_taken = false;
      rest.next = part->answered < part->tickets.size() ? part->next : company::any;
      if (rest.tickets.empty()) {
        lines_.erase(place);
      } else if (rest.next < company::own_key) {
        ready_.push_front(&rest);
      } else if (rest.tickets.front()->is_awaited) {
        awaited_losers_.push_back(&rest);
      }
    }
  }

 private:
  // These bound the time of one commit, and so of every request in it.
  static constexpr std::size_t most_keys = 500;
  static constexpr std::size_t most_bytes = std::size_t{4} << 20U;
  static constexpr std::size_t most_of_a_key = 64;

  struct line {
    std::list<std::shared_ptr<request_ticket>> tickets;
    company next = company::any;
    bool is_taken = false;
  };

  struct text_hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  static time_point free_at(const slot_share& slot) noexcept {
    return slot.use_count() > 1 ? *slot : (time_point::min)();
  }

  [[nodiscard]] std::size_t first_free() const {
    const auto usable = std::span(slots_).first(slots_.size() - (ready_.size() < most_keys ? spare_ : 0));
    return static_cast<std::size_t>(std::ranges::min_element(usable, {}, free_at) - usable.begin());
  }

  static turn::part take(line& waiting) {
    const std::size_t count =
        (std::min)(waiting.tickets.size(), waiting.next == company::none ? 1 : most_of_a_key);
    const auto first = waiting.tickets.begin();
    waiting.is_taken = true;
    return {{first, std::next(first, static_cast<std::ptrdiff_t>(count))}, waiting.next};
  }

  std::optional<turn> take_slot(time_point now) {
    slot_share& slot = slots_[first_free()];
    if (free_at(slot) > now) return std::nullopt;
    slot = std::make_shared<const time_point>(saturating_add(now, slot_time));
    turn taken{.parts = {}, .slot = slot};
    taken.parts.reserve((std::min)(ready_.size(), most_keys));
    for (std::size_t bytes = 0; !ready_.empty() && taken.parts.size() < most_keys && bytes < most_bytes;) {
      bytes += taken.parts.emplace_back(take(*ready_.front())).tickets.front()->payload_size;
      ready_.pop_front();
    }
    taken.may_wait = taken.parts.size() == 1;
    return taken;
  }

  void remove_first(line& from, const slot_share& slot) noexcept {
    request_ticket& first = *from.tickets.front();
    first.is_done = true;
    first.is_awaited ? static_cast<void>(--awaited_) : static_cast<void>(first.slot = slot);
    --size_;
    from.tickets.pop_front();
  }

  std::unordered_map<std::string, line, text_hash, std::equal_to<>> lines_;
  std::deque<line*> ready_;  // the lines that wait for a slot
  std::deque<line*> awaited_losers_;
  std::vector<slot_share> slots_;
  std::size_t spare_;
  std::size_t size_ = 0;
  std::size_t awaited_ = 0;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
