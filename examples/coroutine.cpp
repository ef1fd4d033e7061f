// An order's whole story as one coroutine.
#include <chrono>
#include <exception>
#include <iostream>
#include <string>

#include <asio/awaitable.hpp>
#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/use_awaitable.hpp>

#include <knell/asio.hpp>
#include <knell/scheduler.hpp>

using namespace std::chrono_literals;

namespace {

asio::awaitable<void> follow(std::string order, knell::deadline payment) {
  std::cout << order << ": stock reserved\n";
  const knell::state outcome = co_await knell::async_wait(payment, asio::use_awaitable);
  std::cout << order << ": " << outcome
            << (outcome == knell::state::settled ? ", ship it\n" : ", release the stock\n");
}

void rethrow(const std::exception_ptr& error) {
  if (error) std::rethrow_exception(error);
}

}  // namespace

int main() try {
  asio::io_context io;
  knell::scheduler deadlines;
  const knell::asio_driver driver{io.get_executor(), deadlines};

  const knell::deadline paid = deadlines.after(30min);
  const knell::deadline unpaid = deadlines.after(200ms);
  asio::co_spawn(io, follow("order 1", paid), rethrow);
  asio::co_spawn(io, follow("order 2", unpaid), rethrow);

  // The payment provider's webhook.
  asio::post(io, [paid] { std::cout << "payment for order 1: " << paid.settle() << '\n'; });
  io.run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
