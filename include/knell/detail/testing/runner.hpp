// The loop behind run_for, run_until and run_next, for both kinds of clock: run all that can run at this
// instant, and then move the clock to the next wake-up.
//
// Threads: a runner belongs to one thread, on which it polls its sources.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <exception>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/testing/activity.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Matches asio::io_context by its members, so that this header need not include Asio.
template <class Loop>
concept event_loop = requires(Loop& loop) {
  loop.restart();
  loop.get_executor().on_work_started();
  { loop.stopped() } -> std::same_as<bool>;
  { loop.poll_one() } -> std::convertible_to<std::size_t>;
};

template <class Source>
concept runnable = pollable<Source> || event_loop<Source>;

// Each kind of clock specialises this, to say how a runner moves it.
template <class Clock>
class pace;

template <class Clock>
concept test_clock = requires(pace<Clock>& clock, typename pace<Clock>::time time, time_point wall) {
  { clock.now() } -> std::same_as<decltype(time)>;
  clock.move_to(time);
  { clock.next_due() } -> std::same_as<decltype(time)>;  // of the waits that belong to no source
  { clock.reads(wall) } -> std::same_as<bool>;           // whether a source with that time is on this clock
  { clock.woken() } -> std::same_as<std::size_t>;        // how many of those waits have ended
  { clock.look() } -> std::same_as<std::string>;         // as activity::look()
};

// A source, for as long as it is being run.
template <runnable Source>
class polled {
 public:
  explicit polled(Source& source) : source_(source) {}

  std::size_t poll(const std::predicate auto& /*may_go_on*/) {
    if constexpr (stored_pollable<Source>) {
      return access::poll_in_test(source_);
    } else {
      std::exception_ptr unheard;
      const std::size_t ran = access::inside(source_)->poll(no_limit, &unheard);
      if (unheard) std::rethrow_exception(unheard);
      return ran;
    }
  }

  [[nodiscard]] bool is_stopped() const noexcept { return false; }
  [[nodiscard]] bool is_on(const auto& clock) const { return clock.reads(source_.now()); }

  [[nodiscard]] auto wake(const auto& clock) const {
    if constexpr (stored_pollable<Source>) {
      return clock.time_of(access::next_wake_in_test(source_).value_or(never), source_);
    } else {
      return clock.time_of(source_.next_wake().value_or(never), source_);
    }
  }

 private:
  Source& source_;
};

// An io_context also stops when it runs out of work. It is given some, so that only stop() can stop it.
template <runnable Source>
  requires event_loop<Source>
class polled<Source> {
 public:
  explicit polled(Source& source) : source_(source) {
    source_.get_executor().on_work_started();
    source_.restart();
  }
  polled(const polled&) = delete;
  polled& operator=(const polled&) = delete;

  ~polled() {
    const bool was_stopped = is_stopped();
    source_.get_executor().on_work_finished();
    if (!was_stopped) source_.restart();
  }

  // io_context::poll() would never return if a handler kept posting itself, so handlers run one at a time.
  std::size_t poll(const std::predicate auto& may_go_on) {
    constexpr std::size_t slice = 1024;
    std::size_t ran = 0;
    while (ran < slice && may_go_on() && source_.poll_one() != 0) ++ran;
    return ran;
  }

  [[nodiscard]] bool is_stopped() const noexcept { return source_.stopped(); }
  [[nodiscard]] bool is_on(const auto& /*clock*/) const noexcept { return true; }
  [[nodiscard]] auto wake(const auto& clock) const noexcept { return (decltype(clock.now())::max)(); }

 private:
  Source& source_;
};

template <test_clock Clock, runnable... Sources>
class runner {
  using time = typename pace<Clock>::time;
  static constexpr time no_time = (time::max)();

 public:
  explicit runner(const Clock& clock, Sources&... sources) : clock_(clock, sources...), sources_(sources...) {
    if (any([this](const auto& source) { return !source.is_on(clock_); }))
      fail<std::invalid_argument>("knell: run_for was given a pollable that was not built on this clock");
    // Asking makes every ledger register its effects before any of them takes an outcome up.
    sources_wake();
  }

  [[nodiscard]] std::size_t ran() const noexcept { return ran_; }

  // Returns whether `is_done` came to hold.
  bool run(duration span, std::predicate auto&& is_done) {
    if (span < duration::zero())
      fail<std::invalid_argument>("knell: run_for was given a negative span; to go back, set() the clock");
    end_ = saturating_add(clock_.now(), saturating_ceil<typename time::duration>(span));
    for (;;) {
      run_instant();
      if (is_done()) return true;
      if (is_stopped()) return false;
      const time wake = (std::min)(sources_wake(), clock_.next_due());
      if (clock_.now() >= end_ && (wake > end_ || wake == no_time)) return false;
      clock_.move_to((std::max)(clock_.now(), (std::min)(wake, end_)));
    }
  }

  // A source may ask to be woken before anything is due, so this goes on until something has happened.
  bool run_next() {
    run_instant();
    const std::size_t ran_before = ran_;
    const auto step_to = [&](time wake) {
      const std::size_t woken = clock_.woken();
      clock_.move_to((std::max)(clock_.now(), wake));
      run_instant();
      return ran_ != ran_before || clock_.woken() != woken;
    };
    while (!is_stopped()) {
      const time wake = sources_wake();
      if (wake == no_time && clock_.has_only_alarms()) {
        are_pollables_idle_ = true;
        return clock_.search_alarms(step_to);
      }
      if (step_to((std::min)(wake, clock_.next_due()))) return true;
    }
    return false;
  }

 private:
  bool any(const auto& test) {
    return std::apply([&](auto&... source) { return (test(source) || ...); }, sources_);
  }

  bool is_stopped() {
    return any([](const auto& source) { return source.is_stopped(); });
  }

  time sources_wake() {
    return std::apply([&](auto&... source) { return (std::min)({no_time, source.wake(clock_)...}); },
                      sources_);
  }

  // Polls each source once. A handler that moves the clock ends an io_context's turn.
  std::size_t round() {
    const time began = clock_.now();
    const std::size_t before = ran_;
    any([&]<class Source>(polled<Source>& source) {
      if (are_pollables_idle_ && pollable<Source> && ran_ == ran_at_instant_) return false;
      std::size_t turns = 0;
      ran_ += source.poll([&] { return turns++ == 0 || clock_.now() == began; });
      return source.is_stopped();
    });
    if (clock_.now() != began) ++handlers_moves_;
    return ran_ - before;
  }

  // What fell due while one handler spent time still runs. Handlers that keep spending it would never stop.
  bool has_overrun() { return handlers_moves_ > 1 && clock_.now() > end_; }

  // Polls until nothing can run. The sources are polled during a hold too, since it may wait for one of them.
  // The limit on follow-up handlers grows with the first round, so that every handler of a large burst may
  // have follow-ups of its own.
  void run_instant() {
    constexpr std::size_t follow_ups = 1'000'000;
    constexpr std::size_t follow_ups_each = 16;
    ran_at_instant_ = ran_;
    std::size_t ran = round();
    const std::size_t allowed = follow_ups + (follow_ups_each * ran);
    std::size_t most = ran_ + allowed;
    for (stall waiting; !is_stopped() && !has_overrun();) {
      if (ran != 0) {
        const time before = clock_.now();
        ran = round();
        if (clock_.now() > before && end_ != no_time) most = ran_ + allowed;
        waiting = {};
      } else {
        if (!clock_.needs_look()) return;
        const std::string cause = clock_.look();
        ran = round();
        if (ran == 0 && cause.empty()) return;
        if (ran == 0 && !waiting.pause()) fail<std::runtime_error>(stall::complaint(cause));
      }
      if (ran_ > most) {
        fail<std::runtime_error>(
            "knell: run_for cannot move on: a handler re-arms forever with no delay "
            "(over a million follow-up handlers ran at one instant)");
      }
    }
  }

  pace<Clock> clock_;
  std::tuple<polled<Sources>...> sources_;
  time end_ = no_time;
  std::size_t ran_ = 0;
  std::size_t ran_at_instant_ = 0;
  std::size_t handlers_moves_ = 0;
  bool are_pollables_idle_ = false;  // they must not see a time that a search of the alarms may take back
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
