// With no on_error, a handler's exception is one line on stderr. CMakeLists.txt checks the output.
#include <chrono>
#include <stdexcept>

#include <knell/scheduler.hpp>

int main() {
  knell::scheduler scheduler;
  scheduler.after(std::chrono::seconds(0), [] { throw std::runtime_error("stock service\n\x1B[2Jis down"); });
  scheduler.after(std::chrono::seconds(0), [] { throw 42; });
  scheduler.poll();
}
