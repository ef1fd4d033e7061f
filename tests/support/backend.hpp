// The store that a test program runs on. Each store's *_backend.cpp defines it.
#pragma once

#include <functional>
#include <memory>

#include <knell/store.hpp>

namespace support {

// Each call connects as one more instance would, to the same records.
using backend = std::function<std::shared_ptr<knell::store>()>;

// One with no records.
backend new_backend();

}  // namespace support
