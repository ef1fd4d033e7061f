// crash_instance FILE SERIAL SEED: one instance of a busy shop, which runs until it is killed. It writes a
// line to stdout for each answer that it got and each effect that it ran.
#include <chrono>
#include <cstdlib>
#include <exception>
#include <random>
#include <string>
#include <vector>

#include <unistd.h>

#include <knell/ledger.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/thread_driver.hpp>

#include "support/sql.hpp"

using namespace std::chrono_literals;

namespace {

// A short write to a pipe is never torn.
void say(std::string line) {
  line += '\n';
  if (write(STDOUT_FILENO, line.data(), line.size()) < 0) std::_Exit(1);
}

void report(const std::exception_ptr& error) {
  const std::string message = knell::detail::message_of(error);
  // A loaded machine can stall a live process past its lease.
  if (message.find("lease ran out") == std::string::npos) say("error " + message);
}

[[noreturn]] void serve(const std::string& file, int serial, unsigned long seed) {
  knell::sqlite_store store{file};
  knell::ledger orders{
      store,
      "orders",
      {.worker = {.lease = 200ms, .max_idle = 10ms, .retry = {.max_attempts = 200}, .on_error = report}}};
  const auto log = [](const knell::effect& ran) {
    say(ran.name + " " + ran.key + " " + ran.idempotency_key + " " + ran.event_id);
  };
  orders.on(knell::state::settled, "ship", log);
  orders.on(knell::state::expired, "release", log);
  orders.on(knell::state::expired, "notify", log);
  orders.on_refused("refund", log);
  const knell::thread_driver driver{orders};

  const support::sql_connection sql(file);
  knell::sqlite_store borrowed{sql.get()};
  knell::ledger checkout{borrowed, "orders"};
  std::mt19937 random(seed);
  const auto key_of = [](int instance, int number) {
    return std::to_string(instance) + "-" + std::to_string(number);
  };
  for (int number = 0;; ++number) {
    const std::string key = key_of(serial, number);
    sql("BEGIN");
    const knell::verdict opened = checkout.open(key, std::chrono::microseconds(random() % 10'000));
    sql("INSERT INTO orders VALUES (" + std::to_string(serial) + ", " + std::to_string(number) + "); COMMIT");
    say("opened " + key + " " + to_string(opened));

    // Mostly its own orders, and sometimes those of the instance before it.
    const std::string paid =
        key_of(serial - (random() % 4 == 0 ? 1 : 0), number - static_cast<int>(random() % 3));
    say(std::string("paid ")
            .append(paid)
            .append(" ")
            .append(to_string(orders.settle(paid, key)))
            .append(" ")
            .append(key));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  serve(arguments.at(1), std::stoi(arguments.at(2)), std::stoul(arguments.at(3)));
} catch (...) {
  report(std::current_exception());
  return 1;
}
