// An order's whole story as one coroutine. No call blocks the io_context's thread.
#include <chrono>
#include <exception>
#include <iostream>
#include <string>

#include <asio/awaitable.hpp>
#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/use_awaitable.hpp>

#include <knell/asio.hpp>
#include <knell/knell.hpp>

using namespace std::chrono_literals;

namespace {

asio::awaitable<void> follow(knell::ledger& orders, std::string order, knell::duration timeout) {
  const knell::verdict opened = co_await knell::async_open(orders, order, timeout, asio::use_awaitable);
  std::cout << order << ": reserved, " << opened << '\n';
  const knell::state outcome = co_await knell::async_wait(orders, order, asio::use_awaitable);
  std::cout << order << ": " << outcome << '\n';
}

// The payment provider's webhook.
asio::awaitable<void> pay(knell::ledger& orders, std::string order) {
  const knell::verdict paid = co_await knell::async_settle(orders, order, "payment-1", asio::use_awaitable);
  std::cout << "payment for " << order << ": " << paid << '\n';
}

void rethrow(const std::exception_ptr& error) {
  if (error) std::rethrow_exception(error);
}

}  // namespace

int main() try {
  asio::io_context io;
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  const knell::thread_driver driver{orders};

  asio::co_spawn(io, follow(orders, "order 1", 30min), rethrow);
  asio::co_spawn(io, follow(orders, "order 2", 200ms), rethrow);
  asio::co_spawn(io, pay(orders, "order 1"), rethrow);
  io.run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
