// What an async_wait can wait for: a scheduler's deadline, or a ledger's key.
#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>

#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/scheduler/node_ref.hpp>
#include <knell/detail/topic/key_waits.hpp>
#include <knell/detail/util/watcher.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

template <class S>
concept wait_subject = requires(S subject, std::shared_ptr<watcher> waiting) {
  { subject.port() } -> std::same_as<driver_port*>;  // null if there is none
  { subject.read() } -> std::same_as<state>;         // never blocks, so `pending` may be out of date
  { subject.watch(waiting) } -> std::same_as<bool>;  // false if the watcher would never be told
  subject.unwatch(*waiting);
  { subject.last_seen() } -> std::same_as<state>;
  { S::tells_under_no_lock } -> std::convertible_to<bool>;
};

class deadline_subject {
 public:
  static constexpr bool tells_under_no_lock = true;

  explicit deadline_subject(node_ref deadline) noexcept : deadline_(std::move(deadline)) {}

  [[nodiscard]] driver_port* port() const { return deadline_ ? &deadline_.core().port() : nullptr; }

  [[nodiscard]] state read() const {
    return deadline_ ? deadline_.core().ask(*deadline_, action::read).state : state::cancelled;
  }

  [[nodiscard]] bool watch(const std::shared_ptr<watcher>& waiting) const {
    return deadline_.core().watch(*deadline_, waiting);
  }

  void unwatch(const watcher& waiting) const noexcept { deadline_.core().unwatch(*deadline_, waiting); }
  [[nodiscard]] state last_seen() const { return (*deadline_).outcome.state(); }

 private:
  node_ref deadline_;
};

class key_subject {
 public:
  static constexpr bool tells_under_no_lock = false;

  key_subject(std::shared_ptr<key_waits> waits, std::string key)
      : waits_(std::move(waits)), key_(std::move(key)) {
    waits_->check(key_);
  }

  [[nodiscard]] driver_port* port() const noexcept { return &waits_->port; }
  [[nodiscard]] static state read() noexcept { return state::pending; }
  [[nodiscard]] bool watch(std::shared_ptr<watcher> waiting) const {
    return waits_->add(key_, std::move(waiting));
  }
  void unwatch(const watcher& waiting) const noexcept { waits_->remove(key_, waiting); }
  [[nodiscard]] static state last_seen() noexcept { return state::pending; }

 private:
  std::shared_ptr<key_waits> waits_;
  std::string key_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
