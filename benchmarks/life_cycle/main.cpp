// Runs the workload on each contender, in random interleaving, and prints the ratios of the medians.
#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <exception>
#include <iomanip>
#include <iostream>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

#include "life_cycle/workload.hpp"

namespace life_cycle {
namespace {

tally expected_of(const workload& work) {
  std::vector<bool> paid(work.orders());
  for (const auto i : work.paid) paid[i] = true;
  tally expected;
  for (std::size_t i = 0; i < work.orders(); ++i) {
    if (!paid[i]) expected.add(i);
  }
  return expected;
}

// Each repetition has a new contender, and lives twice untimed so that its memory is warm.
void measure(benchmark::State& state, std::unique_ptr<contender> (*make)(), const workload* work) {
  const tally expected = expected_of(*work);
  const auto measured = make();
  const auto live = [&] {
    if (measured->live(*work) != expected) throw std::logic_error("a contender expired the wrong orders");
  };
  live();
  live();
  for ([[maybe_unused]] const auto iteration : state) live();
}

class ratio_reporter final : public benchmark::ConsoleReporter {
 public:
  explicit ratio_reporter(std::size_t orders) : ConsoleReporter(OO_None), orders_(orders) {}

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      const std::chrono::duration<double> each_life(run.real_accumulated_time /
                                                    static_cast<double>(run.iterations));
      an_order_[run.run_name.function_name].emplace_back(each_life / static_cast<double>(orders_));
    }
    ConsoleReporter::ReportRuns(runs);
  }

  void Finalize() override {
    std::cout << "\nAn order's life with " << orders_ << " pending, in ns: median (least to most)\n"
              << std::fixed;
    for (auto& [name, times] : an_order_) {
      std::ranges::sort(times);
      std::cout << std::setprecision(0) << "  " << std::left << std::setw(10) << name << std::right
                << std::setw(6) << median(name).count() << "  (" << times.front().count() << " to "
                << times.back().count() << ")\n";
    }
    print_ratio("wheel", "libev");
    print_ratio("scheduler", "asio");
  }

 private:
  using nanoseconds = std::chrono::duration<double, std::nano>;

  [[nodiscard]] nanoseconds median(const std::string& name) const {
    const auto& times = an_order_.at(name);
    return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
  }

  void print_ratio(const std::string& ours, const std::string& peer) const {
    if (!an_order_.contains(ours) || !an_order_.contains(peer)) return;
    std::cout << ours << " is " << std::setprecision(1) << median(peer) / median(ours) << "x as fast as "
              << peer << '\n';
  }

  std::size_t orders_;
  std::map<std::string, std::vector<nanoseconds>> an_order_;
};

std::size_t read_orders(std::string_view argument) {
  constexpr std::string_view flag = "--orders=";
  constexpr std::size_t most = 100'000'000;
  if (!argument.starts_with(flag)) throw std::invalid_argument("unknown argument " + std::string(argument));
  std::size_t orders = 0;
  const char* const end = argument.data() + argument.size();
  if (std::from_chars(argument.data() + flag.size(), end, orders).ptr != end || orders == 0 ||
      orders > most) {
    throw std::invalid_argument("--orders takes a whole number from 1 to " + std::to_string(most));
  }
  return orders;
}

void run(std::vector<char*> arguments) {
  std::array<std::string, 2> defaults{"--benchmark_repetitions=7",
                                      "--benchmark_enable_random_interleaving=true"};
  for (std::string& flag : defaults) arguments.insert(arguments.begin() + 1, flag.data());
  auto count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  std::size_t orders = 1'000'000;
  for (std::size_t i = 1; std::cmp_less(i, count); ++i) orders = read_orders(arguments[i]);

  // Until a process has started a thread, glibc's locks skip their atomic instructions.
  std::thread([] {}).join();

  const workload work(orders);
  for (const auto& [name, make] : {std::pair{"wheel", &make_wheel}, std::pair{"libev", &make_libev},
                                   std::pair{"scheduler", &make_scheduler}, std::pair{"asio", &make_asio}}) {
    benchmark::RegisterBenchmark(name, measure, make, &work)->Iterations(2)->Unit(benchmark::kMillisecond);
  }
  ratio_reporter reporter(orders);
  std::cerr << "Measuring; a million orders take about a minute.\n";
  benchmark::RunSpecifiedBenchmarks(&reporter);
  benchmark::Shutdown();
}

}  // namespace
}  // namespace life_cycle

int main(int argc, char** argv) try {
  life_cycle::run({argv, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::cerr << "life_cycle: " << error.what() << '\n';
  return 1;
}
