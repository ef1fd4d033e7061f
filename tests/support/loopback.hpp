// TCP sockets on 127.0.0.1.
#pragma once

#include <cerrno>
#include <cstdint>
#include <system_error>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

namespace support {

class tcp_socket {
 public:
  tcp_socket() : tcp_socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {}
  explicit tcp_socket(int owned) : handle_(owned) {
    if (owned < 0) throw std::system_error(errno, std::generic_category(), "socket");
    const int yes = 1;
    setsockopt(handle_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(handle_, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  }
  tcp_socket(const tcp_socket&) = delete;
  tcp_socket& operator=(const tcp_socket&) = delete;
  ~tcp_socket() { close(handle_); }

  [[nodiscard]] int get() const { return handle_; }

  [[nodiscard]] std::uint16_t bind_to_a_free_port() const {
    sockaddr_in address = at(0);
    socklen_t size = sizeof address;
    if (bind(handle_, generic(address), size) != 0 || getsockname(handle_, generic(address), &size) != 0) {
      throw std::system_error(errno, std::generic_category(), "bind");
    }
    return ntohs(address.sin_port);
  }

  [[nodiscard]] bool connect_to(std::uint16_t port) const {
    sockaddr_in address = at(port);
    return connect(handle_, generic(address), sizeof address) == 0;
  }

 private:
  static sockaddr_in at(std::uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}}; }
  static sockaddr* generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

  int handle_;
};

// A port that the system gives to nobody else. It is bound but not listening, so a server may still listen on
// it, and while none does it refuses connections.
struct private_port {
  tcp_socket holder;
  std::uint16_t number = holder.bind_to_a_free_port();
};

}  // namespace support
