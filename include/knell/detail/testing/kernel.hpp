// Asks Linux whether this process has a thread that can run.
//
// These are bare system calls. A sanitizer would take a library call on another thread's descriptor for a
// race, and virtual time would answer for the clocks.
//
// Threads: an object belongs to one thread.
#pragma once

#ifdef __linux__

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <knell/detail/base/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::kernel {

inline int thread_id() noexcept { return static_cast<int>(::syscall(SYS_gettid)); }

inline std::chrono::nanoseconds read_clock(clockid_t clock) noexcept {
  timespec time{};
  ::syscall(SYS_clock_gettime, clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Linux makes the id of a thread's CPU clock from the thread's id, as pthread_getcpuclockid() does.
inline std::chrono::nanoseconds cpu_time_of(int thread) noexcept { return read_clock((~thread * 8) + 6); }

class file {
 public:
  explicit file(long owned) noexcept : handle_(static_cast<int>(owned)) {}
  explicit file(const std::string& path) noexcept
      : file(::syscall(SYS_openat, AT_FDCWD, path.c_str(), O_RDONLY | O_CLOEXEC)) {}
  file(file&& other) noexcept : handle_(std::exchange(other.handle_, -1)) {}
  file& operator=(file&&) = delete;
  ~file() {
    if (handle_ >= 0) ::syscall(SYS_close, handle_);
  }

  [[nodiscard]] int get() const noexcept { return handle_; }

  template <std::size_t Size>
  std::string_view read_start(std::array<char, Size>& buffer) const noexcept {
    const long size = ::syscall(SYS_pread64, handle_, buffer.data(), Size, 0L);
    return {buffer.data(), static_cast<std::size_t>((std::max)(size, 0L))};
  }

  [[nodiscard]] struct stat status() const noexcept {
    struct stat found{};
    ::fstat(handle_, &found);
    return found;
  }

  // Returns the names in this folder that are numbers.
  [[nodiscard]] std::vector<int> numbers() const {
    constexpr std::size_t size_at = 16;  // in a linux_dirent64
    constexpr std::size_t name_at = 19;
    std::vector<int> found;
    std::array<char, 4096> entries{};
    ::syscall(SYS_lseek, handle_, 0L, SEEK_SET);
    for (long filled = 0;
         (filled = ::syscall(SYS_getdents64, handle_, entries.data(), entries.size())) > 0;) {
      std::uint16_t size = 0;
      for (const char* entry = entries.data(); entry < entries.data() + filled; entry += size) {
        std::memcpy(&size, entry + size_at, sizeof size);
        int number = 0;
        if (std::from_chars(entry + name_at, entry + size, number).ec == std::errc()) found.push_back(number);
      }
    }
    return found;
  }

 private:
  int handle_;
};

// The threads of this process, but for the one that made this object and one more.
class other_threads {
 public:
  explicit other_threads(int ignored) : ignored_(ignored) {}

  // Describes a thread that can run, or else returns what `meanwhile` does. The threads are read one by one,
  // and one could wake another and fall asleep between two readings. So none may have used any CPU time.
  std::string find_running(const std::invocable auto& meanwhile) {
    if (folder_.status().st_nlink != links_) list();
    for (thread& each : threads_) each.used = cpu_time_of(each.id);
    if (std::string found = meanwhile(); !found.empty()) return found;
    for (const thread& each : threads_) {
      if (!is_asleep(each)) return describe(each);
    }
    for (const thread& each : threads_) {
      if (cpu_time_of(each.id) != each.used) return describe(each);
    }
    return threads_.empty() || folder_.status().st_nlink == links_ ? "" : "threads are starting and ending";
  }

 private:
  struct thread {
    int id;
    file stat;
    std::chrono::nanoseconds used{};
  };

  // The folder has two links, and one more for each thread.
  void list() {
    const std::vector<int> ids = folder_.numbers();
    links_ = ids.empty() ? 0 : ids.size() + 2;
    threads_.clear();
    for (const int id : ids) {
      if (id != self_ && id != ignored_)
        threads_.push_back({id, file("/proc/self/task/" + std::to_string(id) + "/stat")});
    }
  }

  // The file begins "id (name) state". If it cannot be read, the thread has ended and the list is stale.
  bool is_asleep(const thread& one) {
    std::array<char, 48> buffer{};
    const std::string_view line = one.stat.read_start(buffer);
    if (line.empty()) links_ = 0;
    return !line.empty() && std::string_view("SZ").find(line[line.rfind(')') + 2]) != std::string_view::npos;
  }

  static std::string describe(const thread& one) {
    return "thread " + std::to_string(one.id) + " keeps running";
  }

  int self_ = thread_id();
  int ignored_;
  file folder_{"/proc/self/task"};
  std::size_t links_ = 0;
  std::vector<thread> threads_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::kernel

#endif
