// What holds for an io_context on either kind of clock.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <string>
#include <thread>

#include <knell/asio.hpp>
#include <knell/testing.hpp>

#include "support/asio.hpp"
#include "support/catch.hpp"

namespace asio_cases {

using namespace std::chrono_literals;
using asio::ip::tcp;

template <class Clock>
struct context {
  Clock clock;
  knell::time_point start = clock.now();
  knell::scheduler scheduler{reader{&clock}};
  asio::io_context io;

  struct reader {
    const Clock* clock;
    [[nodiscard]] knell::time_point now() const { return clock->now(); }
  };

  void waits_for_a_lookup() {
    tcp::resolver resolver(io);
    for (int round = 0; round < 20; ++round) {
      knell::time_point answered;
      resolver.async_resolve("localhost", "80",
                             [&](auto /*error*/, const auto& /*found*/) { answered = clock.now(); });
      run_for(clock, 1h, io);
      CHECK(answered == start + (round * 1h));
    }
  }

  // Once the peer delays its acknowledgements, Nagle's algorithm holds the second write.
  void waits_for_unsent_bytes() {
    tcp::acceptor door(io, {asio::ip::address_v4::loopback(), 0});
    tcp::socket client(io);
    client.connect(door.local_endpoint());
    tcp::socket server = door.accept();
    std::array<char, 2> request{};
    for (int round = 0; round < 4; ++round) {
      knell::time_point heard;
      asio::async_read(server, asio::buffer(request),
                       [&](auto /*error*/, auto /*size*/) { heard = clock.now(); });
      for (const char* const half : {"a", "b"}) client.send(asio::buffer(half, 1));
      run_for(clock, 1h, io);
      REQUIRE(heard == start + (round * 1h));
      server.send(asio::buffer("c", 1));
    }
    const std::string flood(std::size_t{32} << 20, 'x');
    asio::async_write(client, asio::buffer(flood), [](auto /*error*/, auto /*size*/) {});
    CHECK_NOTHROW(run_for(clock, 1h, io));  // although the peer never reads
  }

  void returns_at_stop() {
    int ticks = 0;
    std::function<void()> tick = [&] {
      if (++ticks == 3) io.stop();
      scheduler.after(1min, [&] { asio::post(io, tick); });
    };
    scheduler.after(1min, [&] { asio::post(io, tick); });
    run_for(clock, 1h, scheduler, io);
    CHECK(ticks == 3);
    CHECK(clock.now() == start + 3min);
    CHECK(io.stopped());
    run_for(clock, 2min, scheduler, io);
    CHECK(ticks == 5);
  }

  void ends_with_its_span(const std::function<void(knell::duration)>& spend) {
    const bool is_posted = GENERATE(false, true);
    int ticks = 0;
    std::function<void()> tick = [&] {
      ++ticks;
      scheduler.after(1min, [&] { is_posted ? asio::post(io, tick) : tick(); });
      spend(1min);
    };
    scheduler.after(1min, [&] { tick(); });
    run_for(clock, 1h, scheduler, io);
    CHECK(ticks == 60);
  }

  void runs_to_the_next() {
    int ran = 0;
    asio::post(io, [&] { scheduler.after(7h, [&] { ++ran; }); });
    CHECK(run_next(clock, scheduler, io));
    CHECK(ran == 1);
    CHECK(clock.now() == start + 7h);
    CHECK_FALSE(run_next(clock, scheduler, io));
    CHECK(clock.now() == start + 7h);
  }
};

}  // namespace asio_cases
