#include <memory>

#include <knell/store/sqlite.hpp>

#include "support/backend.hpp"
#include "support/scratch.hpp"

// No test cuts the power, so none needs to wait for the disk.
support::backend support::new_backend() {
  return [place = std::make_shared<scratch>()] {
    return std::make_shared<knell::sqlite_store>(
        place->file(), knell::sqlite_options{.synchronous = knell::sqlite_sync::normal});
  };
}
