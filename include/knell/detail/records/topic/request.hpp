// A request as a value: the key, and the pure transition that answers it. A blocking call and an awaited one
// make the same value, and differ only in the ticket with which they wait for its answer.
//
// Invariant: a request refers to the text that it was made from, which must outlive it.
// Threads: a ticket is used by one thread at a time, which the combiner chooses; only cancel() is
// thread-safe.
#pragma once

#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

struct job;
struct record;

namespace detail {

class request_try;
class timeout_or_time;
struct entry;
struct transition_context;

// What a request may do to its key. Each needs more of the topic than the one before.
enum class aim { read, change, open };

struct request_head {
  std::string_view key;
  aim does = aim::change;
  std::size_t payload_size = 0;
};

// The transition is made again whenever its write loses a race.
template <class Answer>
struct keyed_request : request_head {
  std::function<Answer(entry&, const transition_context&, const request_try&)> transition;
};

// Each of these throws if an argument is invalid, and does no I/O. Their bodies are in impl/.
struct ledger_requests {
  static keyed_request<verdict> open(std::string_view key, const timeout_or_time& due,
                                     std::string_view payload);
  static keyed_request<verdict> settle(std::string_view key, std::string_view event_id,
                                       std::optional<saturating_time> happened_at);
  static keyed_request<verdict> cancel(std::string_view key);
  static keyed_request<verdict> reschedule(std::string_view key, saturating_time due,
                                           std::optional<saturating_time> expected_due);
  static keyed_request<verdict> amend(std::string_view key, std::string_view payload);
  static keyed_request<std::optional<record>> find(std::string_view key);
};

struct offer_requests {
  static keyed_request<verdict> open(std::string_view key, std::string_view payload);
  static keyed_request<verdict> accept(std::string_view key, std::string_view contractor);
  static keyed_request<verdict> decline(std::string_view key, std::string_view contractor);
  static keyed_request<verdict> release(std::string_view key, std::string_view contractor);
  static keyed_request<verdict> withdraw(std::string_view key);
  static keyed_request<std::optional<job>> find(std::string_view key);
};

// A slot in the combiner is taken for as long as anybody shares it, but only until this time.
using slot_share = std::shared_ptr<const time_point>;

// A request from when it is made until it is answered. The defaults are those of a caller that blocks.
class request_ticket : public request_head {
 public:
  request_ticket(const request_ticket&) = delete;
  request_ticket& operator=(const request_ticket&) = delete;
  virtual ~request_ticket() = default;

  bool is_awaited = false;       // so it has no thread of its own
  time_point called_at = never;  // on the ledger's steady clock; `never` if it is not queued
  std::exception_ptr error;      // if this is set, the answer means nothing

  // The combiner's mutex guards these, by which a caller that blocks learns of its turn or its answer.
  bool is_done = false;
  std::condition_variable moved;
  slot_share slot;

  // Returns false if the request has been cancelled. Otherwise it no longer can be.
  virtual bool try_begin() { return true; }
  virtual void cancel() {}
  virtual void apply(entry& found, const transition_context& here, const request_try& loaded) = 0;
  [[nodiscard]] virtual std::optional<verdict> given_verdict() const = 0;

  // Called once the answer is final. It runs no user code.
  virtual void finish() {}

 protected:
  request_ticket() = default;
};

template <class Answer>
class ticket_for : public request_ticket {
 public:
  Answer answer{};

  void ask(keyed_request<Answer> asked) {
    static_cast<request_head&>(*this) = asked;
    transition_ = std::move(asked.transition);
  }

  void apply(entry& found, const transition_context& here, const request_try& loaded) final {
    answer = transition_(found, here, loaded);
  }

  [[nodiscard]] std::optional<verdict> given_verdict() const final {
    if constexpr (std::same_as<Answer, verdict>) return answer;
    return std::nullopt;
  }

 private:
  decltype(keyed_request<Answer>::transition) transition_;
};

}  // namespace detail
}  // namespace knell::inline KNELL_DETAIL_ABI
