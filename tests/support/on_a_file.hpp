// A site whose instances share an SQLite file that the test can also reach directly.
#pragma once

#include <filesystem>
#include <memory>

#include <knell/store/sqlite.hpp>

#include "support/scratch.hpp"
#include "support/site.hpp"

namespace support {

struct on_a_file : scratch, site {
  on_a_file() : site([this] { return std::make_shared<knell::sqlite_store>(file()); }) {}
};

}  // namespace support
