// The two friends through which private parts are reached without becoming public.
#pragma once

namespace knell::inline v1::detail {

// For one part of knell to use another.
struct access {
  template <class Pollable>
  static auto port(Pollable& source) noexcept -> decltype(source.port()) {
    return source.port();
  }

  // These two are a ledger's and offers' only.
  template <class Worker>
  static auto next_work(Worker& source) -> decltype(source.next_work()) {
    return source.next_work();
  }

  template <class Worker>
  static const auto& context(Worker& source) noexcept {
    return source.context();
  }

  template <class Wheel, class TimePoint>
  static void prepare(Wheel& wheel, TimePoint due) {
    wheel.prepare(due);
  }

  template <class Wheel, class Id, class TimePoint>
  static void move(Wheel& wheel, Id id, TimePoint due) noexcept {
    wheel.move(id, due);
  }

  template <class Wheel, class Id>
  static void discard(Wheel& wheel, Id id) noexcept {
    wheel.discard(id);
  }

  template <class Deadline>
  static const auto& reference(const Deadline& handle) noexcept {
    return handle.ref_;
  }
};

// For the tests, which define it, to check the structures' invariants.
struct inspector;

}  // namespace knell::inline v1::detail
