// A logged-in connection to the broker. It throws its failures as rabbitmq_error.
//
// Invariant: no call blocks for long past its time limit. Set-up requests are small enough for the socket's
// buffer, so rabbitmq-c's own timeouts bound them. Any other call that may send goes through within().
// Threads: one owner.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <type_traits>

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/rabbitmq/library.hpp>
#include <knell/detail/rabbitmq/settings.hpp>
#include <knell/detail/rabbitmq/waker.hpp>
#include <knell/detail/stores/net/sockets.hpp>
#include <knell/rabbitmq/options.hpp>
#include <knell/tls_files.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq {

// Before 0.14, rabbitmq-c trusts no certificate authority by default, and cannot ask OpenSSL where the
// system's CA bundle is. The paths below are, in order, those of Debian and Alpine, Red Hat, SUSE, and macOS
// and the BSDs.
inline std::filesystem::path system_authorities() {
  const char* const chosen = std::getenv("SSL_CERT_FILE");  // NOLINT(concurrency-mt-unsafe): as OpenSSL does
  if (chosen != nullptr && *chosen != '\0') return chosen;
  for (const char* const file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                                 "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    std::error_code ignored;
    if (std::filesystem::exists(file, ignored)) return file;
  }
  fail<std::invalid_argument>("knell: the system's certificate authorities were not found; set tls.ca_file");
}

// Creates a rabbitmq-c TLS socket. By default, such a socket verifies the broker's certificate and host name.
//
// `state` owns the returned socket.
inline amqp_socket_t* new_tls_socket(amqp_connection_state_t state, const tls_files& files) {
  amqp_socket_t* const socket = amqp_ssl_socket_new(state);
  if (socket == nullptr) fail<std::bad_alloc>();

  const std::filesystem::path authorities = files.ca_file.empty() ? system_authorities() : files.ca_file;
  if (amqp_ssl_socket_set_cacert(socket, authorities.c_str()) != AMQP_STATUS_OK) {
    fail<std::invalid_argument>("knell: the PEM file \"" + authorities.string() +
                                "\" cannot be read, or holds no certificate");
  }
  if (files.certificate_file.empty() && files.key_file.empty()) return socket;

  const std::filesystem::path& key = files.key_file.empty() ? files.certificate_file : files.key_file;
  // Without a password, OpenSSL would prompt on the terminal for that of an encrypted key.
  amqp_ssl_socket_set_key_passwd(socket, "");
  if (amqp_ssl_socket_set_key(socket, files.certificate_file.c_str(), key.c_str()) != AMQP_STATUS_OK) {
    fail<std::invalid_argument>("knell: the PEM files \"" + files.certificate_file.string() + "\" and \"" +
                                key.string() + "\" cannot be read as a certificate and its unencrypted key");
  }
  return socket;
}

// Shuts down a connection's socket when a call has been blocked on it past its time limit.
//
// rabbitmq-c has no timeout for sending. Also, in versions 0.11 to 0.13, a call that finds the broker's
// heartbeats overdue waits for ever for the next byte, in amqp_try_recv().
//
// Threads: one owner makes the calls, and the watchdog has a thread of its own.
class watchdog {
 public:
  explicit watchdog(int socket)
      : thread_([this, socket] {
          while (!waker_.wait(interval).stopped) {
            if (std::chrono::steady_clock::now() >= end_.load()) ::shutdown(socket, SHUT_RDWR);
          }
        }) {}
  watchdog(const watchdog&) = delete;
  watchdog& operator=(const watchdog&) = delete;

  ~watchdog() {
    waker_.raise(&waker::flags::stopped);
    thread_.join();
  }

  // Enforces `limit` until the returned guard is destroyed.
  [[nodiscard]] auto watch(const time_limit& limit) {
    end_ = limit.end();
    return scope_exit([this] { end_ = (steady_time::max)(); });
  }

 private:
  static constexpr std::chrono::milliseconds interval{200};

  std::atomic<steady_time> end_{(steady_time::max)()};
  waker waker_;
  std::thread thread_;
};

// Returns the reason that the broker gave for closing a channel or the connection.
inline std::string reason_in(const amqp_method_t& closing) {
  return std::string(text_of(closing.id == AMQP_CHANNEL_CLOSE_METHOD
                                 ? as<amqp_channel_close_t>(closing).reply_text
                                 : as<amqp_connection_close_t>(closing).reply_text));
}

inline std::string meaning_of(int status) {
  switch (status) {
    case AMQP_STATUS_TIMEOUT: return "it did not answer within the timeout";
    case AMQP_STATUS_SOCKET_ERROR: return "the connection was refused, or broke";
    case AMQP_STATUS_SSL_PEER_VERIFY_FAILED:
      return "its TLS certificate is refused: it is from no trusted authority, or is out of date";
    case AMQP_STATUS_SSL_HOSTNAME_VERIFY_FAILED:
      return "its TLS certificate is refused: none of its DNS names is the URL's host";
    default: return amqp_error_string2(status);
  }
}

class connection {
 public:
  // The broker's management tools show `name` as the name of the connection.
  connection(const settings& how, std::string_view name) : how_(how) {
    if (!state_) fail<std::bad_alloc>();
    amqp_socket_t* const opened =
        how.secure ? new_tls_socket(state(), how.tls) : amqp_tcp_socket_new(state());
    if (opened == nullptr) fail<std::bad_alloc>();
    const timeval patience = to_timeval(how.timeout);
    amqp_set_handshake_timeout(state(), &patience);
    amqp_set_rpc_timeout(state(), &patience);
    check(amqp_socket_open_noblock(opened, how.server.host.c_str(), how.server.port, &patience), "connect");
    log_in(name);
    // The watchdog gets a duplicate descriptor. rabbitmq-c may close its own at any time, and if that number
    // were reused, the watchdog could shut down an unrelated socket.
    socket_ = ::fcntl(amqp_get_sockfd(state()), F_DUPFD_CLOEXEC, 0);
    if (socket_ < 0) give_up("cannot connect: " + last_system_error());
    scope_exit undo([this] { ::close(socket_); });
    watchdog_ = std::make_unique<watchdog>(socket_);
    undo.dismiss();
  }
  connection(const connection&) = delete;
  connection& operator=(const connection&) = delete;

  // Waits for the broker to answer the close request, since the answer shows that it has read everything sent
  // before.
  ~connection() {
    if (!spent_) {
      const duration patience = (std::min)(how_.timeout, duration(std::chrono::seconds(1)));
      within(time_limit(patience), [this] { return amqp_connection_close(state(), AMQP_REPLY_SUCCESS); });
    }
    watchdog_.reset();
    ::close(socket_);
  }

  [[nodiscard]] const settings& how() const noexcept { return how_; }
  [[nodiscard]] amqp_connection_state_t state() const noexcept { return state_.get(); }
  [[nodiscard]] int socket() const noexcept { return socket_; }
  [[nodiscard]] bool spent() const noexcept { return spent_; }
  [[nodiscard]] std::chrono::seconds heartbeat() const {
    return std::chrono::seconds(amqp_get_heartbeat(state()));
  }

  // Runs a rabbitmq-c call that may send, and returns its result. If `limit` is reached first, the watchdog
  // makes the call fail.
  template <std::invocable Call>
  std::invoke_result_t<Call> within(const time_limit& limit, Call call) {
    const auto watching = watchdog_->watch(limit);
    return call();
  }

  [[noreturn]] void give_up(const std::string& cause) {
    spent_ = true;
    fail<rabbitmq_error>(how_.about() + cause);
  }

  void check(int status, const std::string& task) {
    if (status != AMQP_STATUS_OK) give_up("cannot " + task + ": " + meaning_of(status));
  }

  void check(const amqp_rpc_reply_t& answer, const std::string& task) {
    if (answer.reply_type == AMQP_RESPONSE_NORMAL) return;
    const bool refused = answer.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION;
    give_up("cannot " + task + ": " + (refused ? reason_in(answer.reply) : meaning_of(answer.library_error)));
  }

  // Returns the next frame, or nothing if none arrives within the limit. The frame is valid until the next
  // call. This also sends any heartbeat that is due.
  std::optional<amqp_frame_t> receive(const time_limit& limit) {
    amqp_maybe_release_buffers(state());
    const timeval patience = to_timeval(limit.left());
    amqp_frame_t frame{};
    const int status = within(time_limit(limit.left() + how_.timeout),
                              [&] { return amqp_simple_wait_frame_noblock(state(), &frame, &patience); });
    if (status == AMQP_STATUS_TIMEOUT) return std::nullopt;
    if (status != AMQP_STATUS_OK) give_up(meaning_of(status));
    return frame;
  }

 private:
  // Without the two capabilities below, the broker does not tell us when it deletes our queue or stops
  // reading from the connection.
  void log_in(std::string_view name) {
    table capabilities;
    capabilities.flag("consumer_cancel_notify").flag("connection.blocked");
    table ours;
    const amqp_table_t properties =
        ours.text("connection_name", name).nest("capabilities", capabilities).get();
    check(amqp_login_with_properties(state(), how_.virtual_host.c_str(), 0, AMQP_DEFAULT_FRAME_SIZE,
                                     static_cast<int>(how_.heartbeat.count()), &properties,
                                     AMQP_SASL_METHOD_PLAIN, how_.user.c_str(), how_.password.c_str()),
          "log in");
  }

  const settings& how_;
  std::unique_ptr<amqp_connection_state_t_, int (*)(amqp_connection_state_t)> state_{amqp_new_connection(),
                                                                                     amqp_destroy_connection};
  int socket_ = -1;
  std::unique_ptr<watchdog> watchdog_;
  bool spent_ = false;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq
