#include <chrono>

#include <asio/io_context.hpp>

#include "everything.hpp"

int main() {
  asio::io_context io;
  knell::scheduler scheduler;
  const knell::asio_driver driver{io.get_executor(), scheduler};
  bool expired = false;
  scheduler.after(std::chrono::seconds(0), [&] { expired = true; });
  io.run();
  return expired && malformed_urls_refused() == 4 ? 0 : 1;
}
