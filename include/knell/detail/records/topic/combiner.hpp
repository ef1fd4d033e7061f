// Lets callers who arrive together share a commit. request_queue.hpp decides who goes when, and this provides
// the threads: a caller that blocks lends its own, and others are started as awaited requests need them.
//
// Invariant: the request at the head of the queue has a thread that watches for a free slot, unless
// `most_threads` are busy. The threads that are started here run no user code.
// Threads: thread-safe. `mutex_` guards the state, and is not held during a turn.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/topic/request.hpp>
#include <knell/detail/records/topic/request_queue.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class combiner {
 public:
  // Makes a turn's try, and finishes the requests that it answers. It does not throw.
  using runner = std::function<void(turn&)>;

  explicit combiner(store& home)
      : home_(home), queue_(slots_for(home.capabilities()), home.capabilities().syncs_in_groups ? 2 : 0) {}

  static std::size_t slots_for(const store_capabilities& store) noexcept {
    return store.has_one_writer ? 1 : 2;
  }

  [[nodiscard]] time_point first_call(std::string_view key) const {
    const std::scoped_lock lock(mutex_);
    return queue_.first_call(key);
  }

  // Returns once the request is answered. Throws if the queue is full.
  void carry_out(const std::shared_ptr<request_ticket>& own, const runner& run) {
    std::unique_lock lock(mutex_);
    admit(own);
    while (!own->is_done) {
      const time_point now = home_.steady_now();
      if (std::optional<turn> taken = queue_.take_for(*own, now)) {
        take_turn(lock, *taken, run);
      } else {
        wait(own->moved, lock, queue_.head() != nullptr && *queue_.head() == own, now);
      }
    }
    const bool frees_slot = own->slot.use_count() <= 2;
    own->slot.reset();
    if (frees_slot) rouse(lock, {});
  }

  // Returns at once. Throws if the queue is full, or no thread can be started.
  void start(const std::shared_ptr<request_ticket>& awaited, const runner& run) {
    std::unique_lock lock(mutex_);
    if (is_closed_) {
      awaited->cancel();
      return;
    }
    if (threads_.empty()) {
      run_ = run;
      add_thread();
    }
    const time_point could_go_at = queue_.head() != nullptr ? queue_.slot_free_at() : time_point(never);
    admit(awaited);
    if (queue_.slot_free_at() < could_go_at) rouse(lock, {});
  }

  // Cancels the awaited requests that have not begun, and waits for the others. Callers that block are still
  // served afterwards. It must be called before this object is destroyed, if start() has been.
  void close() noexcept {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    queue_.for_each([](request_ticket& each) { attempt([&] { each.cancel(); }); });
    has_work_.notify_all();
    while (!threads_.empty()) {
      std::thread ending = std::move(threads_.back());
      threads_.pop_back();
      lock.unlock();
      ending.join();
      lock.lock();
    }
  }

 private:
  // Some threads never wait for a lock, so that any number of locked rows holds up no other key's first try.
  static constexpr std::size_t most_threads = 32;
  static constexpr std::size_t most_waiting = 24;

  void admit(const std::shared_ptr<request_ticket>& asked) {
    if (queue_.is_full()) {
      fail<store_error>(store_fault::busy,
                        "knell: " + std::to_string(request_queue::most_requests) +
                            " requests are waiting for the store already; try again later");
    }
    queue_.add(asked);
  }

  void wait(std::condition_variable& on, std::unique_lock<std::mutex>& lock, bool is_head, time_point now) {
    is_head ? static_cast<void>(on.wait_for(lock, time_until(queue_.slot_free_at(), now))) : on.wait(lock);
  }

  void take_turn(std::unique_lock<std::mutex>& lock, turn& taken, const runner& run) {
    rouse(lock, {});
    run(taken);
    lock.lock();
    queue_.end(taken);
    rouse(lock, taken);
    lock.lock();
  }

  // Unlocks, and then wakes the callers of a turn that has ended, and whoever is to take the next.
  void rouse(std::unique_lock<std::mutex>& lock, const turn& ended) {
    const std::shared_ptr<request_ticket> head = queue_.head() != nullptr ? *queue_.head() : nullptr;
    const bool needs_thread =
        (head && head->is_awaited) || (queue_.has_awaited_loser() && waiting_ < most_waiting);
    if (needs_thread && idle_ == 0 && threads_.size() < most_threads) attempt([this] { add_thread(); });
    const bool is_over = is_closed_ && !queue_.has_awaited();
    lock.unlock();
    if (is_over) has_work_.notify_all();
    if (needs_thread) has_work_.notify_one();
    if (head) head->moved.notify_one();
    for (const turn::part& part : ended.parts) {
      for (const auto& each : part.tickets) each->moved.notify_one();
    }
  }

  void add_thread() {
    threads_.emplace_back([this] { serve(); });
    ++idle_;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (!is_closed_ || queue_.has_awaited()) {
      const time_point now = home_.steady_now();
      std::optional<turn> taken = queue_.take_awaited(now, waiting_ < most_waiting);
      if (!taken) {
        wait(has_work_, lock, queue_.head() != nullptr && (*queue_.head())->is_awaited, now);
        continue;
      }
      --idle_;
      waiting_ += taken->may_wait ? 1U : 0U;
      take_turn(lock, *taken, [this](turn& own) {
        run_(own);
        const std::scoped_lock counting(mutex_);
        ++idle_;
        waiting_ -= own.may_wait ? 1U : 0U;
      });
    }
    --idle_;
  }

  store& home_;
  mutable std::mutex mutex_;
  request_queue queue_;
  runner run_;
  std::condition_variable has_work_;
  std::vector<std::thread> threads_;
  std::size_t idle_ = 0;
  std::size_t waiting_ = 0;  // the threads whose turn may be waiting for a lock
  bool is_closed_ = false;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
