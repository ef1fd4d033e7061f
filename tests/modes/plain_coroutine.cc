// This must not compile, since nothing would await the coroutine.
#include <utility>

#include <asio/awaitable.hpp>
#include <knell/knell.hpp>

int main() {
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  orders.on(knell::state::expired, "release", [](knell::effect) -> asio::awaitable<void> { co_return; });
}
