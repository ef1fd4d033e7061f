// A throwaway server's process, with a folder and a loopback port of its own.
#pragma once

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include "support/child.hpp"
#include "support/loopback.hpp"
#include "support/patience.hpp"
#include "support/scratch.hpp"

namespace support {

inline std::string text_of(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

class server_process : public scratch {
 public:
  [[nodiscard]] std::uint16_t port() const { return port_.number; }

  // Returns once its log says that it is ready.
  void start() {
    const std::filesystem::path log = file("log");
    const int output = ::open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    child& started = process_.emplace(command_, output, crash_signal_, user_);
    close(output);
    wait_until(
        command_.at(0) + " is ready",
        [&] {
          if (!started.running())
            throw std::runtime_error(command_.at(0) + " did not start: " + text_of(log));
          return text_of(log).find(ready_words_) != std::string::npos;
        },
        4 * patience);  // RabbitMQ reads a thousand files, which takes that long from a cold disk
  }

  // With no chance to save anything.
  void crash() { process_.reset(); }

  void shut_down() {
    if (!process_) return;
    process_->signal(SIGTERM);
    process_->exit_code();
  }

 protected:
  // PostgreSQL and PgBouncer will not run as root, so they get a `user`.
  server_process(std::string ready_words, int crash_signal, std::string user = {})
      : ready_words_(std::move(ready_words)), crash_signal_(crash_signal), user_(std::move(user)) {
    if (!user_.empty() && geteuid() == 0) output_of({"chown", user_, folder()});
  }

  void launch(strings command) {
    command_ = std::move(command);
    start();
  }

 private:
  std::string ready_words_;
  int crash_signal_;
  std::string user_;
  strings command_;
  private_port port_;
  std::optional<child> process_;
};

}  // namespace support
