// A memory_store behind a bad network. An operation may fail before it is done, fail after, or time out and
// be done much later. The judges are shown every commit.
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

using knell::detail::row;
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
  faulty_store(stage& world, witness& of_orders, witness& of_jobs)
      : world_(world), of_orders_(of_orders), of_jobs_(of_jobs) {}

  time_point now() override { return world_.now(); }
  [[nodiscard]] bool remote() const override { return world_.script.remote; }

  knell::detail::snapshot load(const topic_id& place, std::span<const std::string_view> keys,
                               knell::detail::intent intent) override {
    return read([&] { return knell::detail::snapshot{truth_.load(place, keys, intent).rows, now()}; });
  }

  std::vector<knell::detail::row_version> write(const topic_id& place,
                                                std::span<const row* const> rows) override {
    return commit([this, place, sent = copies(rows)](const caller& by) {
      auto versions = truth_.write(place, addresses(sent));
      for (std::size_t i = 0; i < sent.size(); ++i) {
        const bool taken = versions[i] != knell::detail::row_version::none;
        world_.say(taken ? "writes " : "may not write ", sent[i].key, " as ", sent[i].state);
        taken ? witness_of(place).written(sent[i], by) : world_.count("a write loses its race");
      }
      return versions;
    });
  }

  std::vector<bool> erase(const topic_id& place, std::span<const row* const> rows) override {
    return commit([this, place, sent = copies(rows)](const caller& by) {
      std::vector<bool> gone = truth_.erase(place, addresses(sent));
      for (std::size_t i = 0; i < sent.size(); ++i) {
        world_.say(gone[i] ? "erases " : "may not erase ", sent[i].key);
        if (gone[i]) witness_of(place).erased(sent[i], by);
      }
      return gone;
    });
  }

  std::vector<row> claim(const topic_id& place, const knell::detail::claim_terms& terms) override {
    return commit([this, place, terms](const caller& /*by*/) {
      std::vector<row> claimed = truth_.claim(place, terms);
      for (const row& each : claimed) world_.say("claims ", each.key);
      return claimed;
    });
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
  witness& witness_of(const topic_id& place) { return place.kind == "ledger" ? of_orders_ : of_jobs_; }

  bool strikes() { return world_.luck.one_in(world_.faults.store_error); }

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

  static std::vector<const row*> addresses(const std::vector<row>& rows) {
    std::vector<const row*> all;
    all.reserve(rows.size());
    for (const row& each : rows) all.push_back(&each);
    return all;
  }

  stage& world_;
  witness& of_orders_;
  witness& of_jobs_;
  knell::memory_store truth_;
  std::vector<std::function<void()>> delayed_;
};

}  // namespace simulation
