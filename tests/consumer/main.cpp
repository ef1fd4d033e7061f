#include <chrono>

#include <asio/io_context.hpp>

#include <knell/asio.hpp>
#include <knell/knell.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/redis.hpp>
#include <knell/store/sqlite.hpp>

int main(int argc, char** argv) {
  // Never given by the test: they have only to link.
  if (argc == 3) return knell::postgres_store(argv[1]).now() < knell::redis_store(argv[2]).now() ? 0 : 1;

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
