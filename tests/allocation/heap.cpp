#include "allocation/heap.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

support::heap_state& support::heap() {
  static heap_state state;
  return state;
}

namespace {

void* allocate(std::size_t size, std::size_t alignment) noexcept {
  support::heap_state& state = support::heap();
  if (state.rationed) {
    if (state.ration == 0) return nullptr;
    --state.ration;
  }
  ++state.allocations;
  alignment = std::max(alignment, alignof(std::max_align_t));
  return std::aligned_alloc(alignment,
                            (std::max<std::size_t>(size, 1) + alignment - 1) / alignment * alignment);
}

void* or_throw(void* block) {
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

}  // namespace

void* operator new(std::size_t size) { return or_throw(allocate(size, 1)); }
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return allocate(size, 1); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return or_throw(allocate(size, static_cast<std::size_t>(alignment)));
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  std::free(block);
}
