// A memory_store behind a bad network. An operation may fail before it is done, fail after, or time out and
// be done much later, and a row may be locked. The judges are shown every commit.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <knell/detail/records/format/encoding.hpp>
#include <knell/store.hpp>
#include <knell/store/memory.hpp>

#include "simulation/stage.hpp"

namespace simulation {

using knell::detail::if_locked;
using knell::detail::row;
using knell::detail::row_version;
using knell::detail::topic_id;
using knell::detail::topic_ref;
using knell::detail::topic_revision;

class witness {
 public:
  virtual void written(const row& stored, const caller& by) = 0;
  virtual void erased(const row& stored, const caller& by) = 0;
  virtual void refused(const row& /*sent*/, const caller& /*by*/) {}
  virtual void ruled(const std::string& /*body*/, const caller& /*by*/) {}
  virtual void logged_starts(const caller& /*by*/) {}

  // Returns a function that makes the witness forget all that the store has been told since.
  virtual std::function<void()> back_up() = 0;

 protected:
  ~witness() = default;
};

// It is its own backend.
class faulty_store final : public knell::detail::store_backend,
                           public knell::detail::joinable,
                           public knell::store {
 public:
  using witnesses = std::vector<witness*>;

  faulty_store(stage& world, witnesses of_orders, witnesses of_jobs)
      : store(std::shared_ptr<store_backend>(std::shared_ptr<void>(), this)),
        world_(world),
        of_orders_(std::move(of_orders)),
        of_jobs_(std::move(of_jobs)) {}

  time_point now() override { return world_.now(); }
  [[nodiscard]] time_point steady_now() const override { return time_point(world_.elapsed()); }

  [[nodiscard]] knell::detail::store_capabilities capabilities() const override {
    const bool is_own = world_.script.remote && !in_transaction();
    return {.inserts_unread = world_.script.remote,
            .writes_beside_user = is_own,
            .overlaps_commits = is_own,
            .has_one_writer = !world_.script.remote};
  }

  [[nodiscard]] joinable* borrowed() override { return in_transaction() ? this : nullptr; }
  [[nodiscard]] bool in_transaction() const override {
    return world_.is_alive() && world_.current().with_commit;
  }

  knell::detail::topic_row load_topic(const topic_id& place, knell::detail::intent next) override {
    return read([&] { return truth()->load_topic(place, next); });
  }

  topic_revision write_topic(const topic_id& place, topic_revision expected, std::string_view body) override {
    topic_ref known{place, expected};
    return commit(known, [this, sent = std::string(body)](topic_ref& topic, const caller& by) {
      if (by.rolls_back) return topic_revision{1};
      const topic_revision next = truth()->write_topic(topic.id, topic.revision, sent);
      world_.say(next == topic_revision::none ? "may not write" : "writes", " the rules of ", topic.id.topic);
      if (next == topic_revision::none) return next;
      for (witness* const judge : witnesses_of(topic.id)) judge->ruled(sent, by);
      return next;
    });
  }

  knell::detail::snapshot load(topic_ref& topic, std::span<const std::string_view> keys,
                               knell::detail::intent intent) override {
    return read([&] { return knell::detail::snapshot{truth().load(topic, keys, intent).rows, now()}; });
  }

  std::vector<row_version> write(topic_ref& known, std::span<const row* const> rows,
                                 if_locked locked) override {
    std::vector<time_point> asked_at;
    for (const row* const each : rows) asked_at.push_back(world_.earliest_request(each->key));
    if (locked == if_locked::try_once && rows.size() > 1) world_.count("requests share a commit");
    return commit(known, [this, locked, asked_at, sent = copies(rows)](topic_ref& topic, const caller& by) {
      std::vector<row_version> versions(sent.size(), by.rolls_back ? row_version{1} : row_version::none);
      if (by.rolls_back || is_outdated(topic)) return versions;
      for (std::size_t i = 0; i < sent.size(); ++i) {
        caller on_behalf = by;
        on_behalf.earliest = std::min(by.earliest, asked_at[i]);
        versions[i] = write_one(topic, sent[i], locked, on_behalf);
      }
      return versions;
    });
  }

  std::vector<bool> erase(topic_ref& known, std::span<const row* const> rows, if_locked locked) override {
    return commit(known, [this, locked, sent = copies(rows)](topic_ref& topic, const caller& by) {
      if (is_outdated(topic)) return std::vector<bool>(sent.size());
      std::vector<bool> gone;
      for (const row& each : sent) {
        const row* const one = &each;
        gone.push_back(!skips(locked) && truth()->erase(topic, {&one, 1}, locked).front());
        world_.say(gone.back() ? "erases " : "may not erase ", each.key);
        if (!gone.back()) continue;
        for (witness* const judge : witnesses_of(topic.id)) judge->erased(each, by);
      }
      return gone;
    });
  }

  std::vector<std::vector<row>> due(topic_ref& topic, const knell::detail::due_terms& terms) override {
    return read([&] { return truth()->due(topic, terms); });
  }

  std::vector<time_point> first_wakes(topic_ref& topic,
                                      std::span<const knell::detail::stretch> stretches) override {
    return read([&] { return truth()->first_wakes(topic, stretches); });
  }

  std::vector<row> scan(topic_ref& topic, const knell::detail::selection& which, std::string_view after,
                        std::size_t limit) override {
    return read([&] { return truth()->scan(topic, which, after, limit); });
  }

  std::size_t count(topic_ref& topic, const knell::detail::selection& which) override {
    return read([&] { return truth()->count(topic, which); });
  }

  // Returns a function that puts the store and its witnesses back as they are now. No call may be under way
  // then.
  std::function<void()> back_up() {
    std::vector<std::function<void()>> parts{[this] {
      delayed_.clear();
      truth_ = std::make_unique<knell::memory_store>();
    }};
    for (const topic_id& id : {topic_id{"ledger", "orders"}, topic_id{"offers", "jobs"}}) {
      for (witness* const judge : witnesses_of(id)) parts.push_back(judge->back_up());
      const knell::detail::topic_row rules = truth()->load_topic(id, knell::detail::intent::read);
      if (rules.revision == topic_revision::none) continue;
      std::vector<row> rows;
      for (const std::string& state : knell::detail::state_names(id.kind)) {
        topic_ref any{id};
        for (row& each : truth()->scan(any, {knell::detail::selection::mark::state, state}, "", 1000))
          rows.emplace_back(std::move(each)).version = row_version::none;
      }
      parts.emplace_back([this, id, rules, rows] {
        topic_ref topic{id, truth()->write_topic(id, topic_revision::none, rules.body)};
        truth()->write(topic, pointers_to(rows), if_locked::wait);
      });
    }
    return [parts] {
      for (const auto& restore : parts) restore();
    };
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
  knell::store& truth() { return *truth_; }

  row_version write_one(topic_ref& topic, const row& sent, if_locked locked, const caller& by) {
    const row* const one = &sent;
    const bool is_skipped = skips(locked);
    const row_version version =
        is_skipped ? row_version::none : truth()->write(topic, {&one, 1}, locked).front();
    const bool taken = version != row_version::none;
    world_.say(taken ? "writes " : "may not write ", sent.key, " as ", sent.state, " in lane ",
               static_cast<int>(sent.in));
    if (!taken && !is_skipped) world_.count("a write loses its race");
    for (witness* const judge : witnesses_of(topic.id)) {
      if (sent.state != "rate") {
        taken ? judge->written(sent, by) : judge->refused(sent, by);
      } else if (taken) {
        judge->logged_starts(by);
      }
    }
    if (taken && by.with_commit) by.with_commit();
    return version;
  }

  witnesses& witnesses_of(const topic_id& place) { return place.kind == "ledger" ? of_orders_ : of_jobs_; }

  bool is_outdated(topic_ref& topic) {
    const topic_revision stored = truth()->load_topic(topic.id, knell::detail::intent::read).revision;
    if (std::exchange(topic.revision, stored) == stored) return false;
    world_.count("a write meets newer rules");
    return true;
  }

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

  template <std::invocable<topic_ref&, const caller&> Operation>
  std::invoke_result_t<Operation, topic_ref&, const caller&> commit(topic_ref& topic,
                                                                    const Operation& operation) {
    world_.step();
    if (strikes()) {
      if (world_.luck.one_in(2)) fail("an error comes before a commit", false);
      delayed_.emplace_back([operation, id = topic.id, known = topic.revision, by = world_.current()] {
        topic_ref late{id, known};
        operation(late, by);
      });
      fail("a commit times out", true);
    }
    auto result = operation(topic, world_.current());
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
  std::unique_ptr<knell::memory_store> truth_ = std::make_unique<knell::memory_store>();
  std::vector<std::function<void()>> delayed_;
};

}  // namespace simulation
