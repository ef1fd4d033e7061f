// Child processes that write lines to one pipe.
#pragma once

#include <array>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace support {

class line_pipe {
 public:
  line_pipe() { REQUIRE(pipe2(ends_.data(), O_CLOEXEC) == 0); }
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
      if (poll(&ready, 1, static_cast<int>(std::chrono::milliseconds(patience).count())) != 1)
        FAIL("no child speaks");
      std::array<char, 4096> bytes{};
      const auto count = read(ends_[0], bytes.data(), bytes.size());
      if (count <= 0) return std::nullopt;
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

// Its destructor is `kill -9`.
class child {
 public:
  child(std::vector<std::string> command, std::string environment, const line_pipe& output) {
    std::vector<char*> arguments(command.size() + 1, nullptr);
    for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
    const std::array<char*, 2> variables{environment.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output.write_end(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output.write_end(), STDERR_FILENO);
    const int code = posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), variables.data());
    posix_spawn_file_actions_destroy(&actions);
    REQUIRE(code == 0);
  }
  child(const child&) = delete;
  child& operator=(const child&) = delete;

  ~child() {
    kill(id_, SIGKILL);
    int status = 0;
    waitpid(id_, &status, 0);
    const bool was_still_running = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    CHECK(was_still_running);
  }

 private:
  pid_t id_ = 0;
};

}  // namespace support
