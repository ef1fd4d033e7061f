// Serves the gateway on a free port of 127.0.0.1, until it is interrupted. Try it with `nc`.
#include <csignal>
#include <exception>
#include <iostream>
#include <string>

#include "gateway.hpp"

namespace {

asio::awaitable<void> accept(asio::ip::tcp::acceptor& listener, gateway::shop& shop) {
  for (;;) shop.serve(co_await listener.async_accept(asio::use_awaitable));
}

}  // namespace

int main() try {
  asio::io_context io;
  const auto ship = [](const std::string& /*order*/) {
    return static_cast<bool>(std::cout << "shipped an order\n");
  };
  const auto release = [](const std::string& /*order*/) { std::cout << "released an order's stock\n"; };
  gateway::shop shop{io.get_executor(), {ship, release}};

  asio::ip::tcp::acceptor listener{io, {asio::ip::address_v4::loopback(), 0}};
  std::cout << std::unitbuf << "Listening on " << listener.local_endpoint() << '\n';
  asio::co_spawn(io, accept(listener, shop),
                 [](const std::exception_ptr& error) { std::rethrow_exception(error); });

  asio::signal_set signals{io, SIGINT, SIGTERM};
  signals.async_wait([&](asio::error_code /*error*/, int /*signal*/) { io.stop(); });
  io.run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
