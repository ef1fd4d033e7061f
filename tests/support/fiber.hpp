// A function on a stack of its own, which runs only when resumed. A test that picks the fiber to resume
// decides the whole interleaving, so a run can be repeated.
//
// Invariant: a fiber runs to its end before it is destroyed, and never yields while an exception is in
// flight. Threads: one.
#pragma once

#include <array>
#include <csetjmp>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include <ucontext.h>

// AddressSanitizer must be told which stack is in use. Without it, these are null.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* bottom, std::size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** old_bottom,
                                                   std::size_t* old_size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace support {

class fiber {
 public:
  explicit fiber(std::function<void()> body) : body_(std::move(body)) {
    getcontext(&entry_);
    entry_.uc_stack.ss_sp = stack_->data();
    entry_.uc_stack.ss_size = stack_->size();
    makecontext(&entry_, &fiber::enter, 0);
  }
  fiber(const fiber&) = delete;
  fiber& operator=(const fiber&) = delete;
  ~fiber() = default;

  // Null outside all fibers.
  static fiber* current() noexcept { return running; }

  [[nodiscard]] bool done() const noexcept { return done_; }

  // From outside all fibers. Returns when this one yields or ends.
  [[gnu::noinline]] void resume() {
    void* saved = nullptr;
    running = this;
    leave(&saved, stack_->data(), stack_->size());
    if (sigsetjmp(outside_, 0) == 0) {
      if (std::exchange(has_begun_, true)) siglongjmp(inside_, 1);
      setcontext(&entry_);
    }
    arrive(saved, nullptr, nullptr);
    running = nullptr;
  }

  // From inside this one.
  [[gnu::noinline]] void yield() {
    void* saved = nullptr;
    leave(done_ ? nullptr : &saved, outside_bottom_, outside_size_);
    if (sigsetjmp(inside_, 0) == 0) siglongjmp(outside_, 1);
    arrive(saved, &outside_bottom_, &outside_size_);
  }

 private:
  using stack = std::array<std::byte, std::size_t{120} * 1024>;

  static void enter() noexcept {
    fiber& self = *running;
    arrive(nullptr, &self.outside_bottom_, &self.outside_size_);
    self.body_();
    self.done_ = true;
    self.yield();
  }

  static void leave(void** saved, const void* bottom, std::size_t size) {
    if (__sanitizer_start_switch_fiber != nullptr) __sanitizer_start_switch_fiber(saved, bottom, size);
  }

  static void arrive(void* saved, const void** bottom, std::size_t* size) {
    if (__sanitizer_finish_switch_fiber != nullptr) __sanitizer_finish_switch_fiber(saved, bottom, size);
  }

  static inline fiber* running = nullptr;

  std::function<void()> body_;
  std::unique_ptr<stack> stack_ = std::make_unique_for_overwrite<stack>();
  ucontext_t entry_{};
  sigjmp_buf inside_{};  // a jump makes no system call, as swapcontext() would
  sigjmp_buf outside_{};
  bool has_begun_ = false;
  const void* outside_bottom_ = nullptr;
  std::size_t outside_size_ = 0;
  bool done_ = false;
};

}  // namespace support
