// Runs every interleaving of a few calls on one deadline of a real scheduler, while its clock ticks.
// docs/contributing.md says what is checked.
#include "interleavings/conductor.hpp"
// It must come first.

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <knell/scheduler.hpp>

#include "interleavings/model.hpp"

namespace interleavings {
namespace {

using program = std::vector<operation>;  // one thread's calls

struct scenario {
  std::vector<program> threads;
  tick last_tick;
};

constexpr knell::time_point at(tick time) { return knell::time_point(time); }

// One run, as far as it has got. After the threads come a poll and a read, past every due time.
class execution {
 public:
  execution(const scenario& plan, const std::vector<std::size_t>& schedule) {
    deadline_ = scheduler_.at(at(tick(1)), [this, held = captures_] {
      ++handler_runs_;
      require(!is_disowned_, "a handler does not start once its scoped_deadline is gone");
      threads_.await_turn();
      require(!is_disowned_, "a handler is not running once its scoped_deadline is gone");
    });
    for (const program& each : plan.threads) {
      const std::size_t first = calls_.size();
      for (const operation what : each) calls_.push_back({what});
      threads_.add([this, first, end = calls_.size()] {
        for (std::size_t i = first; i < end; ++i) make_call(i);
      });
    }
    threads_.add([this, last = plan.last_tick] {
      while (now_ < last) {
        threads_.await_turn();
        ++now_;
      }
    });
    for (const std::size_t which : schedule) step(which);
  }
  execution(const execution&) = delete;
  execution& operator=(const execution&) = delete;

  ~execution() {
    for (auto next = ready(); !next.empty(); next = ready()) threads_.step(next.front());
  }

  [[nodiscard]] std::vector<std::size_t> ready() const { return threads_.ready(); }
  [[nodiscard]] const std::vector<std::size_t>& schedule() const { return schedule_; }
  [[nodiscard]] std::string state() const { return threads_.state(); }

  void step(std::size_t which) {
    schedule_.push_back(which);
    threads_.step(which);
  }

  // Once no thread is ready.
  void check() {
    require(returned_ + 1 == 1U << calls_.size(), "no call waits forever");
    now_ = tick(3);
    for (const operation what : {operation::poll, operation::read}) {
      calls_.push_back({what, perform(what), returned_, now_, now_});
      returned_ = (returned_ << 1U) + 1;
    }
    const auto due = std::chrono::duration_cast<tick>(deadline_.due().time_since_epoch());
    require(can_be_ordered(calls_, due), "the answers are the rule's, for some order of the calls");
    const int expiries = calls_.back().answer == "expired" ? 1 : 0;
    require(handler_runs_ == expiries || (is_disowned_ && handler_runs_ == 0),
            "the handler runs once, if it expires and is not disowned");
    require(std::ranges::count(calls_, "1", &call::answer) == handler_runs_, "a poll counts what it ran");
    require(captures_.use_count() == 1, "the handler's captures are released");
    require(scheduler_.pending() == 0 && !scheduler_.next_wake(), "nothing is left pending");
  }

 private:
  struct clock {
    execution* of;

    [[nodiscard]] knell::time_point now() const {
      of->threads_.await_turn();
      of->threads_.saw(of->now_.count());
      return at(of->now_);
    }
  };

  // A call spans from its first access to its last. That is the least room that the check can be given.
  void make_call(std::size_t index) {
    threads_.before_next_access([this, index] {
      calls_[index].follows = returned_;
      calls_[index].began = now_;
      threads_.saw(returned_);
      threads_.saw(now_.count());
    });
    std::string answer = perform(calls_[index].what);
    calls_[index].answer = std::move(answer);
    calls_[index].ended = now_;
    threads_.saw(now_.count());
    returned_ |= 1U << index;
  }

  std::string perform(operation what) {
    if (what == operation::settle) return to_string(deadline_.settle());
    if (what == operation::cancel) return to_string(deadline_.cancel());
    if (what == operation::read) return to_string(deadline_.state());
    if (what == operation::poll) return std::to_string(scheduler_.poll());
    if (what == operation::disown) {
      static_cast<void>(knell::scoped_deadline(deadline_));
      is_disowned_ = true;
      return "";
    }
    return to_string(deadline_.reschedule(at(target_of(what))));
  }

  // It does not unwind, since a scheduler that has gone wrong may not survive that.
  void require(bool holds, const char* promise) const {
    if (holds) return;
    std::cerr << "broken: " << promise << '\n';
    for (const call& each : calls_) {
      std::cerr << "  " << name_of(each.what) << ", from tick " << each.began.count() << " to "
                << each.ended.count() << ": " << each.answer << '\n';
    }
    std::cerr << "The threads took these turns, and the highest is the clock: ";
    for (const std::size_t which : schedule_) std::cerr << which;
    std::cerr << '\n';
    std::_Exit(1);
  }

  conductor threads_;
  tick now_{0};
  std::shared_ptr<int> captures_ = std::make_shared<int>();
  int handler_runs_ = 0;
  bool is_disowned_ = false;
  knell::scheduler scheduler_{clock{this}};
  knell::deadline deadline_;
  std::vector<call> calls_;
  call_set returned_ = 0;
  std::vector<std::size_t> schedule_;
};

// Depth first. A fiber cannot be copied, so each branch but the first is reached by running again from the
// start.
class explorer {
 public:
  explicit explorer(const scenario& plan)
      : plan_(plan), run_(std::make_unique<execution>(plan, std::vector<std::size_t>())) {}

  // How many interleavings go on from here. A state that was met before is not searched again.
  double search() {
    std::string state = run_->state();
    if (const auto known = futures_.find(state); known != futures_.end()) return known->second;
    const std::vector<std::size_t> choices = run_->ready();
    const std::vector<std::size_t> here = run_->schedule();
    double futures = choices.empty() ? 1 : 0;
    if (choices.empty()) run_->check();
    for (const std::size_t which : choices) {
      if (which != choices.front()) {
        run_.reset();
        run_ = std::make_unique<execution>(plan_, here);
      }
      run_->step(which);
      futures += search();
    }
    return futures_[std::move(state)] = futures;
  }

  [[nodiscard]] std::size_t states() const { return futures_.size(); }

 private:
  const scenario& plan_;
  std::unique_ptr<execution> run_;
  std::unordered_map<std::string, double> futures_;
};

constexpr std::array operations{operation::settle, operation::cancel, operation::postpone, operation::hasten,
                                operation::read,   operation::poll,   operation::disown};

std::vector<program> programs_of(std::size_t calls) {
  if (calls == 0) return {{}};
  std::vector<program> all;
  for (const program& start : programs_of(calls - 1)) {
    for (const operation last : operations) all.emplace_back(start).push_back(last);
  }
  return all;
}

// Every way to give the threads that many calls each, but for swapping two threads.
std::vector<std::vector<program>> casts_of(std::string_view shape) {
  if (shape.empty()) return {{}};
  std::vector<std::vector<program>> all;
  for (const std::vector<program>& start : casts_of(shape.substr(1))) {
    for (const program& last : programs_of(static_cast<std::size_t>(shape.front() - '0'))) {
      const bool is_swap = !start.empty() && start.back().size() == last.size() && last < start.back();
      if (!is_swap) all.emplace_back(start).push_back(last);
    }
  }
  return all;
}

void explore(std::string_view shape, tick last_tick) {
  double interleavings = 0;
  std::size_t states = 0;
  const std::vector<std::vector<program>> casts = casts_of(shape);
  for (const std::vector<program>& threads : casts) {
    const scenario plan{threads, last_tick};
    explorer all(plan);
    interleavings += all.search();
    states += all.states();
  }
  std::cout << "Every promise held in " << casts.size() << " sets of calls: " << states << " states, "
            << interleavings << " interleavings.\n";
}

}  // namespace
}  // namespace interleavings

int main(int argc, char** argv) {
  const std::string_view shape = argc == 3 ? argv[1] : "";
  const std::string_view ticks = argc == 3 ? argv[2] : "";
  if (shape.empty() || shape.size() > 3 || shape.find_first_not_of("12") != std::string_view::npos ||
      (ticks != "1" && ticks != "2")) {
    std::cerr << "usage: explore SHAPE TICKS\n\n"
                 "  SHAPE  a digit for each of up to three threads: its 1 or 2 calls, as in 111 or 22\n"
                 "  TICKS  1: the clock reaches the deadline. 2: it then reaches the postponed one\n";
    return 1;
  }
  interleavings::explore(shape, interleavings::tick(ticks.front() - '0'));
}
