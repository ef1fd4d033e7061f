// The process's clocks and heap, on Linux with glibc.
#include <atomic>
#include <chrono>
#include <ctime>

#include <dlfcn.h>
#include <malloc.h>

#include "suite/suite.hpp"

namespace {

std::atomic<const std::chrono::nanoseconds*> virtual_now{nullptr};

int read_real_clock(clockid_t clock, timespec* time) noexcept {
  static const auto libc = reinterpret_cast<int (*)(clockid_t, timespec*)>(dlsym(RTLD_NEXT, "clock_gettime"));
  return libc(clock, time);
}

}  // namespace

// Takes the place of libc's, for the peers' libraries too.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const int status = read_real_clock(clock, time);
  if (const std::chrono::nanoseconds* const now = virtual_now.load(std::memory_order_relaxed)) {
    time->tv_sec = std::chrono::floor<std::chrono::seconds>(*now).count();
    time->tv_nsec = (*now % std::chrono::seconds(1)).count();
  }
  return status;
}

namespace suite {

std::chrono::nanoseconds real_time() noexcept {
  timespec time{};
  read_real_clock(CLOCK_MONOTONIC, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

double heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

// Always the same start, so that runs which are compared step by step do the same work.
virtual_time::virtual_time() : now_(std::chrono::seconds(100'000)) { virtual_now = &now_; }
virtual_time::~virtual_time() { virtual_now = nullptr; }

}  // namespace suite
