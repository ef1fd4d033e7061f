// A ledger whose slots a test can fill, so that requests queue and then go to the store together.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/detail/records/topic/request.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/ledger.hpp>

#include "support/fixtures.hpp"
#include "support/watched_store.hpp"

namespace support {

// Stops as many calls to a store as it is told to, until it is opened.
class gate {
 public:
  void stop_next() {
    const std::scoped_lock lock(mutex_);
    ++to_stop_;
    is_open_ = false;
  }

  void await_stopped() {
    std::unique_lock lock(mutex_);
    REQUIRE(changed_.wait_for(lock, patience, [this] { return to_stop_ == 0; }));
  }

  void open() {
    const std::scoped_lock lock(mutex_);
    is_open_ = true;
    to_stop_ = 0;
    changed_.notify_all();
  }

  void pass() {
    std::unique_lock lock(mutex_);
    if (to_stop_ == 0) return;
    --to_stop_;
    changed_.notify_all();
    changed_.wait_for(lock, 2 * patience, [this] { return is_open_; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int to_stop_ = 0;
  bool is_open_ = true;
};

// An awaited request that needs no Asio.
class promised final : public knell::detail::ticket_for<knell::verdict> {
 public:
  std::promise<knell::verdict> result;

  void finish() override {
    error ? result.set_exception(std::exchange(error, nullptr)) : result.set_value(answer);
  }
};

struct open_ledger : knell::ledger {
  using knell::ledger::context;
  using knell::ledger::ledger;
};

class busy_ledger {
 public:
  using asking = knell::detail::ledger_requests;
  using answer = std::future<knell::verdict>;

  explicit busy_ledger(std::shared_ptr<knell::store> real, const knell::any_clock& clock)
      : watched(std::move(real)),
        service(watched, "orders", {.clock = clock, .worker = {.on_error = ignore}}) {
    watched.clock = slot_clock;
    watched.before_each_call = [this] { door.pass(); };
  }
  busy_ledger(const busy_ledger&) = delete;
  busy_ledger& operator=(const busy_ledger&) = delete;
  ~busy_ledger() { door.open(); }

  knell::testing::manual_clock slot_clock{t0};  // a slot is lost only when the test moves this
  gate door;
  watched_store watched;

 private:
  std::deque<std::string> texts_;
  // ThreadSanitizer cannot see an exception's count, so a promise must not end on the ledger's thread.
  std::deque<std::shared_ptr<promised>> started_;

 public:
  open_ledger service;

  // A request refers to its text.
  std::string_view kept(std::string text) { return texts_.emplace_back(std::move(text)); }

  answer start(knell::detail::keyed_request<knell::verdict> asked) {
    const auto awaited = started_.emplace_back(std::make_shared<promised>());
    awaited->is_awaited = true;
    awaited->ask(std::move(asked));
    answer result = awaited->result.get_future();
    knell::detail::access::start(service, awaited);
    return result;
  }

  // Makes a blocking call on a thread, and returns once it has queued. The key must have no other request.
  template <class Call>
  auto block(std::string_view key, Call call) {
    auto result = std::async(std::launch::async, std::move(call));
    wait_until("it has queued", [&] { return service.context().requests->first_call(key) != knell::never; });
    return result;
  }

  // Each slot gets a request that writes nothing, and stops at the door.
  void fill_slots() {
    for (std::size_t slot = 0; slot < knell::detail::combiner::slots_for(watched.capabilities()); ++slot) {
      door.stop_next();
      start(asking::cancel(kept("absent " + std::to_string(slot))));
      door.await_stopped();
    }
  }

  std::vector<answer> settle_numbered(int count) {
    std::vector<answer> answers;
    for (const int i : up_to(count))
      answers.push_back(start(asking::settle(kept(std::to_string(i)), "evt", {})));
    return answers;
  }

 private:
  static void ignore(const std::exception_ptr& /*expected*/) {}
};

}  // namespace support
