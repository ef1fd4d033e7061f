// A site whose instances share an SQLite file that the test can also reach directly.
#pragma once

#include <concepts>
#include <filesystem>
#include <memory>
#include <stdexcept>

#include <knell/store/sqlite.hpp>

#include "support/scratch.hpp"
#include "support/site.hpp"

namespace support {

struct on_a_file : scratch, site {
  on_a_file() {
    connect = [this] { return std::make_shared<knell::sqlite_store>(file()); };
  }
};

knell::store_error error_of(const std::invocable auto& call) {
  try {
    static_cast<void>(call());
  } catch (const knell::store_error& error) {
    return error;
  }
  throw std::logic_error("the test expected a store_error, and there was none");
}

}  // namespace support
