// The sources of an asio_driver. A scheduler takes its turns on the executor, and so does a ledger or offers
// with which alone the driver was constructed. Any other would hold up the rest whenever its store or a
// handler blocked, so it takes its turns on the driver's threads, and only starts its asynchronous handlers
// on the executor.
//
// Threads: as for source_set. If the context is destroyed first, the driver ends there and then.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/driver/source_set.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/lasting_executor.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/asio/loop.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

// It keeps the executor running, as a loop on the executor would.
class aside_loop final : public crew_loop {
 public:
  aside_loop(source_set& among, const aio::any_io_executor& executor)
      : crew_loop(among.turns, among.added()), executor_(executor), work_(track_work(executor)) {}

  [[nodiscard]] const void* asio_executor(std::string_view library) const noexcept override {
    return library == asio_library ? &executor_ : nullptr;
  }

 private:
  void rest() noexcept override {
    drop_turn();
    const std::scoped_lock lock(mutex_);
    work_ = nullptr;
  }

  void end() noexcept override {
    const std::scoped_lock lock(mutex_);
    executor_ = nullptr;
  }

  std::mutex mutex_;
  aio::any_io_executor executor_;
  aio::any_io_executor work_;
};

class asio_sources {
 public:
  explicit asio_sources(const aio::any_io_executor& executor)
      : executor_(std::make_shared<lasting_executor>(executor, [all = all_] { all->release(); })) {}
  asio_sources(const asio_sources&) = delete;
  asio_sources& operator=(const asio_sources&) = delete;
  ~asio_sources() { all_->release(); }

  bool stop(duration patience) { return std::shared_ptr(all_)->stop(patience); }

  template <pollable Source>
  void add(Source& source, bool comes_alone) {
    aio::any_io_executor executor;
    if (!executor_->use([&](const aio::any_io_executor& own) { executor = own; }))
      fail<std::logic_error>("knell: a source cannot be added to a driver whose context has been destroyed");
    if (stored_pollable<Source> && !comes_alone) {
      const auto begins = [through = executor_](std::function<void()> work) {
        static_cast<void>(
            through->use([&](const aio::any_io_executor& own) { aio::post(own, std::move(work)); }));
      };
      return all_->add(std::make_shared<aside_loop>(*all_, executor), source_of(source), begins);
    }
    all_->add(asio_loop::of(source, executor), source_of(source));
  }

 private:
  const std::shared_ptr<source_set> all_ = std::make_shared<source_set>();
  const std::shared_ptr<lasting_executor> executor_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
