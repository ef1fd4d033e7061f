// Whether the tests of borrowed connections go through a sql_store, as KNELL_LEND=sql asks.
#pragma once

#include <cstdlib>

namespace support {

inline bool lends_as_sql() {
  return std::getenv("KNELL_LEND") != nullptr;  // NOLINT(concurrency-mt-unsafe): nothing sets it
}

}  // namespace support
