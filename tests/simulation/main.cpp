// The simulator's command line. docs/contributing.md says what it checks.
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iomanip>
#include <iostream>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <pthread.h>

#include <knell/detail/base/text.hpp>

#include "simulation/run.hpp"

namespace {

constexpr const char* usage = R"(usage: tests/simulate [COMMAND]

  seeds COUNT [FIRST]    runs that many seeds, from FIRST or 0; the default is: seeds 100000
  crashes COUNT [FIRST]  runs each of those seeds once for every step, with a crash at that step
  replay SEED [STEP]     prints all that happens in one run
)";

// The kinds of thing that stage::count is told of. A thousand seeds that miss one have stopped testing it.
constexpr std::size_t kinds_of_event = 91;

class campaign {
 public:
  void seeds(std::uint64_t first, std::uint64_t count) {
    for (std::uint64_t seed = first; seed - first < count; ++seed) play(seed, std::nullopt);
    if (trace_of(first) != trace_of(first)) throw std::runtime_error("A seed did not repeat its run.");
    report(first, count);
    if (count >= 1000 && seen_.size() < kinds_of_event)
      throw std::runtime_error("A kind of event never happened.");
  }

  // A run is the same up to its crash. Calm ones are left out, since they promise more than a crash allows.
  void crashes(std::uint64_t first, std::uint64_t count) {
    for (std::uint64_t seed = first; seed - first < count; ++seed) {
      simulation::dice luck(seed);
      const std::size_t steps = simulation::plan(luck).calm ? 0 : play(seed, std::nullopt);
      for (std::size_t step = 0; step < steps; ++step) play(seed, step);
    }
    report(first, count);
  }

  // Returns the steps of its storm.
  std::size_t play(std::uint64_t seed, std::optional<std::size_t> crash_at, std::ostream* trace = nullptr) {
    const auto [violation, steps] = simulation::run(seed, crash_at, seen_, trace).play();
    ++runs_;
    if (violation.empty()) return steps;
    throw std::runtime_error(violation + "\nTo see how: tests/simulate replay " + std::to_string(seed) +
                             (crash_at ? ' ' + std::to_string(*crash_at) : ""));
  }

 private:
  static std::string trace_of(std::uint64_t seed) {
    std::ostringstream trace;
    campaign().play(seed, std::nullopt, &trace);
    return trace.str();
  }

  void report(std::uint64_t first, std::uint64_t count) const {
    for (const auto& [what, times] : seen_) std::cout << std::setw(10) << times << "  " << what << '\n';
    std::cout << "Every promise held in " << runs_ << " runs of " << count << " seeds from " << first
              << ".\n";
  }

  simulation::tally seen_;
  std::size_t runs_ = 0;
};

std::uint64_t number(const std::string& text) {
  const auto value = knell::detail::to_number<std::uint64_t>(text);
  if (!value) throw std::invalid_argument('"' + text + "\" is not a whole number\n" + usage);
  return *value;
}

void obey(const std::vector<std::string>& words) {
  if (words.size() < 2 || words.size() > 3) throw std::invalid_argument(usage);
  const std::uint64_t first = number(words[1]);
  const auto second = words.size() == 3 ? std::optional(number(words[2])) : std::nullopt;
  if (words[0] == "seeds") {
    campaign().seeds(second.value_or(0), first);
  } else if (words[0] == "crashes") {
    campaign().crashes(second.value_or(0), first);
  } else if (words[0] == "replay") {
    campaign().play(first, second, &std::cout);
  } else {
    throw std::invalid_argument(usage);
  }
}

int wait_on(const pthread_cond_t* condition, pthread_mutex_t* mutex, bool has_limit) {
  pthread_mutex_unlock(mutex);
  simulation::stage::active->wait_on(condition, has_limit);
  return pthread_mutex_lock(mutex);
}

}  // namespace

// Takes the place of the C library's, so that a fiber can wait for a mutex that another holds.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  while (pthread_mutex_trylock(mutex) != 0) {
    simulation::stage::active->block_until(
        [mutex] { return pthread_mutex_trylock(mutex) == 0 && pthread_mutex_unlock(mutex) == 0; });
  }
  return 0;
}

// The same for a condition variable, on which a request waits for its turn.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  return wait_on(condition, mutex, false);
}

extern "C" int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t /*clock*/,
                                      const timespec* /*limit*/) {
  return wait_on(condition, mutex, true);
}

extern "C" int pthread_cond_signal(pthread_cond_t* condition) noexcept {
  if (simulation::stage::active != nullptr) simulation::stage::active->notify(condition);
  return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main(int argc, char** argv) try {
  obey(argc > 1 ? std::vector<std::string>(argv + 1, argv + argc)
                : std::vector<std::string>{"seeds", "100000"});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
