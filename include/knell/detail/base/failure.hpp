// The errors that go to on_error: how they are built, and how they get there. Each has a message that names
// the record, and the handler's own exception nested in it.
#pragma once

#include <cstdio>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <knell/detail/base/error_text.hpp>
#include <knell/detail/base/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// The result is valid UTF-8, and at most 4 KiB long.
inline std::string message_of([[maybe_unused]] const std::exception_ptr& error) {
#ifdef __cpp_exceptions
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    return clip(known.what(), 4096);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the message follows
  }
#endif
  return "an exception of a type not derived from std::exception";
}

// A copy of the exception, if it is an `Error`.
template <class Error>
std::optional<Error> caught([[maybe_unused]] const std::exception_ptr& error) noexcept {
#ifdef __cpp_exceptions
  try {
    std::rethrow_exception(error);
  } catch (const Error& known) {
    return known;
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is some other exception
  }
#endif
  return std::nullopt;
}

inline std::exception_ptr failure(const std::string& message,
                                  [[maybe_unused]] const std::exception_ptr& cause = nullptr) {
#ifdef __cpp_exceptions
  try {
    try {
      if (cause) std::rethrow_exception(cause);
    } catch (...) {
      std::throw_with_nested(std::runtime_error(message));
    }
  } catch (...) {
    return std::current_exception();
  }
#endif
  return std::make_exception_ptr(std::runtime_error(message));
}

// Receives the exceptions that have no caller to be thrown to.
//
// Threads: thread-safe. The user's function is called and destroyed outside the lock, so it may call back in.
class error_sink {
 public:
  using reporter = std::function<void(std::exception_ptr)>;

  // An empty function restores the default, which prints one line on stderr.
  void set(reporter report) {
    auto replacement = report ? std::make_shared<const reporter>(std::move(report)) : nullptr;
    const std::scoped_lock lock(mutex_);
    report_.swap(replacement);
  }

  [[nodiscard]] bool is_set() const noexcept { return current() != nullptr; }

  // Does nothing with a null error.
  void report(const std::exception_ptr& error) const noexcept {
    if (error) pass_on(error);
  }

 private:
  KNELL_DETAIL_NEVER_INLINE void pass_on(const std::exception_ptr& error) const noexcept {
    const auto report = current();
    if (!report) {
      print(error);
    } else if (const auto second = attempt([&] { (*report)(error); })) {
      print(error);
      print(second);
    }
  }

  std::shared_ptr<const reporter> current() const noexcept {
    const std::scoped_lock lock(mutex_);
    return report_;
  }

  static void print([[maybe_unused]] const std::exception_ptr& error) noexcept {
#ifdef __cpp_exceptions
    try {
      std::rethrow_exception(error);
    } catch (const std::exception& known) {
      const bool ours = std::string_view(known.what()).starts_with("knell: ");
      attempt([&] {
        const std::string line = without_controls(clip(known.what(), 8192));
        std::fprintf(stderr, "%s%s\n", ours ? "" : "knell: uncaught exception: ", line.c_str());
      });
    } catch (...) {
      std::fputs("knell: uncaught exception of a type not derived from std::exception\n", stderr);
    }
#endif
  }

  mutable std::mutex mutex_;
  std::shared_ptr<const reporter> report_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
