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

#ifdef _WIN32  // which has no aligned_alloc
void* take(std::size_t alignment, std::size_t size) noexcept { return _aligned_malloc(size, alignment); }
void give_back(void* block) noexcept { _aligned_free(block); }
#else
void* take(std::size_t alignment, std::size_t size) noexcept { return std::aligned_alloc(alignment, size); }
void give_back(void* block) noexcept { std::free(block); }
#endif

void* allocate(std::size_t size, std::size_t alignment) noexcept {
  support::heap_state& state = support::heap();
  if (state.rationed) {
    if (state.ration == 0) return nullptr;
    --state.ration;
  }
  ++state.allocations;
  alignment = std::max(alignment, alignof(std::max_align_t));
  return take(alignment, (std::max<std::size_t>(size, 1) + alignment - 1) / alignment * alignment);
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
void operator delete(void* block) noexcept { give_back(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { give_back(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { give_back(block); }
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  give_back(block);
}
