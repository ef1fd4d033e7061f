// What knell has pending on one execution context.
//
// A context may be destroyed before the scheduler. Like Asio's own operations, knell's are then destroyed
// without completing; otherwise a later outcome would be posted to a context that is gone. The link notes
// only which schedulers have waits for its context, so that a wait costs it nothing.
//
// If the context is known to be an io_context, its waits come from the link's pool, and count as one piece of
// work together.
//
// Threads: thread-safe. A timer shares the link, and may outlive the context.
#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/asio/wait_pool.hpp>
#include <knell/detail/timers/scheduler/core.hpp>
#include <knell/detail/timers/scheduler/spin_mutex.hpp>
#include <knell/detail/timers/scheduler/waiter.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

class abandonable {
 public:
  // Destroys the completion handler. The operation does not touch its context after this.
  virtual void abandon() noexcept = 0;

 protected:
  ~abandonable() = default;
};

class context_link : public destination {
 public:
  context_link() noexcept : destination{static_cast<const void*>(&asio_library)} {}

  static const std::shared_ptr<context_link>& of(aio::execution_context& context) {
    return aio::use_service<service>(context).link;
  }

  // Returns null for the system executor, whose context is never destroyed.
  template <has_context Executor>
  static context_link* behind([[maybe_unused]] const Executor& executor) {
    if constexpr (std::same_as<Executor, aio::system_executor>) return nullptr;
    context_link& found = *of(context_of(executor));
    found.learn(executor);
    return &found;
  }

  // An execution_context does not say what kind it is, so the link learns that from its executors.
  void learn(const auto& executor) noexcept {
    if (io() != nullptr) return;
    if (aio::io_context* const found = io_context_under(executor))
      io_.store(found, std::memory_order_relaxed);
  }
  [[nodiscard]] aio::io_context* io() const noexcept { return io_.load(std::memory_order_relaxed); }

  // These two require io(). A wait ends when its handler is about to be called, or is destroyed.
  KNELL_DETAIL_ALWAYS_INLINE void* begin_wait(const std::invocable<wait_pool&> auto& take) {
    const spin_guard lock(pool_mutex_);
    void* const memory = take(pool_);
    if (waits_++ == 0) start_work(*io());
    return memory;
  }
  KNELL_DETAIL_ALWAYS_INLINE void end_wait(const std::invocable<wait_pool&> auto& give_back) noexcept {
    const spin_guard lock(pool_mutex_);
    give_back(pool_);
    if (--waits_ == 0) finish_work(*io());
  }

  [[nodiscard]] bool is_shut_down() const noexcept { return is_shut_down_; }
  [[nodiscard]] bool is_destroyed() const noexcept { return is_destroyed_; }

  void add(const scheduler_core& source) {
    const std::scoped_lock lock(mutex_);
    const auto is_source = [&](const known& each) { return each.address == &source && !each.core.expired(); };
    if (std::ranges::any_of(schedulers_, is_source)) return;
    std::erase_if(schedulers_, [](const known& each) { return each.core.expired(); });
    schedulers_.push_back({&source, source.weak()});
  }

  void add(const std::shared_ptr<abandonable>& operation) {
    const std::scoped_lock lock(mutex_);
    operations_.insert(operation);
  }

  // The caller's reference keeps the operation from being destroyed under the lock.
  void remove(const std::shared_ptr<abandonable>& operation) noexcept {
    const std::scoped_lock lock(mutex_);
    operations_.erase(operation);
  }

  void shut_down() noexcept {
    is_shut_down_ = true;
    std::unique_lock lock(mutex_);
    const auto operations = std::exchange(operations_, {});
    const auto schedulers = std::exchange(schedulers_, {});
    lock.unlock();
    for (const auto& each : operations) each->abandon();
    for (const known& each : schedulers) {
      if (const auto core = each.core.lock()) core->discard_waits(*this);
    }
  }

 private:
  struct known {
    const scheduler_core* address;
    std::weak_ptr<scheduler_core> core;
  };

  struct service final : aio::execution_context::service {
    using key_type = service;
    // NOLINTNEXTLINE(bugprone-throwing-static-initialization): Asio asks for it, and its constructor is empty
    static inline aio::execution_context::id id;

    explicit service(aio::execution_context& owner) : aio::execution_context::service(owner) {}
    service(const service&) = delete;
    service& operator=(const service&) = delete;

    // A service that was made during the shutdown has not been shut down.
    ~service() override {
      link->shut_down();
      link->is_destroyed_ = true;
    }

    const std::shared_ptr<context_link> link = std::make_shared<context_link>();

   private:
    void shutdown() override { link->shut_down(); }
  };

  std::atomic<bool> is_shut_down_{false};
  std::atomic<bool> is_destroyed_{false};
  std::atomic<aio::io_context*> io_{nullptr};

  spin_mutex pool_mutex_;
  std::size_t waits_ = 0;
  wait_pool pool_;
  std::mutex mutex_;
  std::vector<known> schedulers_;
  std::set<std::shared_ptr<abandonable>> operations_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
