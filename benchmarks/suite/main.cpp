// Runs every measurement, in random interleaving, and prints the medians and their ratios.
#include <algorithm>
#include <cstddef>
#include <exception>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

#include <knell/detail/base/text.hpp>

#include "suite/report.hpp"
#include "suite/suite.hpp"

namespace suite {

void add(const std::string& name, repeat how_often, std::function<figures()> measure) {
  auto* const added =
      benchmark::RegisterBenchmark(name.c_str(), [name, run = std::move(measure)](benchmark::State& state) {
        std::cerr << "measuring " + name + '\n';
        for ([[maybe_unused]] const auto iteration : state) {
          for (const auto& [figure, value] : run()) state.counters[figure] = value;
        }
      });
  added->Iterations(1);
  if (how_often == repeat::once) added->Repetitions(1);
}

namespace {

constexpr std::string_view usage =
    R"(usage: benchmarks/run wheel|folly|timers [--quick] [--orders=N] [--history=FILE] [--benchmark_...]

  --quick     100,000 pending, and one repetition
  --orders    how many are pending, up to 100000000
  --history   also replays these orders, in the format of benchmarks/replay
  --benchmark_filter=^life, --benchmark_repetitions=N and Google Benchmark's other flags work too
)";

class collector final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      for (const auto& [figure, counter] : run.counters) {
        values_[run.run_name.function_name + '/' + figure].push_back(counter.value);
      }
    }
  }

  figures medians() {
    figures middle;
    for (auto& [name, values] : values_) {
      std::ranges::sort(values);
      middle[name] = values[values.size() / 2];
    }
    return middle;
  }

 private:
  std::map<std::string, std::vector<double>> values_;
};

struct request {
  scale size;
  std::vector<std::string> passed_on{"benchmarks/run", "--benchmark_repetitions=3",
                                     "--benchmark_enable_random_interleaving=true"};
};

request read_request(const std::vector<std::string>& arguments) {
  request read;
  for (const std::string& argument : arguments) {
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument == "--quick") {
      read.size.pending = 100'000;
      read.passed_on.emplace_back("--benchmark_repetitions=1");
    } else if (argument.starts_with("--orders=")) {
      read.size.pending = knell::detail::to_number<std::size_t>(value).value_or(0);
      if (read.size.pending < 1 || read.size.pending > 100'000'000)
        throw std::invalid_argument(std::string(usage));
    } else if (argument.starts_with("--history=")) {
      std::ifstream file(value);
      if (!file) throw std::invalid_argument(value + " cannot be read");
      read.size.history = history::read_orders(file);
    } else if (argument.starts_with("--benchmark_")) {
      read.passed_on.push_back(argument);
    } else {
      throw std::invalid_argument(std::string(usage));
    }
  }
  return read;
}

void run(request asked) {
  std::vector<char*> words(asked.passed_on.size());
  std::ranges::transform(asked.passed_on, words.begin(), [](std::string& word) { return word.data(); });
  int count = static_cast<int>(words.size());
  benchmark::Initialize(&count, words.data());
  if (benchmark::ReportUnrecognizedArguments(count, words.data()))
    throw std::invalid_argument(std::string(usage));

  for (const auto add_some : {add_wheel, add_scheduler, add_list, add_peers}) add_some(asked.size);
  std::thread([] {}).join();  // until a process has had a thread, glibc's locks skip their atomics
  collector results;
  benchmark::RunSpecifiedBenchmarks(&results);
  print_report(std::cout, results.medians(), asked.size.pending);
}

}  // namespace
}  // namespace suite

int main(int argc, char** argv) try {
  suite::run(suite::read_request({argv + 1, argv + argc}));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
