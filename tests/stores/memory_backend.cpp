#include <memory>

#include <knell/store/memory.hpp>

#include "support/backend.hpp"

support::backend support::new_backend() {
  return [only = std::make_shared<knell::memory_store>()] { return only; };
}
