// An operation whose result comes from another thread: a blocking call, a request, or the wait for a ledger's
// key.
//
// Threads: the result, a cancellation and the context's shutdown may race. Whichever takes `waiting_` under
// `mutex_` ends the operation. The lock is held while posting, so a context that is shutting down waits for
// the post to finish.
#pragma once

#include <concepts>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>

#include <knell/detail/base/calls_in_flight.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/timers/asio/context_link.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/held_handler.hpp>
#include <knell/detail/timers/asio/library.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

// `Arguments` is a tuple.
template <class Arguments>
class operation : public abandonable, public std::enable_shared_from_this<operation<Arguments>> {
 public:
  operation() = default;
  operation(const operation&) = delete;
  operation& operator=(const operation&) = delete;
  virtual ~operation() = default;

  // Call this before any other thread can reach the operation.
  template <has_context Entry>
  void begin(auto& handler, const Entry& entry) {
    waiting_ = hold<waiting>(handler, entry);
    if constexpr (!std::same_as<Entry, aio::system_executor>) {
      link_ = context_link::of(context_of(entry)).get();
      link_->add(this->shared_from_this());
    }
  }

  void abandon() noexcept override { end(std::unique_lock(mutex_)); }

  // Posts the handler with its result. Does nothing if the operation has already ended.
  void post(Arguments result) { post(std::unique_lock(mutex_), std::move(result)); }

  // Call this before doing anything that cannot be undone. Returns false if the operation has ended first.
  bool try_begin() {
    const std::scoped_lock lock(mutex_);
    has_begun_ = has_begun_ || waiting_;
    return has_begun_;
  }

 protected:
  void post_unless_begun(Arguments result) {
    std::unique_lock lock(mutex_);
    if (!has_begun_) post(std::move(lock), std::move(result));
  }

  // Virtual time stands still from now until the operation has ended. Call it before begin().
  void mark_in_flight(const aio::execution_context& completes_on) { in_flight_.emplace(&completes_on); }

 private:
  class waiting : public continuation {
   public:
    std::optional<Arguments> result;

    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): post() sets it
    Arguments arguments() { return std::move(*result); }

   protected:
    ~waiting() = default;
  };

  void post(std::unique_lock<std::mutex> lock, Arguments result) {
    if (!waiting_) return;
    const scope_exit ended([&] { end(std::move(lock)); });
    waiting_->result.emplace(std::move(result));
    waiting_.release()->post();
  }

  void end(std::unique_lock<std::mutex> lock) noexcept {
    in_flight_.reset();
    if (link_ != nullptr) std::exchange(link_, nullptr)->remove(this->shared_from_this());
    const held<waiting> unwanted = std::move(waiting_);
    lock.unlock();
  }

  std::mutex mutex_;
  held<waiting> waiting_;
  context_link* link_ = nullptr;
  std::optional<call_in_flight> in_flight_;
  bool has_begun_ = false;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
