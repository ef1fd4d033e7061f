// The knell tool as its users meet it, a process, on the chosen server or else on an SQLite file.
#pragma once

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>

#include <knell/store/sqlite.hpp>

#include "support/child.hpp"
#include "support/chosen_server.hpp"
#include "support/scratch.hpp"
#include "support/site.hpp"

namespace support {

struct on_the_command_line : scratch, site {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it
  chosen_server* const server = std::getenv("KNELL_SERVER") != nullptr ? &chosen_server::emptied() : nullptr;
  std::string where = server != nullptr ? server->url(server->port()) : file().string();

  // The tool reads the store's clock, so the manual one starts there.
  on_the_command_line()
      : site([this]() -> std::shared_ptr<knell::store> {
          return server != nullptr ? server->open(server->port(), {})
                                   : std::make_unique<knell::sqlite_store>(file());
        }) {
    clock.set(std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()));
  }

  // Its output is both streams, and then "exit" and the code.
  [[nodiscard]] std::string knell(const strings& arguments, const std::string& input = {}) const {
    strings words{"env",
                  "-C",
                  folder(),
                  "KNELL_STORE=" + where,
                  "sh",
                  "-c",
                  R"(input=$1; shift; printf %s "$input" | "$@")",
                  "sh",
                  input,
                  KNELL_TOOL};
    words.insert(words.end(), arguments.begin(), arguments.end());
    const finished ended = run_to_end(words);
    return ended.output + "exit " + std::to_string(ended.exit_code);
  }

  void write(const std::string& name, const std::string& text) const {
    std::ofstream(file(name), std::ios::binary) << text;
  }
};

inline auto exits(int code) { return mentions("exit " + std::to_string(code)); }

}  // namespace support
