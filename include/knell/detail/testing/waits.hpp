// The two shapes of a timed wait in virtual time: for descriptors, which a sleep is with none, and on
// futexes.
//
// Each takes the real function as `call`. In a real_pause, or once virtual time has ended, it calls that with
// what is left of the wait.
//
// Threads: thread-safe.
#pragma once

#include <algorithm>
#include <cerrno>
#include <concepts>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <span>
#include <vector>

#include <poll.h>
#include <sys/eventfd.h>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/testing/kernel.hpp>
#include <knell/detail/testing/session.hpp>
#include <knell/detail/testing/timeline.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::simulated {

// Keeps a sleeper on the timeline while `block` runs, and keeps the errno of `block`.
inline void sleep_through(sleeper& one, const std::invocable auto& block) {
  if (!timeline::get().add(one)) return;
  const scope_exit leave([&] {
    const int error = errno;
    timeline::get().remove(one);
    errno = error;
  });
  block();
}

// `call` takes a span, and returns what poll() would. `files` are those that it waits for.
int wait_for_files(std::span<const pollfd> files, wait_end end, const sigset_t* mask,
                   const std::invocable<nanoseconds> auto& call) {
  const timeline& line = timeline::get();
  if (real_pause::current != nullptr) return call(line.left_until(end));
  int ready = 0;
  const auto is_ready = [&] { return !files.empty() && (ready = call(nanoseconds::zero())) != 0; };
  if (session::owned() != nullptr) {
    session::owned()->pass_time(end, is_ready);
    return ready;
  }
  while (!is_ready() && line.due(end) > line.now()) {
    const kernel::file event(::syscall(SYS_eventfd2, 0, EFD_CLOEXEC));
    if (event.get() < 0)
      give_up("knell: virtual time needs a descriptor for each timed wait, and none is left");
    std::vector<pollfd> all(files.begin(), files.end());
    all.push_back({event.get(), POLLIN, 0});
    sleeper one{end, event.get()};
    sleep_through(one, [&] { ready = ::ppoll(all.data(), all.size(), nullptr, mask); });
    if (ready < 0) return ready;
    if (one.left) return call(*one.left);
    ready = 0;
    if (one.woken_at) return call(nanoseconds::zero());
  }
  return ready;
}

// The owner's wait with no limit has one all the same if it waits for an alarm, as io_context::run() does.
inline bool awaits_alarm(std::span<const pollfd> files) {
  return session::owned() != nullptr && real_pause::current == nullptr &&
         std::ranges::any_of(files, [](const pollfd& each) { return timeline::get().has_alarm(each.fd); });
}

// Calling again could lose a condition variable's notification, so that wait ends as a spurious wake-up.
enum class if_cut_short { wait_again, wake };

// `call` takes a time on `clock`, waits on futexes within `object`, and returns 0 or an error's number.
template <class Object>
int wait_on(const Object* object, clockid_t clock, wait_end end, if_cut_short rule,
            const std::invocable<const timespec*> auto& call) {
  const auto wait_really = [&](nanoseconds span) {
    const timespec real_end = timespec_of(sum(kernel::read_clock(clock), span));
    return call(&real_end);
  };
  if (real_pause::current != nullptr) return wait_really(timeline::get().left_until(end));
  constexpr std::size_t words = sizeof(Object) / 4;  // a futex has 32 bits
  sleeper one{end, -1, {reinterpret_cast<const std::uint32_t*>(object), words}};
  int error = ETIMEDOUT;
  sleep_through(one, [&] {
    session* const own = timeline::get().due(end) > timeline::get().now() ? session::owned() : nullptr;
    if (own != nullptr) own->hand_over();
    const scope_exit take_back([own] {
      if (own != nullptr) own->hand_over();
    });
    error = call(&one.real_end);
  });
  if (error != ETIMEDOUT || !one.left) return error;
  return rule == if_cut_short::wake ? 0 : wait_really(*one.left);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::simulated
