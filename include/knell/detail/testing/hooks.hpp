// Takes the place of the C library's clocks and timed waits, for the whole process.
//
// Invariant: with no virtual time, or with arguments that are not valid, a hook only calls the original.
// Threads: thread-safe. A hook may run before main(), so it uses nothing that is initialised at run time.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <dlfcn.h>
#include <linux/futex.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/testing/session.hpp>
#include <knell/detail/testing/timeline.hpp>
#include <knell/detail/testing/waits.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::simulated {

// The function that a hook hides: a sanitizer's if it has one, and otherwise the C library's.
template <class Function>
struct original {
  const char* name;
  Function* intercepted;
  std::atomic<Function*> found{nullptr};

  auto operator()(auto... arguments) {
    Function* next = intercepted != nullptr ? intercepted : found.load(std::memory_order_relaxed);
    if (next == nullptr) {
      // Some platforms keep an older pthread_cond_timedwait, which dlsym() may prefer.
      const bool has_older = std::string_view(name) == "pthread_cond_timedwait";
      void* const versioned = has_older ? dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2") : nullptr;
      next = reinterpret_cast<Function*>(versioned != nullptr ? versioned : dlsym(RTLD_NEXT, name));
      if (next == nullptr)
        give_up("knell: virtual_time.hpp needs a program that links the C library dynamically");
      found.store(next, std::memory_order_relaxed);
    }
    return next(arguments...);
  }
};

// Begins the hook for `name`, and declares the original as real_`name`.
//
// A hook is inline, so that several files may include this header. But an inline function is a weak symbol,
// which loses to that of a sanitizer. So `name` is a strong alias, which the linker discards along with each
// spare copy of the function.
#define KNELL_DETAIL_HOOK(result, name, parameters)                                                \
  extern "C" [[gnu::weak]] result knell_intercepted_##name parameters asm("__interceptor_" #name); \
  inline constinit original<result parameters> real_##name{#name, knell_intercepted_##name};       \
  asm(".globl " #name "\n.type " #name ", %function\n.set " #name ", knell_hook_" #name);          \
  extern "C" [[gnu::used]] inline result knell_hook_##name parameters

// Clocks.

KNELL_DETAIL_HOOK(int, clock_gettime, (clockid_t clock, timespec* time)) {
  if (!is_on() || !is_simulated(clock)) return real_clock_gettime(clock, time);
  *time = timespec_of(timeline::get().read(clock));
  return 0;
}

KNELL_DETAIL_HOOK(int, gettimeofday, (timeval * time, void* zone)) {
  const int status = real_gettimeofday(time, zone);
  if (!is_on() || time == nullptr) return status;
  const timespec now = timespec_of(timeline::get().read(CLOCK_REALTIME));
  *time = {now.tv_sec, now.tv_nsec / 1000};
  return status;
}

KNELL_DETAIL_HOOK(std::time_t, time, (std::time_t* copy)) {
  if (!is_on()) return real_time(copy);
  const std::time_t now = timespec_of(timeline::get().read(CLOCK_REALTIME)).tv_sec;
  if (copy != nullptr) *copy = now;
  return now;
}

KNELL_DETAIL_HOOK(int, timespec_get, (timespec * time, int base)) {
  if (!is_on() || base != TIME_UTC) return real_timespec_get(time, base);
  *time = timespec_of(timeline::get().read(CLOCK_REALTIME));
  return base;
}

// Alarms.

KNELL_DETAIL_HOOK(int, timerfd_create, (clockid_t clock, int flags)) {
  const int file = real_timerfd_create(clock, flags);
  if (is_on() && file >= 0) timeline::get().add_alarm(file);
  return file;
}

KNELL_DETAIL_HOOK(int, timerfd_settime,
                  (int file, int flags, const itimerspec* setting, itimerspec* before)) {
  std::optional<itimerspec> was;
  if (is_on() && setting != nullptr && is_valid(&setting->it_value) && is_valid(&setting->it_interval))
    was = timeline::get().set_alarm(file, flags, setting, session::owned() != nullptr);
  if (!was) return real_timerfd_settime(file, flags, setting, before);
  if (before != nullptr) *before = *was;
  return 0;
}

KNELL_DETAIL_HOOK(int, timerfd_gettime, (int file, itimerspec* setting)) {
  const int status = real_timerfd_gettime(file, setting);
  if (is_on() && status == 0)
    *setting = timeline::get().set_alarm(file, 0, nullptr, false).value_or(*setting);
  return status;
}

// Waits for descriptors. A wait with a limit of zero is the same in either time.

inline std::optional<wait_end> end_of(std::span<const pollfd> files, const timespec* limit) {
  if (limit == nullptr) return awaits_alarm(files) ? std::optional(wait_end()) : std::nullopt;
  if (!is_valid(limit) || span_of(*limit) == nanoseconds::zero()) return std::nullopt;
  return timeline::get().after(span_of(*limit));
}

inline std::optional<wait_end> end_of(std::span<const pollfd> files, int milliseconds) {
  const timespec limit = timespec_of(std::chrono::milliseconds(milliseconds));
  return end_of(files, milliseconds < 0 ? nullptr : &limit);
}

inline int milliseconds_of(nanoseconds span) noexcept {
  return static_cast<int>(
      (std::min)(saturating_ceil<std::chrono::milliseconds>(span).count(), long{INT_MAX}));
}

KNELL_DETAIL_HOOK(int, ppoll, (pollfd * files, nfds_t count, const timespec* limit, const sigset_t* mask)) {
  const std::optional<wait_end> end = is_on() ? end_of({files, count}, limit) : std::nullopt;
  if (!end) return real_ppoll(files, count, limit, mask);
  return wait_for_files({files, count}, *end, mask, [&](nanoseconds span) {
    const timespec rest = timespec_of(span);
    return real_ppoll(files, count, &rest, mask);
  });
}

KNELL_DETAIL_HOOK(int, poll, (pollfd * files, nfds_t count, int limit)) {
  const std::optional<wait_end> end = is_on() ? end_of({files, count}, limit) : std::nullopt;
  if (!end) return real_poll(files, count, limit);
  return wait_for_files({files, count}, *end, nullptr,
                        [&](nanoseconds span) { return real_poll(files, count, milliseconds_of(span)); });
}

// A program that was built with _FORTIFY_SOURCE calls these two.
KNELL_DETAIL_HOOK(int, __poll_chk, (pollfd * files, nfds_t count, int limit, std::size_t size)) {
  if (!is_on() || size / sizeof(pollfd) < count) return real___poll_chk(files, count, limit, size);
  return knell_hook_poll(files, count, limit);
}

KNELL_DETAIL_HOOK(int, __ppoll_chk,
                  (pollfd * files, nfds_t count, const timespec* limit, const sigset_t* mask,
                   std::size_t size)) {
  if (!is_on() || size / sizeof(pollfd) < count) return real___ppoll_chk(files, count, limit, mask, size);
  return knell_hook_ppoll(files, count, limit, mask);
}

inline int wait_for_set(int set, const auto limit, const sigset_t* mask, const std::invocable<int> auto& call,
                        const std::invocable auto& unchanged) {
  const pollfd only{set, POLLIN, 0};
  const std::optional<wait_end> end = is_on() ? end_of({&only, 1}, limit) : std::nullopt;
  if (!end) return unchanged();
  return wait_for_files({&only, 1}, *end, mask,
                        [&](nanoseconds span) { return call(milliseconds_of(span)); });
}

KNELL_DETAIL_HOOK(int, epoll_wait, (int set, epoll_event* events, int most, int limit)) {
  const auto call = [&](int span) { return real_epoll_wait(set, events, most, span); };
  return wait_for_set(set, limit, nullptr, call, [&] { return call(limit); });
}

KNELL_DETAIL_HOOK(int, epoll_pwait,
                  (int set, epoll_event* events, int most, int limit, const sigset_t* mask)) {
  const auto call = [&](int span) { return real_epoll_pwait(set, events, most, span, mask); };
  return wait_for_set(set, limit, mask, call, [&] { return call(limit); });
}

#if __GLIBC_PREREQ(2, 35)
KNELL_DETAIL_HOOK(int, epoll_pwait2,
                  (int set, epoll_event* events, int most, const timespec* limit, const sigset_t* mask)) {
  const auto call = [&](int span) { return real_epoll_pwait(set, events, most, span, mask); };
  return wait_for_set(set, limit, mask, call,
                      [&] { return real_epoll_pwait2(set, events, most, limit, mask); });
}
#endif

KNELL_DETAIL_HOOK(int, pselect,
                  (int count, fd_set* in, fd_set* out, fd_set* odd, const timespec* limit,
                   const sigset_t* mask)) {
  if (!is_on() || count > FD_SETSIZE) return real_pselect(count, in, out, odd, limit, mask);
  const std::array<std::pair<fd_set*, short>, 3> sets{{{in, POLLIN}, {out, POLLOUT}, {odd, POLLPRI}}};
  std::vector<pollfd> files;
  for (const auto& [set, events] : sets) {
    for (int file = 0; set != nullptr && file < count; ++file) {
      if (FD_ISSET(file, set)) files.push_back({file, events, 0});
    }
  }
  const std::optional<wait_end> end = end_of(files, limit);
  if (!end) return real_pselect(count, in, out, odd, limit, mask);
  return wait_for_files(files, *end, mask, [&](nanoseconds span) {
    // The previous call has emptied the sets.
    for (const pollfd& each : files)
      FD_SET(each.fd, std::ranges::find(sets, each.events, &std::pair<fd_set*, short>::second)->first);
    const timespec rest = timespec_of(span);
    return real_pselect(count, in, out, odd, &rest, mask);
  });
}

KNELL_DETAIL_HOOK(int, select, (int count, fd_set* in, fd_set* out, fd_set* odd, timeval* limit)) {
  if (!is_on() || (limit != nullptr && (limit->tv_sec < 0 || limit->tv_usec < 0)))
    return real_select(count, in, out, odd, limit);
  if (limit == nullptr) return knell_hook_pselect(count, in, out, odd, nullptr, nullptr);
  const nanoseconds span = sum(span_of({limit->tv_sec, 0}),
                               saturating_ceil<nanoseconds>(std::chrono::microseconds(limit->tv_usec)));
  const wait_end end = timeline::get().after(span);
  timespec rest = timespec_of(span);
  const int ready = knell_hook_pselect(count, in, out, odd, &rest, nullptr);
  rest = ready == 0 ? timespec() : timespec_of(timeline::get().left_until(end));
  *limit = {rest.tv_sec, rest.tv_nsec / 1000};
  return ready;
}

// Sleeps.

// Returns 0, or -1 if a signal came first.
inline int sleep_until(wait_end end, timespec* left) {
  if (timeline::get().left_until(end) == nanoseconds::zero()) return 0;
  const int status = wait_for_files({}, end, nullptr, [](nanoseconds span) {
    const timespec rest = timespec_of(span);
    return real_ppoll(nullptr, nfds_t{0}, &rest, nullptr);
  });
  if (status != 0 && left != nullptr) *left = timespec_of(timeline::get().left_until(end));
  return status;
}

KNELL_DETAIL_HOOK(int, nanosleep, (const timespec* span, timespec* left)) {
  if (!is_on() || !is_valid(span)) return real_nanosleep(span, left);
  return sleep_until(timeline::get().after(span_of(*span)), left);
}

KNELL_DETAIL_HOOK(int, clock_nanosleep, (clockid_t clock, int flags, const timespec* time, timespec* left)) {
  if (!is_on() || !is_simulated(clock) || !is_valid(time))
    return real_clock_nanosleep(clock, flags, time, left);
  const int status = (flags & TIMER_ABSTIME) != 0 ? sleep_until(timeline::get().at(clock, *time), nullptr)
                                                  : knell_hook_nanosleep(time, left);
  return status == 0 ? 0 : EINTR;
}

KNELL_DETAIL_HOOK(int, usleep, (useconds_t span)) {
  if (!is_on()) return real_usleep(span);
  return sleep_until(timeline::get().after(std::chrono::microseconds(span)), nullptr);
}

KNELL_DETAIL_HOOK(unsigned, sleep, (unsigned span)) {
  if (!is_on()) return real_sleep(span);
  timespec left{};
  sleep_until(timeline::get().after(std::chrono::seconds(span)), &left);
  return static_cast<unsigned>(left.tv_sec);
}

// Waits on futexes.

template <class Object>
int wait_until(const Object* object, clockid_t clock, const timespec* time,
               const std::invocable<const timespec*> auto& call) {
  if (!is_on() || !is_valid(time) || (clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC)) return call(time);
  const auto rule = std::same_as<Object, pthread_cond_t> ? if_cut_short::wake : if_cut_short::wait_again;
  return wait_on(object, clock, timeline::get().at(clock, *time), rule, call);
}

KNELL_DETAIL_HOOK(int, pthread_cond_timedwait,
                  (pthread_cond_t * changed, pthread_mutex_t* mutex, const timespec* time)) {
  // No function tells a condition variable's clock. The C library keeps it in this bit.
  const bool is_steady = is_on() && (__atomic_load_n(&changed->__data.__wrefs, __ATOMIC_RELAXED) & 2U) != 0;
  return wait_until(changed, is_steady ? CLOCK_MONOTONIC : CLOCK_REALTIME, time,
                    [&](const timespec* end) { return real_pthread_cond_timedwait(changed, mutex, end); });
}

KNELL_DETAIL_HOOK(int, pthread_cond_clockwait,
                  (pthread_cond_t * changed, pthread_mutex_t* mutex, clockid_t clock, const timespec* time)) {
  return wait_until(changed, clock, time, [&](const timespec* end) {
    return real_pthread_cond_clockwait(changed, mutex, clock, end);
  });
}

#define KNELL_DETAIL_HOOK_LOCK(type, timed, clocked)                                                        \
  KNELL_DETAIL_HOOK(int, timed, (std::add_pointer_t<type> lock, const timespec* time)) {                    \
    return wait_until(lock, CLOCK_REALTIME, time,                                                           \
                      [&](const timespec* end) { return real_##timed(lock, end); });                        \
  }                                                                                                         \
  KNELL_DETAIL_HOOK(int, clocked, (std::add_pointer_t<type> lock, clockid_t clock, const timespec* time)) { \
    return wait_until(lock, clock, time,                                                                    \
                      [&](const timespec* end) { return real_##clocked(lock, clock, end); });               \
  }

KNELL_DETAIL_HOOK_LOCK(pthread_mutex_t, pthread_mutex_timedlock, pthread_mutex_clocklock)
KNELL_DETAIL_HOOK_LOCK(pthread_rwlock_t, pthread_rwlock_timedrdlock, pthread_rwlock_clockrdlock)
KNELL_DETAIL_HOOK_LOCK(pthread_rwlock_t, pthread_rwlock_timedwrlock, pthread_rwlock_clockwrlock)

// These turn a status with errno into an error's number, and back.
inline int error_in(long status) noexcept { return status < 0 ? errno : 0; }

inline int status_of(int error) noexcept {
  if (error != 0) errno = error;
  return error == 0 ? 0 : -1;
}

KNELL_DETAIL_HOOK(int, sem_timedwait, (sem_t * count, const timespec* time)) {
  return status_of(wait_until(count, CLOCK_REALTIME, time,
                              [&](const timespec* end) { return error_in(real_sem_timedwait(count, end)); }));
}

KNELL_DETAIL_HOOK(int, sem_clockwait, (sem_t * count, clockid_t clock, const timespec* time)) {
  return status_of(wait_until(count, clock, time, [&](const timespec* end) {
    return error_in(real_sem_clockwait(count, clock, end));
  }));
}

// libstdc++'s futures and semaphores wait through this. The original is variadic, and on the platforms that
// this header allows, takes its arguments where this one does. They are named for a futex.
KNELL_DETAIL_HOOK(long, syscall,
                  (long number, std::uint32_t* word, long operation, long value, const timespec* time,
                   long other, long bits)) {
  const int command = static_cast<int>(operation) & FUTEX_CMD_MASK;
  const bool is_wait = number == SYS_futex && (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET);
  if (!is_wait || !is_on() || !is_valid(time))
    return real_syscall(number, word, operation, value, time, other, bits);
  const clockid_t clock = (operation & FUTEX_CLOCK_REALTIME) != 0 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
  const bool is_relative = command == FUTEX_WAIT;
  const wait_end end = is_relative ? timeline::get().after(span_of(*time)) : timeline::get().at(clock, *time);
  const int error = wait_on(word, clock, end, if_cut_short::wait_again, [&](const timespec* real_end) {
    return error_in(real_syscall(number, word, operation | FUTEX_WAIT_BITSET, value, real_end, other,
                                 is_relative ? long{FUTEX_BITSET_MATCH_ANY} : bits));
  });
  // The wake-up that ends the wait cannot be told from the program's own.
  return status_of(error == 0 && timeline::get().left_until(end) == nanoseconds::zero() ? ETIMEDOUT : error);
}

// Name lookups. A thread that waits for a name server looks asleep. These also hold a manual_clock, and a
// virtual_time that is made while they are in flight.

KNELL_DETAIL_HOOK(int, getaddrinfo,
                  (const char* host, const char* service, const addrinfo* hints, addrinfo** found)) {
  const time_hold hold(time_hold::kind::lookup);
  const real_pause pause(time_hold::kind::lookup);
  return real_getaddrinfo(host, service, hints, found);
}

KNELL_DETAIL_HOOK(int, getnameinfo,
                  (const sockaddr* address, socklen_t size, char* host, socklen_t host_size, char* service,
                   socklen_t service_size, int flags)) {
  const time_hold hold(time_hold::kind::lookup);
  const real_pause pause(time_hold::kind::lookup);
  return real_getnameinfo(address, size, host, host_size, service, service_size, flags);
}

#undef KNELL_DETAIL_HOOK_LOCK
#undef KNELL_DETAIL_HOOK

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::simulated
