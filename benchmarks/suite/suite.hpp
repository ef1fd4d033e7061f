// What every measurement is given, and how it hands in its figures.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "history/read.hpp"

namespace suite {

struct scale {
  std::size_t pending = 1'000'000;  // every other size is a share of this
  std::vector<history::order> history{};
};

using figures = std::map<std::string, double>;

enum class repeat { as_asked, once };

// Its figures are known as "name/figure".
void add(const std::string& name, repeat how_often, std::function<figures()> measure);

inline void expect(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error("a contender failed the check that " + what);
}

// The real time, whatever a virtual_time says.
std::chrono::nanoseconds real_time() noexcept;

inline std::chrono::duration<double, std::nano> time_of(const std::invocable auto& work) {
  const std::chrono::nanoseconds began = real_time();
  work();
  return real_time() - began;
}

// In nanoseconds.
inline double time_each(std::size_t count, const std::invocable auto& work) {
  return time_of(work).count() / static_cast<double>(count);
}

// What malloc has handed out and not got back.
double heap_bytes();

// While one exists, the process's clocks stand still unless it is advanced. The peers take no clock, so this
// is how time passes for them. Reading a clock costs what it always does.
class virtual_time {
 public:
  virtual_time();
  virtual_time(const virtual_time&) = delete;
  virtual_time& operator=(const virtual_time&) = delete;
  ~virtual_time();

  void advance(std::chrono::nanoseconds by) noexcept { now_ += by; }

 private:
  std::chrono::nanoseconds now_;
};

// Each program defines this, for what it measures beside the wheel, the scheduler and the list.
void add_peers(const scale& size);

// One for each source file that has measurements.
void add_wheel(const scale& size);
void add_scheduler(const scale& size);
void add_floor(const scale& size);
void add_list(const scale& size);
void add_libev(const scale& size);
void add_libevent(const scale& size);
void add_libuv(const scale& size);
void add_asio(const scale& size);
void add_waits(const scale& size);
void add_echo(const scale& size);
void add_multimap(const scale& size);

}  // namespace suite
