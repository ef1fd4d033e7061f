// replay FILE [WINDOW]: how an order history fares against a deadline.
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <knell/store/sqlite.hpp>
#include <knell/wheel.hpp>

#include "history/read.hpp"
#include "history/replay.hpp"
#include "support/scratch.hpp"

namespace {

constexpr std::string_view usage =
    "usage: replay FILE [WINDOW]\n"
    "  FILE    one order a line: serial, purchase time, payment time (-1 if never), in seconds since 1970\n"
    "  WINDOW  the time to pay, such as 90s, 30m, 2h or 1d; a bare number is seconds (default: 30m)\n";

std::vector<history::order> read_file(const std::string& path) {
  if (std::filesystem::is_directory(path)) throw std::runtime_error(path + ": it is a directory");
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::system_error(errno, std::generic_category(), path);
  try {
    auto orders = history::read_orders(file);
    if (orders.empty()) throw std::runtime_error("it holds no orders");
    return orders;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

// Commits are not synced: the file is thrown away.
history::counts replay_on_sqlite(const std::vector<history::order>& orders, std::chrono::seconds window,
                                 history::polling when, std::size_t reopen_every) {
  const support::scratch place;
  const auto open = [&] {
    return std::make_unique<knell::sqlite_store>(place.file(),
                                                 knell::sqlite_options{knell::sqlite_sync::normal});
  };
  return replay(orders, window, when, {open, reopen_every});
}

void report(const std::vector<history::order>& orders, std::chrono::seconds window) {
  const history::counts eager = replay(orders, window, history::polling::at_every_due_time);
  const history::counts lazy = replay(orders, window, history::polling::once_at_the_end);
  if (eager != lazy)
    throw std::logic_error("the counts depend on when the scheduler is polled: a bug in knell");
  std::cout << "orders        " << orders.size() << '\n'
            << "window        " << window.count() << " s\n"
            << "paid in time  " << eager.paid_in_time << '\n'
            << "late          " << eager.late << '\n'
            << "expired       " << eager.expired << '\n'
            << "The counts are the same polling at every due time and polling once at the end.\n"
            << std::flush;

  constexpr std::size_t reopen_every = 500;
  if (replay_on_sqlite(orders, window, history::polling::once_at_the_end, knell::no_limit) != eager ||
      replay_on_sqlite(orders, window, history::polling::at_every_due_time, reopen_every) != eager) {
    throw std::logic_error("the ledger on SQLite gives other counts than the scheduler: a bug in knell");
  }
  std::cout << "They are the same through the ledger on SQLite, also when it is reopened every "
            << reopen_every << " requests.\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() == 1 && (arguments[0] == "--help" || arguments[0] == "-h")) {
    std::cout << usage;
    return 0;
  }
  if (arguments.empty() || arguments.size() > 2) {
    std::cerr << usage;
    return 2;
  }
  const auto window = history::read_window(arguments.size() == 2 ? arguments[1] : "30m");
  report(read_file(arguments[0]), window);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "replay: " << error.what() << '\n';
  return 1;
}
