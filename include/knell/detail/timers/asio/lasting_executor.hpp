// An executor that may be kept for longer than its context lives. When the context shuts down, this lets go
// of the executor, which from then on could neither be used nor destroyed.
//
// Threads: thread-safe. A context that is shutting down waits for a use() that has begun.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <knell/detail/timers/asio/context_link.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/library.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

class lasting_executor {
 public:
  // `on_shutdown` is called while the executor can still be used.
  explicit lasting_executor(const aio::any_io_executor& executor, std::function<void()> on_shutdown = nullptr)
      : link_(context_link::of(context_of(executor))),
        kept_(std::make_shared<kept>(executor, std::move(on_shutdown))) {
    link_->add(kept_);
  }
  lasting_executor(const lasting_executor&) = delete;
  lasting_executor& operator=(const lasting_executor&) = delete;

  ~lasting_executor() {
    kept_->forget();
    link_->remove(kept_);
  }

  // Returns false, without calling `with`, if the context has shut down. `with` must run no user code.
  [[nodiscard]] bool use(const std::invocable<const aio::any_io_executor&> auto& with) const {
    const std::scoped_lock lock(kept_->mutex);
    if (kept_->executor) with(*kept_->executor);
    return kept_->executor.has_value();
  }

 private:
  struct kept final : abandonable {
    kept(const aio::any_io_executor& given, std::function<void()> last)
        : executor(given), on_shutdown(std::move(last)) {}

    void abandon() noexcept override {
      if (on_shutdown) on_shutdown();
      forget();
    }

    void forget() noexcept {
      const std::scoped_lock lock(mutex);
      executor.reset();
    }

    std::mutex mutex;
    std::optional<aio::any_io_executor> executor;
    const std::function<void()> on_shutdown;
  };

  const std::shared_ptr<context_link> link_;
  const std::shared_ptr<kept> kept_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
