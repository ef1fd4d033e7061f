// Real processes on one store. stores/crash_instance.cpp is what each of them runs.
#pragma once

#include <chrono>
#include <concepts>
#include <csignal>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/child.hpp"
#include "support/journal.hpp"
#include "support/random.hpp"

namespace support {

class fleet {
 public:
  // There is one instance for each of `skews`: how far its wall clock is off.
  // `variable` is put in their environment.
  fleet(std::string store, std::chrono::milliseconds lease, std::vector<std::chrono::seconds> skews,
        std::chrono::milliseconds timeout = std::chrono::seconds(10), std::string variable = "UNUSED=")
      : store_(std::move(store)),
        lease_(lease),
        timeout_(timeout),
        skews_(std::move(skews)),
        variable_(std::move(variable)),
        instances_(skews_.size()) {
    for (std::size_t i = 0; i < instances_.size(); ++i) start(i);
  }

  journal heard;

  void listen_until(const std::predicate auto& holds) {
    const auto bound = std::chrono::steady_clock::now() + patience;
    while (!holds()) {
      if (std::chrono::steady_clock::now() > bound) FAIL("the instances never got that far");
      heard.hear(must(output_.next_line()));
    }
  }

  // For a random while, of some orders.
  void let_work() {
    listen_until(
        [this, enough = heard.orders() + 5 + random_.below(30)] { return heard.orders() >= enough; });
    // Or whatever follows would always come just after somebody spoke.
    const auto moment = std::chrono::steady_clock::now() + std::chrono::microseconds(random_.below(1000));
    while (std::chrono::steady_clock::now() < moment) {
    }
  }

  // Few kills would fall in an effect by chance, so every tenth waits for one.
  void kill_and_replace(int times) {
    for (int killed = 0; killed < times; ++killed) {
      let_work();
      const std::size_t victim = random_.below(instances_.size());
      if (killed % 10 == 0) stall_in_an_effect(victim);
      REQUIRE(instances_[victim]->running());
      start(victim);
    }
  }

  // Returns the effect's idempotency key.
  std::string stall_in_an_effect(std::size_t instance) {
    signal(instance, SIGUSR1);
    listen_until([this, before = heard.stalled_in.size()] { return heard.stalled_in.size() > before; });
    return heard.stalled_in.back();
  }

  void signal(std::size_t instance, int number) { instances_.at(instance)->signal(number); }

  // With SIGKILL, or with SIGTERM, on which each must end cleanly.
  void end(int number) {
    for (const auto& each : instances_) each->signal(number);
    output_.close_for_writing();
    while (const auto line = output_.next_line()) heard.hear(*line);
    for (const auto& each : instances_) CHECK(each->exit_code() == (number == SIGTERM ? 0 : 128 + number));
  }

 private:
  // They differ in time zone too, which must not matter.
  void start(std::size_t instance) {
    instances_[instance].reset();
    instances_[instance] = std::make_unique<child>(
        strings{"env", variable_, random_.one_in(2) ? "TZ=EAST-14" : "TZ=WEST+11",
                "CLOCK_SKEW=" + std::to_string(skews_[instance].count()), KNELL_CRASH_INSTANCE, store_,
                std::to_string(++serial_), std::to_string(random_.bits()), std::to_string(lease_.count()),
                std::to_string(timeout_.count())},
        output_.write_end());
    listen_until([this, before = heard.started.size()] { return heard.started.size() > before; });
  }

  std::string store_;
  std::chrono::milliseconds lease_;
  std::chrono::milliseconds timeout_;
  std::vector<std::chrono::seconds> skews_;
  std::string variable_;
  dice random_{0};
  line_pipe output_;
  std::vector<std::unique_ptr<child>> instances_;
  int serial_ = 0;
};

}  // namespace support
