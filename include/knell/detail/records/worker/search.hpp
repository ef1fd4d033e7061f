// Decides what a poll reads next, and how much of it. The finder makes those reads.
//
// A poll reads in turn a page of the wanting rows, which an instance has left because it had no handler for
// them, a page of the rows that a resume has freed, a page of the rows that are due, and a page of those
// whose turn has come under a limit. Everything here is pure, and its times are on the steady clock unless
// they are a row's.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/topic/lanes.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/detail/stores/want.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

using name_set = std::set<std::string, std::less<>>;

// A page of rows that a commit may claim, in the order in which to claim them, and what became of them.
struct claim {
  std::vector<row> rows;
  std::vector<row> chores{};  // these take no slot
  lease_id lease = lease_id::none;
  name_set yields_to{};  // the names for which older records wait, which should get the permits

  std::size_t looked_at = 0;  // how many rows were considered; there was no room for the rest
  std::size_t taken = 0;
  std::size_t refused = 0;         // how many claims the store refused
  std::vector<row> passed_over{};  // the rows that could not be claimed, without payload or body

  [[nodiscard]] bool empty() const noexcept { return rows.empty() && chores.empty(); }
  [[nodiscard]] bool is_cut() const noexcept { return looked_at < rows.size(); }
};

// The progress of one poll. A driver reuses one search from turn to turn.
struct search {
  enum stage : std::size_t { wanting, resumed, due, queued, stages };

  std::size_t at = wanting;
  std::array<bool, stages> is_open{};
  time_point looked_for_wants = (time_point::min)();
  std::vector<std::string> stalled{};  // see run_queue::stalled()

  // These start afresh with each poll.
  std::size_t left = no_limit;  // how many more records the poll's limit allows
  time_point began{};           // on the wall clock
  std::map<std::string, row_version> passed_over{};
  bool skips_locked = false;  // the store refused a whole page, so more locked rows may follow
  bool has_read = false;
  bool is_shared_full = false;  // only the names with slots of their own have room
  bool has_queues = false;      // the topic has some, and this poll has not given up on emptying them
  std::size_t taken = 0;        // the due records claimed since the last whole batch
  std::size_t made_due = 0;     // topic_context::made_due() at that time

  void begin(std::size_t limit, time_point now, std::size_t made_due_so_far) {
    *this = {at, {is_open[wanting], true, true}, looked_for_wants, std::move(stalled), limit, now};
    made_due = made_due_so_far;
  }

  // Looking for wanting rows costs a read, so a busy worker does it only at intervals, unless it `has_cause`.
  void look_for_wants(bool has_cause, duration max_idle, time_point now) {
    if (!has_cause &&
        time_until(now, looked_for_wants) < (std::min)(max_idle, duration(std::chrono::seconds(1))))
      return;
    looked_for_wants = now;
    is_open[wanting] = true;
  }

  [[nodiscard]] bool was_passed_over(const row& found) const {
    const auto earlier = passed_over.find(found.key);
    return earlier != passed_over.end() && earlier->second == found.version;
  }
};

// Chooses each page's stage and size. It asks for about as many rows as recent commits have had room for.
class page_planner {
 public:
  explicit page_planner(std::size_t batch_size) noexcept : batch_size_(batch_size) {}

  // Moves the search to a stage that is open, and returns how many rows to read there, or 0 if the poll is
  // over. So that a poll ends, it stops after a batch during which this instance made as many records due as
  // it took.
  std::size_t next(search& pass, std::size_t free_slots, std::size_t made_due) const {
    for (std::size_t tried = 0; tried < search::stages && pass.left > 0;
         ++tried, pass.at = (pass.at + 1) % search::stages) {
      if (pass.at >= search::due && pass.is_open[pass.at] && pass.taken >= batch_size_) {
        const std::size_t before = std::exchange(pass.made_due, made_due);
        if (made_due - before >= std::exchange(pass.taken, 0))
          pass.is_open[search::due] = pass.is_open[search::queued] = pass.has_queues = false;
      }
      if (!pass.is_open[pass.at] || (pass.is_shared_full && pass.at != search::queued)) continue;
      const std::size_t wanted = pass.at == search::resumed ? batch_size_ : (std::max)(appetite_, free_slots);
      return (std::min)({wanted, pass.left, batch_size_ - (pass.at >= search::due ? pass.taken : 0)});
    }
    return 0;
  }

  // Called once a page has been committed. `has_more` says that it was limited by its size.
  void took(search& pass, const claim& page, bool has_more) {
    pass.left -= page.taken;
    if (pass.at == search::resumed) {
      pass.is_open[pass.at = search::due] = true;
      return;
    }
    if (page.is_cut()) {
      appetite_ = page.looked_at + (page.looked_at / 4) + least_appetite;
    } else if (has_more) {
      appetite_ = (std::min)((std::max)(appetite_, 8 * (page.rows.size() + page.chores.size())), batch_size_);
    }
    for (const row& each : page.passed_over) pass.passed_over[each.key] = each.version;
    if (pass.at >= search::due) pass.taken += page.taken;
    if (page.taken > 0) pass.is_open[search::queued] = pass.has_queues;
    if (pass.at == search::due) {
      pass.skips_locked = pass.skips_locked || (page.taken == 0 && page.refused > 0);
      pass.is_open[pass.at] = page.is_cut() || has_more || !page.passed_over.empty();
    }
    if (page.taken > 0) pass.at = (pass.at + 1) % search::stages;
  }

 private:
  static constexpr std::size_t least_appetite = 8;

  std::size_t batch_size_;
  std::size_t appetite_ = least_appetite;
};

// Makes a page from the rows of each kind of work in turn (see lanes.hpp), so that no kind waits for
// another's backlog.
class dealer {
 public:
  claim deal(std::vector<std::vector<row>>& found, std::size_t size) {
    claim page;
    kinds_.clear();
    std::size_t left = 0;
    for (const std::vector<row>& rows : found) left += rows.size();
    has_left_some = left > size;
    left = (std::min)(left, size);
    const std::size_t first = first_kind_;
    for (std::size_t turn = 0; left > 0; ++turn) {
      const std::size_t kind = (first + turn) % work::kinds;
      if (turn / work::kinds >= found[kind].size()) continue;
      (kind < work::erasure ? page.rows : page.chores).push_back(std::move(found[kind][turn / work::kinds]));
      if (kind < work::erasure) kinds_.push_back(kind);
      first_kind_ = kind + 1;
      --left;
    }
    return page;
  }

  // The next page starts with the kind of the first row for which this one had no room.
  void took(const claim& page) {
    if (page.looked_at < kinds_.size()) first_kind_ = kinds_[page.looked_at];
  }

  bool has_left_some = false;

 private:
  std::size_t first_kind_ = 0;
  std::vector<std::size_t> kinds_;  // of the last page's rows
};

// How far a scan of the rows that want something has come, and the keys that it has found to be worth
// loading.
class want_cursor {
 public:
  enum class finding { take, pass, skip_its_like };

  explicit want_cursor(selection::mark by) : which{by} {}

  const selection which;

  [[nodiscard]] const std::string& position() const noexcept { return position_; }
  [[nodiscard]] bool has_keys() const noexcept { return !keys_.empty(); }
  [[nodiscard]] bool is_at_start() const noexcept { return position_.empty() && keys_.empty(); }

  // Moves past a page of at most `limit` rows, or back to the start if it is the last. Returns whether to
  // read the next at once, because this one was only skipped.
  bool pass(std::span<const row> page, std::size_t limit, const std::invocable<const row&> auto& judge) {
    page_start_ = position_;
    std::string_view skipped;
    for (const row& each : page) {
      if (each.wants == skipped) continue;
      const finding found = judge(each);
      if (found == finding::take) keys_.push_back(each.key);
      if (found == finding::skip_its_like) skipped = each.wants;
      position_ = each.wants == skipped ? position_past_its_like(each) : position_of(which, each);
    }
    if (page.size() < limit) position_.clear();
    return keys_.empty() && !skipped.empty() && !position_.empty();
  }

  std::vector<std::string> take(std::size_t most) {
    const auto end = keys_.begin() + static_cast<std::ptrdiff_t>((std::min)(most, keys_.size()));
    std::vector<std::string> taken(keys_.begin(), end);
    keys_.erase(keys_.begin(), end);
    return taken;
  }

  // Goes back to before the last page, or to the start.
  void go_back(bool to_start) {
    position_ = to_start ? "" : page_start_;
    keys_.clear();
  }

 private:
  std::string position_;
  std::string page_start_;
  std::vector<std::string> keys_;
};

// When to look through the paused rows, which are in no lane and so cost a poll nothing. Every instance looks
// when it sees a resume, and again until it finds nothing. It looks once more a lease later, for a write that
// was under way at the resume. While nothing is paused there should be no such rows, so it is cheap to look
// now and then.
struct resume_schedule {
  duration lease;
  std::uint32_t resumes = 0;  // as the last sweep saw it
  time_point due_at = never;
  time_point last_look_at = (time_point::min)();
  std::optional<time_point> quiet_until{};
  bool has_found = false;

  // Returns whether there has been a resume, after which a sweep starts over.
  bool note(const topic_rules& rules, time_point now) {
    if (!quiet_until) quiet_until = saturating_add(now, lease);
    if (rules.paused.empty() && is_due(*quiet_until, now)) due_at = (std::min)(due_at, now);
    if (std::exchange(resumes, rules.resumes) == rules.resumes) return false;
    due_at = now;
    last_look_at = saturating_add(now, lease);
    return true;
  }

  // The next sweep is for the rows that this one found and could not write.
  void end_sweep(time_point now) {
    quiet_until = saturating_add(now, lease);
    due_at = now < last_look_at ? last_look_at : time_point(never);
    if (std::exchange(has_found, false)) due_at = saturating_add(now, duration(std::chrono::seconds(1)));
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
