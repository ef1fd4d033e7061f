// A forked child has its parent's connections, and none of its threads. It must not use or close the one, nor
// wait for the other, so it leaves such objects alone for good.
//
// Threads: thread-safe, with no lock, since one that was held at the fork would be held for ever.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#if __has_include(<unistd.h>) && !defined(_WIN32)
#include <pthread.h>
#endif

#include <knell/detail/util/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// It rises in the child at each fork() after its first call. Unlike getpid(), it costs no system call.
inline unsigned fork_count() noexcept {
  static std::atomic<unsigned> count{0};
#if __has_include(<unistd.h>) && !defined(_WIN32)
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
#endif
  return count;
}

// Remembers the process that made it.
class birthplace {
 public:
  [[nodiscard]] bool is_inherited() const noexcept { return forks_ != fork_count(); }

 private:
  unsigned forks_ = fork_count();
};

// It is never destroyed.
template <class T>
void leave_alone(T inherited) {
  [[maybe_unused]] const T* const kept = new T(std::move(inherited));
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)

// An object that each process makes for itself, at its first use.
template <class T>
class per_process {
 public:
  using maker = std::function<std::shared_ptr<T>()>;

  // With no `make_again`, a child goes on with its copy of `first`.
  per_process(std::shared_ptr<T> first, maker make_again)
      : make_again_(std::move(make_again)), current_(new slot{std::move(first)}) {}
  explicit per_process(const maker& make) : per_process(make(), make) {}
  per_process(const per_process&) = delete;
  per_process& operator=(const per_process&) = delete;

  ~per_process() {
    if (!is_inherited(*current_)) delete current_.load();
  }

  T& operator*() {
    slot* seen = current_;
    if (is_inherited(*seen)) {
      auto* const made = new slot{make_again_()};
      if (!current_.compare_exchange_strong(seen, made)) delete made;
    }
    return *current_.load()->value;
  }

  T* operator->() { return &**this; }

  // It may be the parent's, so ask it only what never changes.
  [[nodiscard]] const T& any() const noexcept { return *current_.load()->value; }

 private:
  struct slot {
    std::shared_ptr<T> value;
    birthplace made{};
  };

  [[nodiscard]] bool is_inherited(const slot& one) const noexcept {
    return make_again_ && one.made.is_inherited();
  }

  const maker make_again_;
  std::atomic<slot*> current_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
