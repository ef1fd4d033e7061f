// A pool of connections to one server, which are opened as calls need them, and retries that spare the pool.
// While the server cannot be reached, only one call at a time tries to connect, with back-off. The calls that
// waited for that attempt fail with its error.
//
// Invariant: no call fails because the server closed a connection while it was idle.
// Threads: thread-safe. `mutex_` guards the state, and is not held while connecting.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

template <class C>
concept poolable = requires(const C& connection) {
  { connection.spent() } -> std::same_as<bool>;  // its last call showed that it cannot be reused
  { connection.quiet() } -> std::same_as<bool>;  // the server has not closed it while it was idle
};

template <poolable Connection>
class pool {
 public:
  using opener = std::function<std::unique_ptr<Connection>(const time_limit&)>;

  struct give_back {
    pool* to;
    void operator()(Connection* used) const noexcept { to->put(std::unique_ptr<Connection>(used)); }
  };
  using loan = std::unique_ptr<Connection, give_back>;

  pool(std::string server, std::size_t most, opener open)
      : server_(std::move(server)), most_(most), open_(std::move(open)) {
    idle_.reserve(most);
  }

  loan take(const time_limit& limit) {
    const real_pause real(time_hold::kind::server);
    std::unique_lock lock(mutex_);
    for (const std::uint64_t failures = failures_;;) {
      while (!idle_.empty()) {
        std::unique_ptr<Connection> last = std::move(idle_.back());
        idle_.pop_back();
        if (last->quiet()) return lend(std::move(last));
      }
      // A server that refuses new connections may still be serving those that are in use. So after a failed
      // attempt to connect, a call keeps waiting as long as one of those may come back.
      const bool hopeless = failures_ != failures && lent_ == 0;
      if (failure_ && (hopeless || limit.reached())) std::rethrow_exception(failure_);
      if (limit.reached()) {
        fail<store_error>(store_fault::busy,
                          "knell: " + server_ + ": no connection was free within the timeout");
      }
      const bool may_connect = lent_ + connecting_ < most_ && (!failure_ || connecting_ == 0);
      if (!may_connect || std::chrono::steady_clock::now() < next_try_) {
        changed_.wait_until(lock, may_connect ? (std::min)(next_try_, limit.end()) : limit.end());
      } else if (std::unique_ptr<Connection> opened = connect(lock, limit)) {
        return lend(std::move(opened));
      }
    }
  }

 private:
  loan lend(std::unique_ptr<Connection> connection) noexcept {
    ++lent_;
    return loan(connection.release(), give_back{this});
  }

  // Returns null if connecting failed, and keeps the error in `failure_`.
  std::unique_ptr<Connection> connect(std::unique_lock<std::mutex>& lock, const time_limit& limit) {
    std::unique_ptr<Connection> opened;
    ++connecting_;
    lock.unlock();
    const std::exception_ptr error = attempt([&] { opened = open_(limit); });
    lock.lock();
    --connecting_;
    changed_.notify_all();
    failure_ = error;
    if (error) {
      ++failures_;
      next_try_ = time_limit(pauses_.next()).end();
      return nullptr;
    }
    pauses_.reset();
    next_try_ = {};
    return opened;
  }

  // Whatever broke one connection has most likely broken the idle ones too, perhaps silently. So they are all
  // closed when a broken connection is returned.
  void put(std::unique_ptr<Connection> used) noexcept {
    const std::scoped_lock lock(mutex_);
    --lent_;
    if (used->spent()) {
      idle_.clear();
      changed_.notify_all();
    } else {
      idle_.push_back(std::move(used));
      changed_.notify_one();
    }
  }

  const std::string server_;
  const std::size_t most_;
  const opener open_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::unique_ptr<Connection>> idle_;
  std::size_t lent_ = 0;
  std::size_t connecting_ = 0;
  std::exception_ptr failure_;  // the error of the last attempt to connect, or null if it succeeded
  std::uint64_t failures_ = 0;
  steady_time next_try_{};
  back_off pauses_;
};

// Retries a call for as long as it finds a record locked. Only one retry runs at a time, so all the blocked
// calls together use one connection, and requests for other keys are not kept waiting.
class lock_retry {
 public:
  // `once` returns an optional, which is empty if the call met a lock and did nothing. This returns the first
  // result that is not empty, or an empty one at the timeout.
  template <std::invocable Try>
  std::invoke_result_t<Try> run(duration timeout, const Try& once) {
    constexpr std::chrono::milliseconds pause(10);
    const real_pause real(time_hold::kind::server);
    const time_limit limit(timeout);
    auto done = once();
    while (!done && !limit.reached()) {
      std::this_thread::sleep_for(pause);
      if (is_retrying_.exchange(true)) continue;
      const scope_exit next_turn([this] { is_retrying_ = false; });
      done = once();
    }
    return done;
  }

 private:
  std::atomic<bool> is_retrying_{false};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
