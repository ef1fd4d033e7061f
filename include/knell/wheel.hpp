// An exact hierarchical timing wheel. It reads no clock and takes no lock.
//
// Invariant: each pending timer is one value in `values_` and one live record in `records_`.
// Threads: not thread-safe. A caller that shares a wheel between threads must lock it.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/timers/wheel/record.hpp>
#include <knell/detail/timers/wheel/record_queue.hpp>
#include <knell/detail/timers/wheel/slab.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

template <std::move_constructible T, detail::integral_time_point TimePoint = time_point>
class wheel;

// Identifies one timer of one wheel, and is never reused for a later timer. A default id identifies no timer.
class timer_id {
 public:
  constexpr timer_id() noexcept = default;

  // False for a default id. It does not say whether the timer is still pending.
  constexpr explicit operator bool() const noexcept { return index_ != none; }

  friend constexpr bool operator==(timer_id, timer_id) = default;

 private:
  template <std::move_constructible T, detail::integral_time_point TimePoint>
  friend class wheel;

  static constexpr std::uint32_t none = ~std::uint32_t{0};

  constexpr timer_id(std::uint32_t index, std::uint32_t generation) noexcept
      : index_(index), generation_(generation) {}

  std::uint32_t index_ = none;
  std::uint32_t generation_ = 0;
};

// A call that fails to allocate, or to move a T, throws and changes nothing. A T's destructor may use the
// wheel, but its move constructor must not. TimePoint's count is an integer of up to 64 bits, and does not
// saturate.
// - schedule(), cancel() and reschedule() take amortised constant time, and advancing over a span with no
//   timers takes none. Timers that are scheduled in order are never sorted.
// - The wheel keeps the memory of its greatest number of timers. Its overhead grows from about 290 kB with
//   the first timer to 2.8 MB with 5,000. It allocates only beyond that number and what was reserved.
// - The exception is a timer for a time that advance() has already reached. It waits in a heap, which grows
//   on demand and delivers in logarithmic time.
// - Each advance() spends a few microseconds on sorting for later calls, so none stalls while time moves in
//   small steps. One that jumps to a large group of timers sorts it all, whatever its limit.
template <std::move_constructible T, detail::integral_time_point TimePoint>
class wheel {
 public:
  // `start` is where time is expected to begin. Earlier times work too.
  explicit wheel(TimePoint start) noexcept : records_(detail::to_key(start)) {}

  // Existing ids then refer to timers of the destination, and `other` is left empty. Do not move a wheel from
  // inside the advance() of either wheel.
  wheel(wheel&& other) noexcept
      : size_(std::exchange(other.size_, 0)),
        room_(std::exchange(other.room_, 0)),
        records_(std::exchange(other.records_, detail::record_queue(detail::time_key::lowest))),
        values_(std::move(other.values_)) {}
  wheel& operator=(wheel&& other) noexcept {
    wheel taken(std::move(other));
    std::swap(size_, taken.size_);
    std::swap(room_, taken.room_);
    std::swap(records_, taken.records_);
    std::swap(values_, taken.values_);
    return *this;
  }
  ~wheel() = default;

  // Throws std::length_error if 2^30 timers are pending.
  KNELL_DETAIL_ALWAYS_INLINE timer_id schedule(TimePoint due, T value) {
    const detail::time_key key = detail::to_key(due);
    if (room_ == 0 || !records_.is_ahead(key)) [[unlikely]]
      return make_room_and_schedule(key, std::move(value));
    const auto [index, generation] = values_.insert(std::move(value));
    --room_;
    ++size_;
    records_.push_ahead({key, index, detail::record_serial::first});
    return {index, generation};
  }

  // Returns true if the timer was pending: its value is destroyed, and will never be delivered. Returns false
  // if the id names no pending timer.
  bool cancel(timer_id id) noexcept {
    return timers().is_current({id.index_, id.generation_}) && discard(id);
  }

  // Moves a timer, which keeps its id. Among timers with the same due time, it counts as newly scheduled.
  // Returns false if the id names no pending timer.
  KNELL_DETAIL_ALWAYS_INLINE bool reschedule(timer_id id, TimePoint due) {
    if (!timers().is_current({id.index_, id.generation_})) return false;
    prepare(due);
    if (!timers().pending(id.index_)) return false;
    move(id, due);
    return true;
  }

  // Delivers up to `limit` timers with `due <= now` to `on_due`, and returns how many. They come in order of
  // due time, with ties in scheduling order. `now` may be earlier than in a former call. Allocates nothing.
  //
  // `on_due` may schedule, cancel and reschedule; a timer that it schedules or reschedules waits for the next
  // call. If `on_due` throws, that timer counts as delivered and the rest stay pending. Calling advance()
  // from `on_due` throws std::logic_error.
  template <std::invocable<T&&> OnDue>
  std::size_t advance(TimePoint now, OnDue&& on_due, std::size_t limit = no_limit) {
    if (records_.is_delivering())
      detail::fail<std::logic_error>("knell: wheel::advance was called from its own callback");
    return records_.pass_quietly(detail::to_key(now)) ? 0 : deliver(now, on_due, limit, nullptr);
  }

  // Returns a time no later than the earliest `due`, or nothing if no timer is pending. The time may be
  // early, but advancing to it either delivers a timer or makes next_wake() later.
  [[nodiscard]] std::optional<TimePoint> next_wake() const noexcept {
    if (size_ == 0) return std::nullopt;
    return detail::from_key<TimePoint>(records_.earliest());
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  // Makes room for `n` pending timers. Throws std::length_error above 2^30.
  void reserve(std::size_t n) {
    if (n > most_timers) detail::fail<std::length_error>("knell: a wheel holds at most 2^30 timers");
    values_.reserve(detail::record_queue::records_for(n));
    records_.reserve(n);
  }

 private:
  friend detail::access;
  friend detail::inspector;

  static constexpr std::size_t most_timers = std::size_t{1} << 30U;

  // Growing moves no timer, so growing in small steps costs no more than doubling, and no call stalls.
  static constexpr std::size_t least_growth = 64;
  static constexpr std::size_t most_growth = 4096;

  KNELL_DETAIL_NEVER_INLINE timer_id make_room_and_schedule(detail::time_key due, T value) {
    if (size_ == records_.most_live()) grow();
    records_.prepare(due, timers());
    values_.make_room();
    const auto [index, generation] = values_.insert(std::move(value));
    ++size_;
    records_.push({due, index, detail::record_serial::first});
    room_ = (std::min)({records_.most_live() - size_, records_.room(timers()), timers().indexes().in_hand()});
    return {index, generation};
  }

  void grow() {
    const std::size_t wanted = size_ + std::clamp(size_, least_growth, most_growth);
    reserve(size_ < most_timers ? (std::min)(wanted, most_timers) : wanted);
  }

  detail::timer_table& timers() noexcept { return values_.table(); }

  // Cancels a timer whose id is known to be current. Skipping the check of its generation saves a cache miss.
  bool discard(timer_id id) noexcept {
    return values_.erase(id.index_, [this] { --size_; });
  }

  T& value(timer_id pending) noexcept { return values_[pending.index_]; }

  // `visit` may cancel the timer whose value it is given.
  void for_each(const std::invocable<T&> auto& visit) noexcept {
    for (std::uint32_t index = 0; index < timers().capacity(); ++index) {
      if (timers().pending(index)) visit(values_[index]);
    }
  }

  // These are the two halves of reschedule(), for a caller that commits a change of its own between them.
  // Only prepare() can fail.
  KNELL_DETAIL_ALWAYS_INLINE void prepare(TimePoint due) { records_.prepare(detail::to_key(due), timers()); }
  KNELL_DETAIL_ALWAYS_INLINE void move(timer_id id, TimePoint due) noexcept {
    const detail::record_serial serial = timers().renew(id.index_);
    if (room_ > 0) --room_;
    records_.push({detail::to_key(due), id.index_, serial});
    if (detail::timer_table::needs_purge(serial)) records_.purge(timers());
  }

  // The body of advance(), also used by a caller that releases its lock in `pause`. See
  // record_queue::deliver().
  KNELL_DETAIL_NEVER_INLINE std::size_t deliver(TimePoint now, auto& on_due, std::size_t limit,
                                                const auto& pause) {
    const auto soon = [this](detail::timer_record record) { values_.prefetch(record.index); };
    const auto take = [&](detail::timer_record record, const auto& forget) {
      T value(std::move(values_[record.index]));
      forget();
      --size_;
      values_.erase(record);
      static_cast<void>(on_due(std::move(value)));
    };
    return records_.deliver(detail::to_key(now), limit, timers(), soon, take, pause);
  }

  std::size_t size_ = 0;
  // How many more timers schedule() can add without growing, sweeping stale records or fetching free indexes.
  std::size_t room_ = 0;
  detail::record_queue records_;
  detail::slab<T> values_;  // destroyed first, since a value's destructor may cancel another timer
};

}  // namespace knell::inline KNELL_DETAIL_ABI
