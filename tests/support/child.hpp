// Child processes, and the pipe that they write lines to.
#pragma once

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/patience.hpp"

namespace support {

using strings = std::vector<std::string>;

class line_pipe {
 public:
  line_pipe() {
    if (pipe2(ends_.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  }
  line_pipe(const line_pipe&) = delete;
  line_pipe& operator=(const line_pipe&) = delete;
  ~line_pipe() {
    close(ends_[0]);
    close_for_writing();
  }

  [[nodiscard]] int write_end() const { return ends_[1]; }
  void close_for_writing() {
    if (ends_[1] >= 0) close(std::exchange(ends_[1], -1));
  }

  // Empty once every writer has gone.
  std::optional<std::string> next_line() {
    while (unread_.find('\n') == std::string::npos) {
      pollfd ready{ends_[0], POLLIN, 0};
      if (poll(&ready, 1, static_cast<int>(std::chrono::milliseconds(patience).count())) != 1) {
        throw std::runtime_error("no child speaks");
      }
      std::array<char, 4096> bytes{};
      const auto count = read(ends_[0], bytes.data(), bytes.size());
      if (count <= 0) return unread_.empty() ? std::nullopt : std::optional(std::exchange(unread_, {}));
      unread_.append(bytes.data(), static_cast<std::size_t>(count));
    }
    std::string line = unread_.substr(0, unread_.find('\n'));
    unread_.erase(0, line.size() + 1);
    return line;
  }

 private:
  std::array<int, 2> ends_{-1, -1};
  std::string unread_;
};

// It gets `last_signal`, SIGKILL or SIGQUIT, from its destructor, or when this process dies.
class child {
 public:
  // `output` is for both stdout and stderr. With a `user`, a root process runs it as that one.
  child(const strings& command, int output, int last_signal = SIGKILL, const std::string& user = {})
      : last_signal_(last_signal) {
    strings words{"setpriv", "--pdeathsig", last_signal == SIGQUIT ? "QUIT" : "KILL"};
    if (!user.empty() && geteuid() == 0)
      words.insert(words.end(), {"--reuid", user, "--regid", user, "--clear-groups"});
    words.insert(words.end(), command.begin(), command.end());
    std::vector<char*> arguments(words.size() + 1, nullptr);
    for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    const int code = posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0) throw std::system_error(code, std::generic_category(), words[0]);
  }
  child(const child&) = delete;
  child& operator=(const child&) = delete;

  ~child() {
    if (!running()) return;
    signal(last_signal_);
    waitpid(id_, nullptr, 0);
  }

  void signal(int number) const {
    if (!status_) kill(id_, number);
  }

  bool running() {
    int status = 0;
    if (!status_ && waitpid(id_, &status, WNOHANG) == id_) status_ = status;
    return !status_;
  }

  // As a shell gives it: 128 and the signal, for one that was killed.
  int exit_code() {
    wait_until("a child ends", [this] { return !running(); });
    const int status = status_.value_or(0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

 private:
  pid_t id_ = 0;
  int last_signal_;
  std::optional<int> status_;
};

struct finished {
  int exit_code;
  std::string output;
};

inline finished run_to_end(const strings& command, const std::string& user = {}) {
  line_pipe pipe;
  child running(command, pipe.write_end(), SIGKILL, user);
  pipe.close_for_writing();
  std::string output;
  while (const auto line = pipe.next_line()) output += *line + '\n';
  return {running.exit_code(), output};
}

// Throws unless it succeeds.
inline std::string output_of(const strings& command, const std::string& user = {}) {
  finished result = run_to_end(command, user);
  if (result.exit_code != 0) throw std::runtime_error(command.at(0) + " failed: " + result.output);
  return std::move(result.output);
}

}  // namespace support
