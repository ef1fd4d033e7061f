// Tracks the operations that will complete on one execution context.
//
// A context may be destroyed before the scheduler. Like Asio's own operations, its waits are then destroyed
// without completing; otherwise a later outcome would be posted to a context that is gone.
//
// Threads: thread-safe.
#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include <knell/detail/asio/library.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

class abandonable {
 public:
  // Destroys the completion handler. The operation does not touch its context after this.
  virtual void abandon() noexcept = 0;

 protected:
  ~abandonable() = default;
};

class wait_registry final : public net::execution_context::service {
 public:
  using key_type = wait_registry;
  // NOLINTNEXTLINE(bugprone-throwing-static-initialization): Asio asks for it, and its constructor is empty
  static inline net::execution_context::id id;

  explicit wait_registry(net::execution_context& context) : service(context) {}

  void add(const std::shared_ptr<abandonable>& wait) {
    const std::scoped_lock lock(mutex_);
    waits_.insert(wait);
  }

  // The caller's reference keeps the wait from being destroyed under the lock.
  void remove(const std::shared_ptr<abandonable>& wait) noexcept {
    const std::scoped_lock lock(mutex_);
    waits_.erase(wait);
  }

 private:
  void shutdown() override {
    std::unique_lock lock(mutex_);
    const auto left = std::exchange(waits_, {});
    lock.unlock();
    for (const auto& wait : left) wait->abandon();
  }

  std::mutex mutex_;
  std::set<std::shared_ptr<abandonable>> waits_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
