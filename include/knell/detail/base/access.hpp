// Two friend types that give access to private members without making them public.
#pragma once

#include <cstddef>

#include <knell/detail/base/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Lets one part of knell use the private members of another.
struct access {
  template <class Pollable>
  static auto port(Pollable& source) noexcept -> decltype(source.port()) {
    return source.port();
  }

  // Only a ledger and offers have source() and the next five.
  template <class Worker>
  static auto source(Worker& owner) -> decltype(owner.source()) {
    return owner.source();
  }

  template <class Worker>
  static std::size_t poll_in_test(Worker& owner) {
    return owner.poll_in_test();
  }

  template <class Worker>
  static auto next_wake_in_test(const Worker& owner) {
    return owner.next_wake_in_test();
  }

  template <class Worker>
  static void start(Worker& owner, const auto& awaited) {
    owner.start(awaited);
  }

  template <class Worker>
  static auto waits(const Worker& owner) {
    return owner.waits();
  }

  template <class Worker>
  static const auto& topic(const Worker& owner) noexcept {
    return owner.topic();
  }

  // Only a manual_clock, and an any_clock that may hold one, have elapsed().
  template <class Clock>
  static auto elapsed(const Clock& clock) -> decltype(clock.elapsed()) {
    return clock.elapsed();
  }

  // Returns the private state of a public wrapper type.
  template <class Wrapper>
  static auto& inside(Wrapper& wrapper) noexcept {
    return wrapper.inside_;
  }

  template <class Wheel, class TimePoint>
  static void prepare(Wheel& wheel, TimePoint due) {
    wheel.prepare(due);
  }

  template <class Wheel, class Id, class TimePoint>
  static void move(Wheel& wheel, Id id, TimePoint due) noexcept {
    wheel.move(id, due);
  }

  template <class Wheel, class TimePoint>
  static std::size_t advance_in_steps(Wheel& wheel, TimePoint now, const auto& on_due, std::size_t limit,
                                      const auto& pause) {
    return wheel.deliver(now, on_due, limit, pause);
  }

  template <class Wheel, class Id>
  static void discard(Wheel& wheel, Id id) noexcept {
    wheel.discard(id);
  }

  template <class Wheel, class Id>
  static auto& value(Wheel& wheel, Id id) noexcept {
    return wheel.value(id);
  }

  template <class Wheel>
  static void for_each(Wheel& wheel, const auto& visit) noexcept {
    wheel.for_each(visit);
  }

  template <class Deadline>
  static const auto& reference(const Deadline& handle) noexcept {
    return handle.ref_;
  }
};

// The tests define this type, and use it to check the invariants of the data structures.
struct inspector;

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
