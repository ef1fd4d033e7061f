#include <chrono>

#include <asio/io_context.hpp>

#include <knell/asio.hpp>
#include <knell/knell.hpp>
#include <knell/store/sqlite.hpp>

int main() {
  asio::io_context io;
  knell::scheduler scheduler;
  const knell::asio_driver driver{io.get_executor(), scheduler};
  bool expired = false;
  scheduler.after(std::chrono::seconds(0), [&] { expired = true; });
  io.run();

  knell::sqlite_store store{":memory:"};
  knell::ledger orders{store, "orders"};
  return expired && succeeded(orders.open("A", knell::never)) ? 0 : 1;
}
