// None of these must compile, since each handler would not do what it says.
#include <utility>

#include <asio/awaitable.hpp>
#include <asio/bind_executor.hpp>
#include <asio/io_context.hpp>
#include <knell/knell.hpp>

int main() {
  asio::io_context io;
  knell::scheduler deadlines;
  deadlines.after(knell::never, []() -> asio::awaitable<void> { co_return; });
  deadlines.after(knell::never, asio::bind_executor(io, [] {}));

  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  orders.on(knell::state::expired, "release", [](knell::effect) -> asio::awaitable<void> { co_return; });
  orders.on(knell::state::expired, "notify", asio::bind_executor(io, [](const knell::effect&) {}));
}
