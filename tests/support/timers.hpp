// Three kinds of timer behind one interface, so that a test can show that knell's does what Asio's does.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <knell/asio.hpp>

#include "support/asio.hpp"
#include "support/fixtures.hpp"

namespace support {

struct asio_timers {
  using timer = asio::steady_timer;
  template <class Executor>
  using basic_timer = timer::rebind_executor<Executor>::other;

  template <class Timer = timer>
  static Timer make(auto&& where, auto... expiry) {
    return Timer(where, expiry...);
  }
  static auto now() { return std::chrono::steady_clock::now(); }

#if KNELL_ASIO_VERSION >= 103100
  static auto cancel_after(knell::duration span, auto token) {
    return asio::cancel_after(span, std::move(token));
  }
#endif

  std::unique_ptr<asio::io_context> io = std::make_unique<asio::io_context>();
};

struct knell_timers {
  using timer = knell::timer;
  template <class Executor>
  using basic_timer = timer::rebind_executor<Executor>::other;

  template <class Timer = timer>
  static Timer make(auto&& where, auto... expiry) {
    return Timer(where, expiry...);
  }
  static auto now() { return std::chrono::steady_clock::now(); }

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
  static auto cancel_after(knell::duration span, auto token) {
    return knell::cancel_after(span, std::move(token));
  }
#endif

  std::unique_ptr<asio::io_context> io = std::make_unique<asio::io_context>();
};

struct timers_on_a_scheduler {
  using timer = knell::timer;
  template <class Executor>
  using basic_timer = timer::rebind_executor<Executor>::other;

  template <class Timer = timer>
  Timer make(auto&& where, auto... expiry) {
    return Timer(where, scheduler, expiry...);
  }
  static auto now() { return std::chrono::steady_clock::now(); }

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
  auto cancel_after(knell::duration span, auto token) {
    return knell::cancel_after(scheduler, span, std::move(token));
  }
#endif

  knell::scheduler scheduler;
  std::unique_ptr<asio::io_context> io = std::make_unique<asio::io_context>();
};

// Notes how each wait ends.
struct wait_log {
  using lines = std::vector<std::string>;

  auto note(std::string name) {
    return [this, label = std::move(name), move_only = std::unique_ptr<int>()](asio::error_code error,
                                                                               auto... /*rest*/) {
      const char* const how = error == asio::error::operation_aborted ? " aborted" : " failed";
      ended.push_back(error ? label + how : label);
    };
  }

  // The context must run out of work.
  lines run(asio::io_context& io) {
    io.restart();
    io.run_for(patience);
    REQUIRE(io.stopped());
    return std::exchange(ended, {});
  }

  lines ended;
};

}  // namespace support
