// Asks Linux whether a socket of this process has bytes that are still to arrive. As in kernel.hpp, these are
// bare system calls.
//
// Threads: an object belongs to one thread.
#pragma once

#ifdef __linux__

#include <array>
#include <cerrno>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/testing/kernel.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::kernel {

// One end of a TCP connection, as it was when this object was made. Any other descriptor reads as all zeros.
class tcp_end {
 public:
  explicit tcp_end(int socket) noexcept : socket_(socket) {
    socklen_t size = sizeof info_;
    ::syscall(SYS_getsockopt, socket_, IPPROTO_TCP, TCP_INFO, info_.data(), &size);
  }

  [[nodiscard]] bool is_open() const noexcept { return field<std::uint8_t>(state) != TCP_CLOSE; }

  // Bytes that wait for the peer to read do not count, or no test could reach the time limit of a write.
  [[nodiscard]] bool will_send() const noexcept {
    return field<std::uint32_t>(unsent) != 0 &&
           (is_unacknowledged() || field<std::uint32_t>(window) >= field<std::uint32_t>(segment_size));
  }

  // Nagle's algorithm would hold the bytes for 40 ms of real time. Turning it off for a moment sends them.
  void push() const noexcept {
    int was_off = 0;
    socklen_t size = sizeof was_off;
    ::syscall(SYS_getsockopt, socket_, IPPROTO_TCP, TCP_NODELAY, &was_off, &size);
    for (const int is_off : {1, was_off})
      ::syscall(SYS_setsockopt, socket_, IPPROTO_TCP, TCP_NODELAY, &is_off, sizeof is_off);
  }

  [[nodiscard]] bool is_unacknowledged() const noexcept { return field<std::uint32_t>(unacknowledged) != 0; }

  // A busy kernel may take milliseconds to pass bytes between two sockets of one process.
  [[nodiscard]] bool is_ahead_of(const tcp_end& peer) const noexcept {
    const auto total = field<std::uint64_t>(sent) - field<std::uint64_t>(sent_again);
    return peer.is_open() && peer.field<std::uint64_t>(received) < total;
  }

 private:
  // Offsets in the kernel's tcp_info. The C library's copy of it ends before most of them.
  enum class offset : std::uint8_t {
    state = 0,
    segment_size = 16,
    unacknowledged = 24,
    received = 128,
    unsent = 144,
    sent = 200,
    sent_again = 208,
    window = 228
  };

  using enum offset;

  template <std::unsigned_integral T>
  [[nodiscard]] T field(offset at) const noexcept {
    T value = 0;
    std::memcpy(&value, &info_[static_cast<std::size_t>(at)], sizeof value);
    return value;
  }

  int socket_;
  std::array<std::byte, static_cast<std::size_t>(window) + sizeof(std::uint32_t)> info_{};
};

class sockets {
 public:
  // Describes a socket whose bytes will arrive with no help from the program, or returns an empty string.
  //
  // Listing the descriptors costs more than asking each of them. The last list is still right if it is as
  // long as the folder's size and all of it is open. Before Linux 6.2 that size is zero, so each look makes a
  // list.
  [[nodiscard]] std::string find_sending() {
    bool is_fresh = std::cmp_not_equal(folder_.status().st_size, open_.size()) || open_.empty();
    if (is_fresh) open_ = folder_.numbers();
    std::map<route, int> routes;
    for (std::size_t next = 0; next < open_.size();) {
      const int each = open_[next++];
      int queued = 0;
      if (::syscall(SYS_ioctl, each, SIOCOUTQ, &queued) == 0) {
        if (queued != 0 && is_sending(each, routes))
          return "socket " + std::to_string(each) + " has unsent bytes";
      } else if (errno == EBADF && !std::exchange(is_fresh, true)) {
        open_ = folder_.numbers();
        routes.clear();
        next = 0;
      }
    }
    return {};
  }

 private:
  using address = std::array<std::byte, sizeof(sockaddr_in6)>;
  using route = std::pair<address, address>;

  static address address_of(int socket, long call) noexcept {
    address found{};
    socklen_t size = sizeof found;
    ::syscall(call, socket, found.data(), &size);
    return found;
  }

  // `routes` is filled when a look first needs it.
  [[nodiscard]] bool is_sending(int socket, std::map<route, int>& routes) const {
    const tcp_end end(socket);
    if (!end.is_open()) return false;
    if (end.will_send()) {
      end.push();
      return true;
    }
    if (!end.is_unacknowledged()) return false;
    if (routes.empty()) {
      for (const int each : open_)
        routes.emplace(route(address_of(each, SYS_getsockname), address_of(each, SYS_getpeername)), each);
    }
    const auto peer = routes.find({address_of(socket, SYS_getpeername), address_of(socket, SYS_getsockname)});
    return peer != routes.end() && end.is_ahead_of(tcp_end(peer->second));
  }

  file folder_{"/proc/self/fd"};
  std::vector<int> open_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::kernel

#endif
