// knell::cancel_after. Where Asio has its own, the first tests run on that too, and so in real time.
#include <array>
#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include <knell/asio.hpp>

#include "support/timers.hpp"

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS

using namespace std::chrono_literals;

namespace {

using endings = support::wait_log::lines;

struct socket_pair {
  explicit socket_pair(asio::io_context& io) : near(io), far(io) { asio::local::connect_pair(near, far); }

  asio::local::stream_protocol::socket near;
  asio::local::stream_protocol::socket far;
  std::array<char, 4> bytes{};
};

// An operation that completes when it is cancelled, with whether that happened on its strand.
struct awaits_cancellation {
  using executor_type = asio::strand<asio::io_context::executor_type>;

  executor_type strand;

  [[nodiscard]] executor_type get_executor() const { return strand; }

  template <class Handler>
  void operator()(Handler handler) const {
    auto slot = asio::get_associated_cancellation_slot(handler);
    slot.assign([on = strand, kept = std::move(handler)](asio::cancellation_type /*type*/) mutable {
      asio::post(
          on, [done = std::move(kept), is_home = on.running_in_this_thread()]() mutable { done(is_home); });
    });
  }
};

struct limiting : support::shop, support::wait_log {
  asio::io_context io;
  socket_pair pipe{io};

  asio::awaitable<void> read_until_idle() {
    for (;;) {
      co_await pipe.near.async_read_some(asio::buffer(pipe.bytes),
                                         knell::cancel_after(scheduler, 5s, asio::use_awaitable));
    }
  }
};

}  // namespace

#if KNELL_ASIO_VERSION >= 103100
#define KNELL_EACH_LIMIT(name)                                                               \
  TEMPLATE_TEST_CASE("cancel_after: " name, "", support::asio_timers, support::knell_timers, \
                     support::timers_on_a_scheduler)
#else
#define KNELL_EACH_LIMIT(name) \
  TEMPLATE_TEST_CASE("cancel_after: " name, "", support::knell_timers, support::timers_on_a_scheduler)
#endif

KNELL_EACH_LIMIT("it aborts a slow operation and leaves no timer behind a quick one") {
  TestType test;
  support::wait_log log;
  socket_pair pipe(*test.io);
  pipe.far.send(asio::buffer("ab", 2));
  asio::async_read(pipe.near, asio::buffer(pipe.bytes), test.cancel_after(1ms, log.note("half")));
  CHECK(log.run(*test.io) == endings{"half aborted"});
  pipe.far.send(asio::buffer("abcd", 4));
  asio::async_read(pipe.near, asio::buffer(pipe.bytes), test.cancel_after(24h, log.note("whole")));
  CHECK(log.run(*test.io) == endings{"whole"});
}

KNELL_EACH_LIMIT("the token keeps its executor and its cancellation slot") {
  TestType test;
  support::wait_log log;
  socket_pair pipe(*test.io);
  const auto strand = asio::make_strand(*test.io);
  asio::cancellation_signal signal;
  const auto handler = [&](asio::error_code error, std::size_t /*size*/) {
    log.note(strand.running_in_this_thread() ? "strand" : "elsewhere")(error);
  };
  pipe.near.async_read_some(asio::buffer(pipe.bytes),
                            test.cancel_after(24h, asio::bind_cancellation_slot(
                                                       signal.slot(), asio::bind_executor(strand, handler))));
  signal.emit(asio::cancellation_type::terminal);
  CHECK(log.run(*test.io) == endings{"strand aborted"});
}

KNELL_EACH_LIMIT("the shorter of two limits applies") {
  TestType test;
  support::wait_log log;
  auto timer = test.make(*test.io, 48h);
  timer.async_wait(test.cancel_after(24h, test.cancel_after(1ms, log.note("outer"))));
  timer.async_wait(test.cancel_after(1ms, test.cancel_after(24h, log.note("inner"))));
  CHECK(log.run(*test.io).size() == 2);
}

#if KNELL_ASIO_VERSION >= 103100
TEMPLATE_TEST_CASE("cancel_after: Asio's own accepts the timer", "", support::asio_timers,
                   support::knell_timers) {
  TestType test;
  support::wait_log log;
  auto slow = test.make(*test.io, 24h);
  auto limit = test.make(*test.io);
  slow.async_wait(asio::cancel_after(limit, 1ms, log.note("after")));
  CHECK(log.run(*test.io) == endings{"after aborted"});
  slow.async_wait(asio::cancel_at(limit, test.now() + 1ms, log.note("at")));
  CHECK(log.run(*test.io) == endings{"at aborted"});
}
#endif

KNELL_EACH_LIMIT("the handler is destroyed with its context") {
  TestType test;
  auto pipe = std::make_shared<socket_pair>(*test.io);
  const std::weak_ptr seen = pipe;
  pipe->near.async_read_some(asio::buffer(pipe->bytes),
                             test.cancel_after(24h, [pipe](asio::error_code, std::size_t) {}));
  pipe.reset();
  test.io.reset();
  CHECK(seen.expired());
}

TEST_CASE_METHOD(limiting, "cancel_after times each read of a coroutine in virtual time") {
  asio::co_spawn(io, read_until_idle(),
                 [&](const std::exception_ptr& error) { ended.emplace_back(error ? "idle" : ""); });
  knell::testing::run_for(clock, 4s, io, scheduler);
  pipe.far.send(asio::buffer("a", 1));
  CHECK(knell::testing::run_until(clock, 1h, [&] { return !ended.empty(); }, io, scheduler));
  CHECK(ended == endings{"idle"});
  CHECK(clock.now() == support::t0 + 9s);
}

TEST_CASE_METHOD(limiting, "cancel_after limits a wait for a deadline with no driver") {
  const knell::deadline awaited = order();
  knell::async_wait(awaited, knell::cancel_after(scheduler, 5s, asio::bind_executor(io, note("wait"))));
  knell::testing::run_for(clock, 5s, io, scheduler);
  CHECK(ended == endings{"wait aborted"});
  CHECK(awaited.settle() == knell::verdict::won);
}

TEST_CASE_METHOD(limiting, "cancel_after refuses an operation and a token that have no executor") {
  CHECK_THROWS_WITH(knell::async_wait(order(), knell::cancel_after(scheduler, 5s, note("wait"))),
                    mentions("no executor"));
}

TEST_CASE_METHOD(limiting, "cancel_after leaves its operation alone when its scheduler is destroyed") {
  pipe.near.async_read_some(
      asio::buffer(pipe.bytes),
      knell::cancel_after(*std::make_unique<knell::scheduler>(clock), 5s, note("read")));
  io.poll();
  CHECK(ended.empty());
  pipe.far.send(asio::buffer("a", 1));
  CHECK(run(io) == endings{"read"});
}

TEST_CASE_METHOD(limiting, "a socket under cancel_after may be destroyed after its driver has stopped") {
  knell::asio_driver driver{io.get_executor(), scheduler};
  auto doomed = std::make_unique<socket_pair>(io);
  doomed->near.async_read_some(asio::buffer(pipe.bytes), knell::cancel_after(scheduler, 5s, note("read")));
  driver.stop(0s);
  doomed.reset();
  CHECK(run(io) == endings{"read aborted"});
}

TEST_CASE_METHOD(limiting, "cancel_after cancels on the operation's executor when the token is a future") {
  const auto strand = asio::make_strand(io);
  using token = decltype(knell::cancel_after(1ms, asio::use_future));
  token limited = knell::cancel_after(1ms, asio::use_future);
  auto was_home = asio::async_initiate<token, void(bool)>(awaits_cancellation{strand}, limited);
  run(io);
  CHECK(support::await(was_home));
}

TEST_CASE_METHOD(limiting, "cancel_after may wrap a future") {
  auto size = pipe.near.async_read_some(asio::buffer(pipe.bytes),
                                        knell::cancel_after(scheduler, 5s, asio::use_future));
  pipe.far.send(asio::buffer("ab", 2));
  run(io);
  CHECK(support::await(size) == 2);
}

#endif
