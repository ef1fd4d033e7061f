// A memory_store behind a bad network. An operation may fail before it is done, fail after, or time out and
// be done much later, and a row may be locked. The judges are shown every commit.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <knell/store.hpp>
#include <knell/store/memory.hpp>

#include "simulation/stage.hpp"

namespace simulation {

using knell::detail::if_locked;
using knell::detail::row;
using knell::detail::row_version;
using knell::detail::topic_id;

class witness {
 public:
  virtual void written(const row& stored, const caller& by) = 0;
  virtual void erased(const row& stored, const caller& by) = 0;

 protected:
  ~witness() = default;
};

class faulty_store final : public knell::store {
 public:
  using witnesses = std::vector<witness*>;

  faulty_store(stage& world, witnesses of_orders, witnesses of_jobs)
      : world_(world), of_orders_(std::move(of_orders)), of_jobs_(std::move(of_jobs)) {}

  time_point now() override { return world_.now(); }
  [[nodiscard]] bool remote() const override { return world_.script.remote; }
  [[nodiscard]] bool borrowed() const override { return in_transaction(); }
  [[nodiscard]] bool in_transaction() const override {
    return world_.is_alive() && world_.current().with_commit;
  }

  knell::detail::snapshot load(const topic_id& place, std::span<const std::string_view> keys,
                               knell::detail::intent intent) override {
    return read([&] { return knell::detail::snapshot{truth_.load(place, keys, intent).rows, now()}; });
  }

  std::vector<row_version> write(const topic_id& place, std::span<const row* const> rows,
                                 if_locked locked) override {
    return commit([this, place, locked, sent = copies(rows)](const caller& by) {
      std::vector<row_version> versions;
      for (const row& each : sent) {
        const row* const one = &each;
        const bool is_skipped = skips(locked);
        versions.push_back(is_skipped ? row_version::none : truth_.write(place, {&one, 1}, locked).front());
        const bool taken = versions.back() != row_version::none;
        world_.say(taken ? "writes " : "may not write ", each.key, " as ", each.state,
                   each.lease == knell::detail::lease_id::none ? "" : ", leased");
        if (!taken && !is_skipped) world_.count("a write loses its race");
        if (!taken) continue;
        for (witness* const judge : witnesses_of(place)) judge->written(each, by);
        if (by.with_commit) by.with_commit();
      }
      return versions;
    });
  }

  std::vector<bool> erase(const topic_id& place, std::span<const row* const> rows,
                          if_locked locked) override {
    return commit([this, place, locked, sent = copies(rows)](const caller& by) {
      std::vector<bool> gone;
      for (const row& each : sent) {
        const row* const one = &each;
        gone.push_back(!skips(locked) && truth_.erase(place, {&one, 1}, locked).front());
        world_.say(gone.back() ? "erases " : "may not erase ", each.key);
        if (!gone.back()) continue;
        for (witness* const judge : witnesses_of(place)) judge->erased(each, by);
      }
      return gone;
    });
  }

  std::vector<row> due(const topic_id& place, const knell::detail::due_terms& terms) override {
    return read([&] { return truth_.due(place, terms); });
  }

  std::optional<time_point> next_wake(const topic_id& place, time_point now) override {
    return read([&] { return truth_.next_wake(place, now); });
  }

  std::vector<row> scan(const topic_id& place, const knell::detail::selection& which, std::string_view after,
                        std::size_t limit) override {
    return read([&] { return truth_.scan(place, which, after, limit); });
  }

  std::size_t count(const topic_id& place, const knell::detail::selection& which) override {
    return read([&] { return truth_.count(place, which); });
  }

  // Does one of the commits that timed out. False if there is none.
  bool land_one() {
    if (delayed_.empty()) return false;
    std::swap(delayed_[world_.luck.below(delayed_.size())], delayed_.back());
    world_.count("a commit lands after its caller gave up");
    delayed_.back()();
    delayed_.pop_back();
    return true;
  }

 private:
  witnesses& witnesses_of(const topic_id& place) { return place.kind == "ledger" ? of_orders_ : of_jobs_; }

  bool strikes() { return world_.luck.one_in(world_.faults.store_error); }

  bool skips(if_locked locked) {
    if (locked == if_locked::wait || !strikes()) return false;
    world_.count("a locked row is skipped");
    return true;
  }

  [[noreturn]] void fail(const char* how, bool may_have_written) {
    world_.count(how);
    throw knell::store_error(knell::store_fault::unavailable, how, may_have_written);
  }

  template <std::invocable Operation>
  std::invoke_result_t<Operation> read(Operation operation) {
    world_.step();
    if (strikes()) fail("a read fails", false);
    auto result = operation();
    world_.step();
    return result;
  }

  template <std::invocable<const caller&> Operation>
  std::invoke_result_t<Operation, const caller&> commit(const Operation& operation) {
    world_.step();
    if (strikes()) {
      if (world_.luck.one_in(2)) fail("an error comes before a commit", false);
      delayed_.emplace_back([operation, by = world_.current()] { operation(by); });
      fail("a commit times out", true);
    }
    auto result = operation(world_.current());
    world_.step();
    if (strikes()) fail("an error comes after a commit", true);
    return result;
  }

  static std::vector<row> copies(std::span<const row* const> rows) {
    std::vector<row> all;
    for (const row* const each : rows) all.push_back(*each);
    return all;
  }

  stage& world_;
  witnesses of_orders_;
  witnesses of_jobs_;
  knell::memory_store truth_;
  std::vector<std::function<void()>> delayed_;
};

}  // namespace simulation
