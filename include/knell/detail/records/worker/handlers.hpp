// The handlers that one instance has declared.
//
// Threads: one thread adds the handlers, before the first request or poll. From then on they are only read.
#pragma once

#include <algorithm>
#include <concepts>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/checks.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/records/model/any_record.hpp>
#include <knell/detail/records/model/outbox.hpp>
#include <knell/detail/records/model/topic_rules.hpp>
#include <knell/detail/records/types/any_handler.hpp>
#include <knell/handler.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// The input of one attempt. What it shares never changes, because the handler runs under no lock.
struct assignment {
  std::string key;
  std::shared_ptr<const std::string> payload;
  std::shared_ptr<const any_record> record;
  task_id id;
  int attempt;
  stop_signal stop{};
  std::shared_ptr<const topic_rules> rules{};
};

inline std::string idempotency_key_of(const assignment& work) {
  return work.record->owed().idempotency_key(*work.record->owed().find(work.id));
}

// A function that applies the answer of a last check or a pick to the record. For an effect it is empty.
using amendment = std::function<void(any_record&, const transition_context&)>;

// Receives the result of an asynchronous attempt. If it is destroyed without a result, the attempt has
// failed.
using result_receiver = receiver<amendment>;

// Exactly one of the first two is set.
struct task_handler {
  std::function<amendment(assignment)> blocking{};
  std::function<void(assignment, std::shared_ptr<result_receiver>)> asynchronous{};
  std::optional<retry_policy> retry{};  // in place of the worker's
  std::optional<duration> timeout{};
};

class handlers {
 public:
  void add(trigger on, std::string name, task_handler run) {
    entries_.push_back({{on, std::move(name)}, std::move(run)});
  }

  // Destroys the handlers and what they have captured. No handler may be running.
  void clear() noexcept { entries_.clear(); }

  [[nodiscard]] const task_handler* find(const task_id& id) const {
    const auto found =
        std::ranges::find_if(entries_, [&](const entry& each) { return each.what.is(id.on, id.name); });
    return found == entries_.end() ? nullptr : &found->run;
  }

  [[nodiscard]] bool any_blocks() const {
    return std::ranges::any_of(entries_, [](const entry& each) { return each.run.blocking != nullptr; });
  }

  [[nodiscard]] duration shortest_timeout(duration shortest) const {
    for (const entry& each : entries_) shortest = (std::min)(shortest, each.run.timeout.value_or(shortest));
    return shortest;
  }

 private:
  struct entry {
    effect_spec what;
    task_handler run;
  };

  std::vector<entry> entries_;
};

// Wraps a user's handler as a task_handler, which the worker can run without knowing the kind of record.
//
// `show` builds the handler's argument from an assignment. `take_in` turns that argument and the handler's
// answer into an amendment, and may throw to fail the attempt.
template <class Subject, class TakeIn, class... Answer>
class answer_receiver final : public receiver<Answer...> {
 public:
  answer_receiver(Subject shown, TakeIn take_in, std::shared_ptr<result_receiver> to)
      : subject(std::move(shown)), take_in_(std::move(take_in)), to_(std::move(to)) {}

  const Subject subject;

  void succeed(Answer... answer) noexcept override {
    const auto error = attempt([&] { to_->succeed(take_in_(subject, std::move(answer)...)); });
    if (error) to_->fail(error);
  }

  void fail(const std::exception_ptr& error) noexcept override {
    if (error) {
      to_->fail(error);
    } else if constexpr (sizeof...(Answer) == 0) {
      succeed();
    } else {
      to_->fail(std::make_exception_ptr(std::logic_error("its completion was given no answer and no error")));
    }
  }

  [[nodiscard]] stop_signal stop() const noexcept override { return to_->stop(); }

 private:
  TakeIn take_in_;
  std::shared_ptr<result_receiver> to_;
};

template <class Subject, class... Answer, std::invocable<assignment> Show,
          std::invocable<const Subject&, Answer...> TakeIn>
task_handler adapt(any_handler<Subject, Answer...> users, const Show& show, const TakeIn& take_in) {
  if (users.blocking) {
    return {.blocking = [call = std::move(users.blocking), show, take_in](assignment work) {
      const Subject subject = show(std::move(work));
      if constexpr (sizeof...(Answer) == 0) {
        call(subject);
        return take_in(subject);
      } else {
        return take_in(subject, call(subject));
      }
    }};
  }
  return {.asynchronous = [call = std::move(users.asynchronous), show, take_in](
                              assignment work, std::shared_ptr<result_receiver> to) {
    const auto done = std::make_shared<answer_receiver<Subject, TakeIn, Answer...>>(show(std::move(work)),
                                                                                    take_in, std::move(to));
    call(done->subject, basic_completion<Answer...>(done));
  }};
}

template <class Effect>
task_handler adapt(any_handler<Effect> users, const std::invocable<assignment> auto& show) {
  require(!users.empty(), "an effect's handler is empty");
  return adapt(std::move(users), show, [](const Effect& /*owed*/) { return amendment(); });
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
