// Connections to one server, opened as calls need them. While it cannot be reached, one call at a time tries,
// with back-off, and those that waited for that try share its error.
//
// Invariant: a connection that the server closed while it was idle fails no call.
// Threads: thread-safe. `mutex_` guards the state, and is not held while connecting.
#pragma once

#include <algorithm>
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
#include <utility>
#include <vector>

#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/util/back_off.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

template <class C>
concept poolable = requires(const C& connection) {
  { connection.spent() } -> std::same_as<bool>;  // its last call showed that it is of no more use
  { connection.quiet() } -> std::same_as<bool>;  // the server has not closed it since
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
    std::unique_lock lock(mutex_);
    for (const std::uint64_t failures = failures_;;) {
      while (!idle_.empty()) {
        std::unique_ptr<Connection> last = std::move(idle_.back());
        idle_.pop_back();
        if (last->quiet()) return lend(std::move(last));
      }
      // A server that has no room for another connection may still be serving those that are lent.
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

  // Null if it failed.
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

  // What broke one connection has most likely broken the idle ones, perhaps silently.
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
  std::exception_ptr failure_;  // of the last try, if it failed
  std::uint64_t failures_ = 0;
  steady_time next_try_{};
  back_off pauses_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
