// Enough to show that a route finds knell's headers and links a component's library.
#include <chrono>

#include <sqlite3.h>

#include <knell/wheel.hpp>

int main() {
  knell::wheel<int> timers{knell::time_point()};
  timers.schedule(knell::time_point(std::chrono::seconds(1)), sqlite3_libversion_number());
  int version = 0;
  timers.advance(knell::time_point(std::chrono::seconds(1)), [&](int value) { version = value; });
  return version == SQLITE_VERSION_NUMBER ? 0 : 1;
}
