// Wrappers for the POSIX calls that knell's network clients make. None blocks past its time limit, and none
// raises SIGPIPE.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/time_limit.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

inline std::string last_system_error() { return std::generic_category().message(errno); }

// Returns at least a microsecond, because libraries give a timeout of zero special meanings.
inline timeval to_timeval(duration span) noexcept {
  using std::chrono::microseconds;
  const microseconds whole = (std::max)(std::chrono::ceil<microseconds>(span), microseconds(1));
  timeval made{};
  made.tv_sec = std::chrono::floor<std::chrono::seconds>(whole).count();
  made.tv_usec = static_cast<suseconds_t>((whole % std::chrono::seconds(1)).count());
  return made;
}

// It converts to true if a socket is ready.
struct readiness {
  bool is_ready = false;
  int error = 0;  // the errno of a poll() that failed

  explicit operator bool() const noexcept { return is_ready; }
  [[nodiscard]] std::string failure() const {
    return error == 0 ? "" : "poll() failed: " + std::generic_category().message(error);
  }
};

// It polls at least once, so a process that was suspended past the limit still finds an answer that arrived
// meanwhile.
inline readiness wait_for_any(std::span<pollfd> sockets, const time_limit& limit) {
  constexpr std::chrono::milliseconds longest((std::numeric_limits<int>::max)());
  for (;;) {
    const auto pause = (std::min)(saturating_ceil<std::chrono::milliseconds>(limit.left()), longest);
    const int ready = ::poll(sockets.data(), sockets.size(), static_cast<int>(pause.count()));
    if (ready > 0) return {true};
    if (ready < 0 ? errno != EINTR : limit.reached()) return {false, ready < 0 ? errno : 0};
  }
}

inline readiness wait_for(int socket, short events, const time_limit& limit) {
  const real_pause real(time_hold::kind::server);
  pollfd only{socket, events, 0};
  return wait_for_any({&only, 1}, limit);
}

// An idle connection expects no data, so if it has something to read, the server is closing it.
inline bool is_quiet(int socket) { return !wait_for(socket, POLLIN, time_limit(duration::zero())); }

inline bool would_block() noexcept { return errno == EAGAIN || errno == EINTR; }

inline bool make_non_blocking(int socket) noexcept {
  const int flags = ::fcntl(socket, F_GETFL);
  return flags >= 0 && ::fcntl(socket, F_SETFL, flags | O_NONBLOCK) == 0 &&
         ::fcntl(socket, F_SETFD, FD_CLOEXEC) == 0;
}

// Returns an empty string if every byte was sent, and otherwise the cause of the failure.
inline std::string send_all(int socket, std::string_view bytes, const time_limit& limit) {
  while (!bytes.empty()) {
    const auto sent = ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(sent));
    } else if (!would_block()) {
      return last_system_error();
    } else if (const readiness room = wait_for(socket, POLLOUT, limit); !room) {
      return room.error != 0 ? room.failure() : "it took no data within the timeout";
    }
  }
  return {};
}

// Lets one thread interrupt another's wait(). After raise(), every wait returns at once until lower() is
// called.
class interrupter {
 public:
  interrupter() {
    if (::pipe(ends_.data()) != 0) fail<std::system_error>(errno, std::generic_category(), "knell: pipe");
    for (const int end : ends_) make_non_blocking(end);
  }
  interrupter(const interrupter&) = delete;
  interrupter& operator=(const interrupter&) = delete;
  ~interrupter() {
    for (const int end : ends_) ::close(end);
  }

  void raise() const noexcept { [[maybe_unused]] const auto written = ::write(ends_[1], "!", 1); }

  void lower() const noexcept {
    std::array<char, 256> raises;
    while (::read(ends_[0], raises.data(), raises.size()) > 0) {
    }
  }

  enum class woken_by { raised, socket, limit };

  // Pass a negative `socket` to wait only for raise() or the limit.
  [[nodiscard]] woken_by wait(int socket, const time_limit& limit) const {
    std::array both{pollfd{ends_[0], POLLIN, 0}, pollfd{socket, POLLIN, 0}};
    if (!wait_for_any(both, limit)) return woken_by::limit;
    return both[0].revents != 0 ? woken_by::raised : woken_by::socket;
  }

 private:
  std::array<int, 2> ends_{-1, -1};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
