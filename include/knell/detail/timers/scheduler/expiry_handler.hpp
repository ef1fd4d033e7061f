// A type-erased expiry handler. It is constructed in place and never moved, so that no user code runs under a
// lock. A handler of up to 16 bytes needs no allocation.
//
// Threads: one owner at a time.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include <knell/detail/base/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

template <class F>
concept expiry_handler = std::constructible_from<std::decay_t<F>, F> && std::invocable<std::decay_t<F>&>;

template <class F>
constexpr bool is_empty_handler([[maybe_unused]] const F& candidate) noexcept {
  if constexpr (std::is_pointer_v<F>) return candidate == nullptr;
  return false;
}

template <class Signature>
bool is_empty_handler(const std::function<Signature>& candidate) noexcept {
  return !candidate;
}

struct no_handler {
  void operator()() const noexcept {}
};

// The owner must call reset(), because this class has no destructor that would destroy the function.
class handler {
  static constexpr std::size_t inline_bytes = 16;

  template <class F>
  static constexpr bool fits = sizeof(F) <= inline_bytes && alignof(F) <= alignof(void*);

 public:
  // True if emplace() only copies bytes for this type and reset() does nothing, so that they run no user
  // code.
  template <class F>
  static constexpr bool is_plain =
      fits<std::decay_t<F>> && std::is_trivially_constructible_v<std::decay_t<F>, F> &&
      std::is_trivially_destructible_v<std::decay_t<F>>;

  template <expiry_handler F>
  void emplace(F&& function) {
    using plain = std::decay_t<F>;
    if constexpr (fits<plain>) {
      ::new (storage_.data()) plain(std::forward<F>(function));
      operations_ = &operations_of<plain>;
    } else {
      emplace(
          [boxed = std::make_unique<plain>(std::forward<F>(function))] { static_cast<void>((*boxed)()); });
    }
  }

  void run() { operations_->run(storage_.data()); }

  void reset() noexcept {
    if (needs_reset()) std::exchange(operations_, &none)->destroy(storage_.data());
  }
  [[nodiscard]] bool needs_reset() const noexcept { return operations_->destroy != nullptr; }

 private:
  struct operations {
    void (*run)(void*);
    void (*destroy)(void*) noexcept;  // null if that would do nothing
  };

  static constexpr operations none{nullptr, nullptr};

  template <class F>
  static void destroy(void* held) noexcept {
    std::destroy_at(std::launder(static_cast<F*>(held)));
  }

  template <class F>
  static constexpr operations operations_of{
      [](void* held) { static_cast<void>((*std::launder(static_cast<F*>(held)))()); },
      std::is_trivially_destructible_v<F> ? nullptr : &destroy<F>};

  const operations* operations_ = &none;
  alignas(void*) std::array<std::byte, inline_bytes> storage_{};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
