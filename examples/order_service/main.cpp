// An HTTP service whose orders close unless they are paid in time. Run as many as you like on one store.
// README.md has the requests.
#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <future>
#include <iostream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <httplib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <knell/ledger.hpp>
#include <knell/thread_driver.hpp>

#include "options.hpp"
#include "orders.hpp"
#include "provider.hpp"
#include "routes.hpp"
#include "tables.hpp"

using namespace std::chrono_literals;

namespace {

// A real shop calls its warehouse or payment provider here, and passes the idempotency key on.
void call_warehouse(const knell::effect& owed, std::chrono::milliseconds takes) {
  for (auto left = takes; left > 0ms; left -= 10ms) {
    if (owed.stop.requested()) throw std::runtime_error("the call was abandoned");
    std::this_thread::sleep_for(std::min(left, 10ms));
  }
  const shop::json line{{"effect", owed.name},
                        {"id", owed.key},
                        {"payment_id", owed.event_id},
                        {"idempotency_key", owed.idempotency_key}};
  std::cout << line.dump(-1, ' ', false, shop::json::error_handler_t::replace) + '\n' << std::flush;
}

// Called before any thread starts, so that each inherits the mask, and only sigwait() hears these.
sigset_t block_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

int bind_to(httplib::Server& server, const shop::options& given) {
  // The library's default, SO_REUSEPORT, would let a second instance share the port unnoticed.
  server.set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  server.set_keep_alive_max_count(1);  // an idle connection would hold a thread
  if (given.port != 0 && server.bind_to_port(given.host, given.port)) return given.port;
  const int any_port = given.port == 0 ? server.bind_to_any_port(given.host) : -1;
  if (any_port > 0) return any_port;
  throw std::runtime_error("cannot listen on " + given.host + " port " + std::to_string(given.port) +
                           ": the port is taken, or the address is not this machine's");
}

void listen_on(httplib::Server& server, const shop::options& given) {
  const int port = bind_to(server, given);
  std::cout << "listening on http://" << given.host << ':' << port << '\n' << std::flush;
}

void serve_as_provider(const shop::options& given) {
  httplib::Server server;
  shop::mock_provider provider{server};  // NOLINT(misc-const-correctness): its routes change it
  listen_on(server, given);
  if (!server.listen_after_bind()) throw std::runtime_error("the listening socket failed");
}

void serve(const shop::options& given) {
  const std::unique_ptr<knell::store> store = shop::open_store(given.store, given.may_lose_writes);
  knell::ledger ledger{
      *store, "orders", {.grace = given.grace, .worker = {.concurrency = given.concurrency}}};

  std::optional<shop::tables> tables;
  if (const shop::connector connect = shop::connector_beside(*store, given)) {
    const shop::tables& own = tables.emplace(connect, shop::is_mysql(given.store), ledger);
    for (const knell::state outcome : {knell::state::settled, knell::state::cancelled, knell::state::expired})
      ledger.on(outcome, "close", [&own](const knell::effect& owed) { own.close(owed); });
  }
  if (!given.provider.empty())
    ledger.last_check(
        [&given](const knell::record& order) { return shop::ask_provider(given.provider, order); });
  const auto handler = [&given](const knell::effect& owed) { call_warehouse(owed, given.effect_time); };
  ledger.on(knell::state::settled, "ship", handler);
  ledger.on(knell::state::expired, "release", handler);
  ledger.on(knell::state::cancelled, "release", handler);
  ledger.on_refused("refund", handler);

  shop::orders orders{ledger, tables};
  httplib::Server server;
  server.new_task_queue = [] { return new httplib::ThreadPool(shop::most_long_polls + 16); };
  add_routes(server, orders);
  const sigset_t stop_signals = block_stop_signals();
  listen_on(server, given);

  knell::thread_driver driver{ledger};
  std::future<bool> serving = std::async(std::launch::async, [&] {
    const bool was_stopped = server.listen_after_bind();
    kill(getpid(), SIGTERM);  // in case it ended by itself
    return was_stopped;
  });
  int heard = 0;
  sigwait(&stop_signals, &heard);
  const auto limit = std::chrono::steady_clock::now() + given.patience;

  // The server's stop() does nothing before its start. It answers the requests in flight, and stopping the
  // driver ends the long polls among them.
  while (!server.is_running() && serving.wait_for(1ms) != std::future_status::ready) {
  }
  server.stop();
  if (!driver.stop(given.patience) || serving.wait_until(limit) != std::future_status::ready) {
    // The destructors would wait. Another instance takes what is unfinished once its lease has run out.
    std::fputs("order_service: work was still in flight at the end of its patience\n", stderr);
    std::_Exit(1);
  }
  if (!serving.get()) throw std::runtime_error("the listening socket failed");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string_view> arguments(argv + 1, argv + argc);
  const shop::options given = shop::read_options(arguments);
  if (given.to_do == shop::options::task::serve) {
    serve(given);
  } else if (given.to_do == shop::options::task::mock_provider) {
    serve_as_provider(given);
  } else {
    std::cout << (given.to_do == shop::options::task::help ? shop::usage : shop::schema_for(given.store));
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "order_service: " << error.what() << '\n';
  return 1;
}
