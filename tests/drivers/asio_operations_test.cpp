// What Asio asks of an asynchronous operation. steady_timer takes each test too, to show that the test is
// fair.
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <utility>

#include <knell/asio.hpp>

#include "support/asio.hpp"
#include "support/fixtures.hpp"

using namespace std::chrono_literals;

namespace {

// Each operation is pending from start() until finish(). Its own context is the one that it is made with.
struct timer_wait {
  using signature = void(asio::error_code);

  explicit timer_wait(asio::io_context& io) : timer(std::make_unique<asio::steady_timer>(io, 24h)) {}

  template <class Token>
  auto start(Token&& token) {
    return timer->async_wait(std::forward<Token>(token));
  }
  void finish() const {
    if (timer) timer->cancel();
  }
  void leave_context() { timer.reset(); }

  std::unique_ptr<asio::steady_timer> timer;
};

// It is not destroyed with its context, which a knell::timer survives.
struct knell_timer_wait : support::shop {
  using signature = void(asio::error_code);

  explicit knell_timer_wait(asio::io_context& io) : timer(io, scheduler, 24h) {}

  template <class Token>
  auto start(Token&& token) {
    return timer.async_wait(std::forward<Token>(token));
  }
  void finish() { timer.cancel(); }
  void leave_context() {}

  knell::timer timer;
};

struct deadline_wait : support::shop {
  using signature = void(asio::error_code, knell::state);

  explicit deadline_wait(asio::io_context& io) : driver(std::in_place, io.get_executor(), scheduler) {}

  template <class Token>
  auto start(Token&& token) {
    return knell::async_wait(awaited, std::forward<Token>(token));
  }
  void finish() const { static_cast<void>(awaited.settle()); }
  void leave_context() { driver.reset(); }

  knell::deadline awaited = order();
  std::optional<knell::asio_driver> driver;
};

struct blocking_call {
  using signature = void(std::exception_ptr, int);

  explicit blocking_call(asio::io_context& /*io*/) {}

  template <class Token>
  auto start(Token&& token) {
    return knell::async_call(blocking.get_executor(), [] { return 7; }, std::forward<Token>(token));
  }
  void finish() { blocking.run_for(support::patience); }
  void leave_context() {}

  asio::io_context blocking;
};

template <class Operation>
struct operating {
  std::unique_ptr<asio::io_context> io = std::make_unique<asio::io_context>();
  Operation operation{*io};
  std::shared_ptr<int> calls = std::make_shared<int>();

  [[nodiscard]] auto counting() const {
    return asio::bind_executor(
        *io, [counted = calls, move_only = std::unique_ptr<int>()](const auto&...) { ++*counted; });
  }

  void poll() const {
    io->restart();
    io->poll();
  }

  // Returns how often the handler has been called.
  int finish() {
    poll();
    REQUIRE(*calls == 0);
    operation.finish();
    poll();
    return *calls;
  }
};

struct blocks {
  int made = 0;
  int live = 0;
};

template <class T>
struct counting_allocator {
  using value_type = T;

  explicit counting_allocator(blocks& into) noexcept : count(&into) {}
  template <class U>
  explicit(false) counting_allocator(const counting_allocator<U>& other) noexcept : count(other.count) {}

  T* allocate(std::size_t size) {
    ++count->made;
    ++count->live;
    return std::allocator<T>().allocate(size);
  }
  void deallocate(T* block, std::size_t size) noexcept {
    --count->live;
    std::allocator<T>().deallocate(block, size);
  }
  friend bool operator==(const counting_allocator&, const counting_allocator&) = default;

  blocks* count;
};

struct handler_with_allocator {
  using allocator_type = counting_allocator<void>;

  [[nodiscard]] allocator_type get_allocator() const noexcept { return allocator_type(*count); }
  void operator()(const auto&... /*result*/) const { *live_at_call = count->live; }

  blocks* count;
  int* live_at_call;
};

// A context shuts its newest service down first.
struct last_words final : asio::execution_context::service {
  using key_type = last_words;
  // NOLINTNEXTLINE(bugprone-throwing-static-initialization): its constructor is empty
  static inline asio::execution_context::id id;

  explicit last_words(asio::execution_context& context) : service(context) {}
  std::function<void()> say;

 private:
  // Newer versions of Asio call this twice.
  void shutdown() override {
    if (say) std::exchange(say, {})();
  }
};

// Its end counts as a call, whether it returns or is destroyed.
template <class Result>
asio::awaitable<void> await_one(asio::awaitable<Result> operation, std::shared_ptr<int> calls) {
  const auto counted = support::on_destruction([calls] { ++*calls; });
  co_await std::move(operation);
}

}  // namespace

#define KNELL_EACH_OPERATION(name)                                                                  \
  TEMPLATE_TEST_CASE("Asio's requirements: " name, "", timer_wait, knell_timer_wait, deadline_wait, \
                     blocking_call)

KNELL_EACH_OPERATION("a handler runs once on its executor and keeps that running until then") {
  operating<TestType> test;
  asio::io_context other;
  const auto strand = asio::make_strand(other);
  test.operation.start(asio::bind_executor(
      strand, [&](const auto&...) { *test.calls += strand.running_in_this_thread() ? 1 : 10; }));
  other.poll();
  CHECK_FALSE(other.stopped());
  CHECK(test.finish() == 0);
  other.poll();
  CHECK(*test.calls == 1);
  CHECK(other.stopped());
}

KNELL_EACH_OPERATION("the token may be a future or a coroutine's or detached") {
  operating<TestType> test;
  auto result = test.operation.start(asio::use_future);
  test.operation.start(asio::detached);
  asio::co_spawn(*test.io, await_one(test.operation.start(asio::use_awaitable), test.calls), asio::detached);
  CHECK(test.finish() == 1);
  CHECK(result.wait_for(support::patience) == std::future_status::ready);
}

KNELL_EACH_OPERATION("a handler's allocator is used and all is given back before the handler runs") {
  operating<TestType> test;
  blocks count;
  int live_at_call = -1;
  test.operation.start(asio::bind_executor(*test.io, handler_with_allocator{&count, &live_at_call}));
  CHECK(count.live > 0);
  test.finish();
  CHECK(live_at_call == 0);
  CHECK(count.live == 0);
}

KNELL_EACH_OPERATION("a dead context: the handler is destroyed with it and never called") {
  operating<TestType> test;
  test.operation.start(test.counting());
  if (GENERATE(false, true)) test.operation.finish();
  test.operation.leave_context();
  test.io.reset();
  CHECK(test.calls.use_count() == 1);
  test.operation.finish();
  CHECK(*test.calls == 0);
}

KNELL_EACH_OPERATION("a dead context: a coroutine that awaits is destroyed with it") {
  operating<TestType> test;
  asio::co_spawn(*test.io, await_one(test.operation.start(asio::use_awaitable), test.calls), asio::detached);
  test.poll();
  test.operation.leave_context();
  test.io.reset();
  CHECK(*test.calls == 1);
  test.operation.finish();
}

TEST_CASE("a context may be destroyed while async_call runs on a pool") {
  asio::thread_pool blocking{1};
  auto io = std::make_unique<asio::io_context>();
  const auto calls = std::make_shared<int>();
  std::promise<void> running;
  std::promise<void> dying;
  const auto call = [&] {
    running.set_value();
    dying.get_future().wait();
  };
  knell::async_call(blocking.get_executor(), call,
                    asio::bind_executor(*io, [calls](const auto&...) { ++*calls; }));
  support::await(running.get_future());
  asio::use_service<last_words>(*io).say = [&] { dying.set_value(); };
  io.reset();
  blocking.join();
  CHECK(calls.use_count() == 1);
  CHECK(*calls == 0);
}

TEST_CASE("a call that its pool drops takes its handler with it") {
  asio::io_context io;
  const auto calls = std::make_shared<int>();
  blocking_call{io}.start(asio::bind_executor(io, [calls](const auto&...) { ++*calls; }));
  io.run_for(support::patience);
  CHECK(calls.use_count() == 1);
  CHECK(*calls == 0);
}

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
KNELL_EACH_OPERATION("cancelling ends a wait, and a call that has not begun") {
  operating<TestType> test;
  asio::cancellation_signal signal;
  test.operation.start(asio::bind_cancellation_slot(signal.slot(), test.counting()));
  signal.emit(GENERATE(asio::cancellation_type::terminal, asio::cancellation_type::partial,
                       asio::cancellation_type::total));
  CHECK(*test.calls == 0);
  test.poll();
  CHECK(*test.calls == 1);
  test.operation.finish();
  test.poll();
  CHECK(*test.calls == 1);
}
#endif

#if KNELL_ASIO_VERSION >= 102800
KNELL_EACH_OPERATION("the token may be deferred and adapted") {
  operating<TestType> test;
  auto later = test.operation.start(asio::as_tuple(asio::deferred));
  std::move(later)(test.counting());
  CHECK(test.finish() == 1);
}

KNELL_EACH_OPERATION("the handler may be an any_completion_handler") {
  operating<TestType> test;
  test.operation.start(asio::any_completion_handler<typename TestType::signature>(test.counting()));
  CHECK(test.finish() == 1);
}
#endif

#if KNELL_ASIO_VERSION >= 103100
KNELL_EACH_OPERATION("the token may be cancel_after") {
  operating<TestType> test;
  const bool times_out = GENERATE(false, true);
  test.operation.start(asio::cancel_after(times_out ? 0h : 24h, test.counting()));
  // Asio puts its timer on the operation's executor, which for a call is the one that runs the function.
  constexpr bool is_call = std::same_as<TestType, blocking_call>;
  if (!is_call && !times_out) test.operation.finish();
  support::wait_until("it completes", [&] {
    if constexpr (is_call) test.operation.blocking.poll();
    test.poll();
    return *test.calls == 1;
  });
  CHECK(test.calls.use_count() == 1);
}
#endif
