// The handlers that one instance has declared.
//
// Threads: one thread declares the handlers, before seal(). From then on they are only read.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <knell/detail/format/encoding.hpp>
#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/model/outbox.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/handler.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// The input of one attempt. It is a copy, because the handler runs under no lock.
struct assignment {
  std::string key;
  std::shared_ptr<const std::string> payload;
  any_record record;
  task_id id;
  int attempt;
  stop_signal stop;
};

// A function that applies the answer of a last check or a pick to the record. For an effect it is empty.
using amendment = std::function<void(any_record&, const transition_context&)>;

// Receives the result of an asynchronous attempt. If it is destroyed without a result, the attempt has
// failed.
using result_receiver = receiver<amendment>;

// Exactly one of the two is set.
struct task_handler {
  std::function<amendment(assignment)> blocking{};
  std::function<void(assignment, std::shared_ptr<result_receiver>)> asynchronous{};
};

inline std::string describe(trigger on, const std::string& name) {
  if (is_question(on)) return on == trigger::pick ? "pick" : "the last check";
  return std::string("the ").append(name_of(on)).append(" effect ").append(in_quotes(name));
}

class handlers {
 public:
  void declare(effect_spec what, task_handler run) {
    if (!is_question(what.on)) check_text("an effect's name", what.name, max_name_size);
    if (sealed_) {
      fail<std::logic_error>("knell: " + describe(what.on, what.name) +
                             " comes too late: declare it before the first request, poll or driver");
    }
    require(find(what.on, what.name) == nullptr, describe(what.on, what.name) + " is declared twice");
    if (!is_question(what.on)) effects_.push_back(what);
    entries_.push_back({std::move(what), std::move(run)});
  }

  // Adds a note (see effect_spec) to the records that this instance opens. Call it after declare() for the
  // effect that the note describes.
  void add_note(effect_spec note) { effects_.push_back(std::move(note)); }

  // Destroys the handlers and what they have captured. No handler may be running.
  void clear() noexcept { entries_.clear(); }

  void seal() noexcept { sealed_.store(true, std::memory_order_relaxed); }

  [[nodiscard]] const task_handler* find(trigger on, const std::string& name) const {
    const auto found = std::ranges::find_if(
        entries_, [&](const entry& each) { return each.what.on == on && each.what.name == name; });
    return found == entries_.end() ? nullptr : &found->run;
  }

  [[nodiscard]] bool can_run(const task& owed) const { return find(owed.id.on, owed.id.name) != nullptr; }
  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  [[nodiscard]] bool has(trigger on) const { return std::ranges::count(effects_, on, &effect_spec::on) > 0; }
  [[nodiscard]] bool any_blocks() const {
    return std::ranges::any_of(entries_, [](const entry& each) { return each.run.blocking != nullptr; });
  }
  [[nodiscard]] std::span<const effect_spec> effects() const noexcept { return effects_; }

 private:
  struct entry {
    effect_spec what;
    task_handler run;
  };

  std::vector<entry> entries_;
  std::vector<effect_spec> effects_;  // the entries that are effects and not questions, plus their notes
  std::atomic<bool> sealed_{false};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
