// A worker's turn with one batch of records, in rounds. One commit stores the last round's results, gives
// back the records that are done, and counts the attempts of the next round. Then those attempts run.
//
// Invariant: a handler starts only after its attempt is stored, under a lease that has nine tenths left.
// Threads: one thread runs it; any may call keep_alive(). `mutex_` guards the rest of its state. It is held
// across calls to the store, and never across a handler or on_error.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/failure.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/detail/util/scope_exit.hpp>
#include <knell/detail/worker/handlers.hpp>
#include <knell/detail/worker/holding.hpp>
#include <knell/detail/worker/worker_context.hpp>
#include <knell/statistics.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class shift {
 public:
  // Rows that are not yet under `lease` are taken by the first commit, unless another worker is quicker.
  shift(worker_context& at, lease_id lease, std::vector<row> rows) : at_(at), lease_(lease) {
    records_.reserve(rows.size());
    for (row& each : rows) in_flight_.push_back(&records_.emplace_back(at.place.kind, std::move(each)));
  }

  // False once every record is given back.
  bool begin_round() {
    const scope_exit tell([this] { report(); });
    const std::scoped_lock lock(mutex_);
    turns_.clear();
    if (!renewed_at_) renewed_at_ = at_.now();
    commit(std::exchange(in_flight_, {}), step::begin_together);
    while (turns_.empty()) {
      holding* const lone = least_suspect();
      if (lone == nullptr) return false;
      commit({lone}, step::begin_any);
    }
    return true;
  }

  void run_round() {
    for (const turn& next : turns_) {
      const scope_exit tell([this] { report(); });
      if (auto work = assign(next)) perform(*next.of, std::move(*work));
    }
  }

  void keep_alive() {
    const std::scoped_lock lock(mutex_);
    renew_if_worn();
  }

 private:
  using batch = std::vector<holding*>;
  using draft = lease_draft;
  using fate = typename draft::fate;

  struct turn {
    holding* of;
    task_id id;
  };

  holding* least_suspect() {
    holding* least = nullptr;
    for (holding& each : records_) {
      if (!each.held || !each.alone_attempts) continue;
      if (least == nullptr || each.alone_attempts < least->alone_attempts) least = &each;
    }
    return least;
  }

  void renew_if_worn() {
    const time_point now = at_.now();
    if (!renewed_at_ || time_until(now, *renewed_at_) < at_.options.lease.get() / 10) return;
    batch all;
    all.reserve(records_.size());
    for (holding& each : records_) all.push_back(&each);
    commit(std::move(all), step::renew);
    renewed_at_ = now;
  }

  void commit(batch which, step purpose) {
    for (drop_lost(which); !which.empty(); drop_lost(which)) {
      which = try_commit(which, purpose);
      reload(which);
    }
  }

  static void drop_lost(batch& which) {
    std::erase_if(which, [](const holding* each) { return !each->held; });
  }

  // Returns those that another write reached first.
  batch try_commit(const batch& which, step purpose) {
    const time_point now = at_.now();
    std::vector<draft> drafts;
    drafts.reserve(which.size());
    std::vector<const row*> to_write;
    std::vector<const row*> to_erase;
    for (holding* const each : which) {
      drafts.push_back(each->draw_up(purpose, lease_, at_.declared, at_.options, now));
      (drafts.back().then == fate::erase ? to_erase : to_write).push_back(&each->stored);
    }
    // Erasing comes first, so that its failure does not strand attempts that were just counted.
    const auto erased = to_erase.empty() ? std::vector<bool>() : at_.storage.erase(at_.place, to_erase);
    const auto versions =
        to_write.empty() ? std::vector<row_version>() : at_.storage.write(at_.place, to_write);

    batch refused;
    auto next_erased = erased.begin();
    auto next_version = versions.begin();
    for (std::size_t i = 0; i < which.size(); ++i) {
      holding& each = *which[i];
      const bool erasing = drafts[i].then == fate::erase;
      const row_version version = erasing ? row_version::none : *next_version++;
      if (erasing ? !*next_erased++ : version == row_version::none) {
        refused.push_back(&each);
        continue;
      }
      each.stored.version = version;
      accept(each, std::move(drafts[i]), purpose, now);
    }
    return refused;
  }

  void accept(holding& each, draft written, step purpose, time_point now) {
    tell_of(each.stored.key, written);
    each.held = written.then == fate::keep;
    each.results.clear();
    if (!each.record) return;
    at_.counters.count_expiry(*each.record, written.record, now);
    each.record = std::move(written.record);
    if (purpose == step::renew) return;

    each.alone_attempts = written.alone_attempts;
    if (written.begun.empty()) return;
    ++each.rounds;
    in_flight_.push_back(&each);
    for (task_id& id : written.begun) turns_.push_back({&each, std::move(id)});
  }

  // A record that is no longer under our lease is let go, with whatever we had to add to it.
  void reload(const batch& which) {
    if (which.empty()) return;
    std::vector<std::string_view> keys;
    keys.reserve(which.size());
    for (const holding* const each : which) keys.push_back(each->stored.key);
    snapshot loaded = at_.storage.load(at_.place, keys, intent::read);
    for (std::size_t i = 0; i < which.size(); ++i) {
      holding& each = *which[i];
      std::optional<row>& found = loaded.rows[i];
      if (found && found->lease == lease_) {
        each.reload(std::move(*found));
        continue;
      }
      each.held = false;
      if (each.rounds == 0) continue;
      at_.counters.add(&statistics::leases_lost);
      errors_.push_back(
          failure(at_.about(each.stored.key) +
                  "this worker's lease ran out and another took over, so an effect may run twice"));
    }
  }

  // Empty if the task is no longer ours to run, or no longer worth running.
  std::optional<assignment> assign(const turn& next) {
    const std::scoped_lock lock(mutex_);
    holding& each = *next.of;
    renew_if_worn();
    if (each.held && is_perishable(next.id.on)) reload({&each});
    if (!each.held || !each.record) return std::nullopt;

    any_record record = *each.record;
    if (is_perishable(next.id.on)) record.tend({at_.now(), at_.declared.effects()});
    const task* const owed = record.owed().find(next.id);
    if (owed == nullptr) return std::nullopt;
    const int attempt = owed->attempts;
    return assignment{each.stored.key, each.stored.payload, std::move(record), next.id, attempt};
  }

  void perform(holding& each, assignment work) {
    attempt_result result{work.id, work.attempt, std::nullopt, nullptr};
    const task_handler& handler = *at_.declared.find(result.id.on, result.id.name);
    at_.counters.add(&statistics::attempts);
    if (result.attempt > 1) at_.counters.add(&statistics::retries);
    const std::exception_ptr error = attempt([&] { result.answer = handler(std::move(work)); });

    const std::scoped_lock lock(mutex_);
    if (error) {
      const std::string& message = result.error.emplace(message_of(error));
      at_.counters.add(&statistics::failures);
      errors_.push_back(failure(at_.about(each.stored.key) + describe(result.id.on, result.id.name) +
                                    " failed on attempt " + std::to_string(result.attempt) + ": " + message,
                                error));
    }
    each.results.push_back(std::move(result));
  }

  void tell_of(const std::string& key, const draft& written) {
    if (written.then == fate::set_aside) {
      at_.counters.add(&statistics::parked);
      errors_.push_back(std::make_exception_ptr(at_.corruption(key, ", and is set aside among the parked")));
    }
    for (const task& owed : written.newly_parked) {
      at_.counters.add(&statistics::parked);
      errors_.push_back(failure(at_.about(key) + describe(owed.id.on, owed.id.name) +
                                " is parked after attempt " + std::to_string(owed.attempts) + ": " +
                                owed.error));
    }
    // Once a batch, since a backlog would repeat it for every record.
    for (const task_id& id : written.lacking) {
      const auto [name, is_new] = lacking_.insert(describe(id.on, id.name));
      if (!is_new) continue;
      errors_.push_back(failure(at_.about(key) + "this instance has no handler for " + *name +
                                ", which stays owed until one that has it polls"));
    }
  }

  void report() noexcept {
    std::unique_lock lock(mutex_);
    const std::vector<std::exception_ptr> errors = std::exchange(errors_, {});
    lock.unlock();
    for (const std::exception_ptr& error : errors) at_.port.errors.report(error);
  }

  worker_context& at_;
  const lease_id lease_;
  std::vector<turn> turns_;  // only the running thread touches it: a renewal begins nothing

  std::mutex mutex_;
  std::vector<holding> records_;
  batch in_flight_;                       // those that the next round has to look at
  std::optional<time_point> renewed_at_;  // no later than the oldest lease was written
  std::vector<std::exception_ptr> errors_;
  std::set<std::string> lacking_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
