// Runs threads as fibers, and stops each before every access to an atomic, so that the test picks who goes
// on. Include it before any of knell.
//
// Threads share only atomics, and what their lock guards. So two runs are in the same state if each thread
// has read the same values, and each atomic has had the same writers in the same order.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "support/fiber.hpp"

namespace interleavings {

// There is one at a time. Outside its threads, an atomic is a plain variable.
class conductor {
 public:
  conductor() { active = this; }
  conductor(const conductor&) = delete;
  conductor& operator=(const conductor&) = delete;
  ~conductor() { active = nullptr; }

  static conductor& get() { return *active; }

  // It runs up to its first access.
  void add(std::function<void()> body) {
    threads_.emplace_back(std::move(body));
    step(threads_.size() - 1);
  }

  [[nodiscard]] std::vector<std::size_t> ready() const {
    std::vector<std::size_t> all;
    for (std::size_t i = 0; i < threads_.size(); ++i) {
      const thread& each = threads_[i];
      if (!each.work.done() && (!each.is_blocked || !each.is_blocked())) all.push_back(i);
    }
    return all;
  }

  void step(std::size_t which) {
    running_ = which;
    threads_[which].work.resume();
  }

  [[nodiscard]] std::string state() const {
    std::string all;
    for (const thread& each : threads_) all.append(each.seen) += '|';
    for (const auto& [serial, writers] : writers_) all.append(std::to_string(serial)).append(writers) += '|';
    return all;
  }

  // The rest is for the running thread.

  // `action` is called when its next access is about to happen.
  void before_next_access(std::function<void()> action) { threads_[running_].first = std::move(action); }

  // A try at a lock that is held would change nothing, so the thread is not ready while it `is_blocked`.
  void await_turn(std::function<bool()> is_blocked = nullptr) {
    if (support::fiber::current() == nullptr) return;
    thread& self = threads_[running_];
    self.is_blocked = std::move(is_blocked);
    self.work.yield();
    self.seen += '.';
    if (self.first) std::exchange(self.first, nullptr)();
  }

  void saw(std::int64_t value) {
    if (support::fiber::current() != nullptr) threads_[running_].seen += std::to_string(value) + ',';
  }

  void wrote(std::size_t serial) {
    if (support::fiber::current() != nullptr) writers_[serial] += static_cast<char>('a' + running_);
  }

  std::size_t next_serial() { return serials_++; }

 private:
  struct thread {
    explicit thread(std::function<void()> body) : work(std::move(body)) {}

    support::fiber work;
    std::function<bool()> is_blocked;
    std::function<void()> first;
    std::string seen;
  };

  static inline conductor* active = nullptr;

  std::deque<thread> threads_;
  std::size_t running_ = 0;
  std::map<std::size_t, std::string> writers_;
  std::size_t serials_ = 0;
};

// Sequentially consistent, whatever order is asked for.
template <class T>
class atomic {
 public:
  using order = std::memory_order;

  explicit atomic(T value) : value_(value) {}

  [[nodiscard]] T load(order /*any*/) const {
    conductor::get().await_turn();
    return read();
  }

  void store(T value, order /*any*/) {
    conductor::get().await_turn();
    write(value);
  }

  // Only the lock uses it.
  bool exchange(bool held, order /*any*/) {
    conductor::get().await_turn([this] { return value_; });
    return write(held);
  }

  T fetch_add(T amount, order any) { return fetch_sub(T{} - amount, any); }

  T fetch_sub(T amount, order /*any*/) {
    conductor::get().await_turn();
    return write(read() - amount);
  }

  bool compare_exchange_weak(T& expected, T wanted, order any, order on_failure) {
    return compare_exchange_strong(expected, wanted, any, on_failure);
  }

  void await_change(T from) const {
    conductor::get().await_turn([this, from] { return value_ == from; });
    static_cast<void>(read());
  }

  bool compare_exchange_strong(T& expected, T wanted, order /*any*/, order /*on_failure*/) {
    conductor::get().await_turn();
    if (std::exchange(expected, read()) != value_) return false;
    write(wanted);
    return true;
  }

 private:
  [[nodiscard]] T read() const {
    if constexpr (requires { value_.time_since_epoch(); }) {
      conductor::get().saw(value_.time_since_epoch().count());
    } else {
      conductor::get().saw(static_cast<std::int64_t>(value_));
    }
    return value_;
  }

  T write(T value) {
    conductor::get().wrote(serial_);
    return std::exchange(value_, value);
  }

  T value_;
  std::size_t serial_ = conductor::get().next_serial();
};

template <class T>
void await_change(const atomic<T>& watched, T from) {
  watched.await_change(from);
}

inline const void* this_thread() { return support::fiber::current(); }

}  // namespace interleavings

#define KNELL_DETAIL_ATOMIC ::interleavings
