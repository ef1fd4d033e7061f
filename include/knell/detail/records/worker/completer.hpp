// Makes one commit, which holds the results so far, the lease renewals that are due, and new claims. If a
// request has changed a record in the meantime, the completer reloads that record and writes it again.
//
// A failure to erase is only reported. Any other exception from the store propagates to the caller. No result
// is lost, because the next commit drafts the same results again.
//
// Threads: the caller holds the worker's commit mutex, and may call commit_apart() on a second thread.
#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/worker/monitor.hpp>
#include <knell/detail/records/worker/worker_state.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class completer {
 public:
  completer(topic_context& at, monitor& shared) noexcept : at_(at), shared_(shared) {}

  // When erasing last failed, on the steady clock.
  [[nodiscard]] time_point erase_failed_at() const noexcept { return erase_failed_at_; }

  void commit(const writer& by, claim& offered) {
    const scope_exit settle([this] { shared_.with([](worker_state& state) { state.settle(); }); });
    carry_out(by, offered,
              [&](worker_state& state, const draft_terms& terms) { return state.draft(by, offered, terms); });
  }

  // Stores the results of records that worker_state has set apart.
  void commit_apart(std::span<leased_record* const> finished) {
    claim nothing;
    carry_out({}, nothing, [&](worker_state& state, const draft_terms& terms) {
      return state.redraft({}, finished, terms);
    });
  }

 private:
  void carry_out(
      const writer& by, claim& offered,
      const std::function<std::vector<lease_draft>(worker_state&, const draft_terms&)>& first_drafts) {
    draft_terms terms{{}, at_.rules()};
    terms.now = at_.both_now();
    auto drafts = shared_.with([&](worker_state& state) { return first_drafts(state, terms); });
    while (!drafts.empty()) {
      topic_ref topic{at_.place, terms.topic->revision};
      const std::vector<row_version> versions = write(topic, drafts);
      for (std::size_t i = 0; i < drafts.size(); ++i) {
        if (versions[i] != row_version::none && drafts[i].record)
          at_.waits.tell(drafts[i].next.key, drafts[i].next.state);
      }
      const bool rules_changed = topic.revision != terms.topic->revision;
      const auto refused = shared_.with([&](worker_state& state) {
        return state.written(by, drafts, versions, offered, rules_changed, at_.steady_now());
      });
      if (refused.empty()) return;
      if (rules_changed) {
        terms.topic = at_.refresh();
        terms.now = at_.both_now();
        drafts = shared_.with([&](worker_state& state) { return state.redraft(by, refused, terms); });
        continue;
      }

      std::vector<std::string_view> keys;
      keys.reserve(refused.size());
      for (const leased_record* const each : refused) keys.push_back(each->key);
      auto loaded =
          at_.ask(use::changing, [&](topic_ref& same) { return at_.storage.load(same, keys, intent::read); });
      terms = {{at_.now(loaded.result), at_.steady_now()}, loaded.rules};
      drafts = shared_.with(
          [&](worker_state& state) { return state.reloaded(by, refused, loaded.result.rows, terms); });
    }
  }

  // Returns a version for each draft, or `none` if the store refused it. An erased row reports its old
  // version.
  std::vector<row_version> write(topic_ref& topic, std::vector<lease_draft>& drafts) {
    for (lease_draft& each : drafts) {
      if (each.of->record && at_.must_spare(each.of->key, *each.of->record, each.terms.here()))
        each.then = lease_draft::fate::withhold;
    }
    // Erasing comes first, because it may take a whole timeout to fail, and the write begins attempts.
    const topic_revision known = topic.revision;
    const std::vector<bool> erased = erase(topic, drafts);
    std::vector<row_version> written;
    std::exception_ptr error;
    do {
      const std::vector<const row*> rows = rows_of(drafts, false);
      written.assign(rows.size(), row_version::none);
      error = attempt([&] {
        if (!rows.empty() && topic.revision == known)
          written = at_.storage->write(topic, rows, if_locked::skip);
      });
    } while (error && set_aside_too_large(error, drafts));
    if (error) {
      const bool is_in_doubt = !erased.empty() || may_have_written(error);
      shared_.with([&](worker_state& state) { state.write_failed(drafts, is_in_doubt, at_.steady_now()); });
      std::rethrow_exception(error);
    }

    std::vector<row_version> versions;
    versions.reserve(drafts.size());
    auto next_erased = erased.begin();
    auto next_written = written.begin();
    for (const lease_draft& each : drafts) {
      if (each.then == lease_draft::fate::erase) {
        versions.push_back(*next_erased++ ? each.next.version : row_version::none);
      } else {
        versions.push_back(each.then == lease_draft::fate::withhold ? row_version::none : *next_written++);
      }
    }
    return versions;
  }

  bool set_aside_too_large(const std::exception_ptr& error, std::vector<lease_draft>& drafts) {
    const auto refusal = caught<row_too_large>(error);
    for (lease_draft& each : drafts) {
      if (!refusal || &each.next != refusal->which || !each.too_large.empty()) continue;
      shared_.with([&](worker_state& /*state*/) { each = each.of->set_aside(each.terms, refusal->what()); });
      return true;
    }
    return false;
  }

  // If this fails, the records are stored as finished instead, so that the rest of the commit goes on.
  std::vector<bool> erase(topic_ref& topic, std::vector<lease_draft>& drafts) {
    const std::vector<const row*> rows = rows_of(drafts, true);
    std::vector<bool> erased;
    const std::exception_ptr error = attempt([&] {
      if (!rows.empty()) erased = at_.storage->erase(topic, rows, if_locked::skip);
    });
    if (!error) return erased;
    erase_failed_at_ = at_.steady_now();
    shared_.with([&](worker_state& state) {
      state.reports.add(failure(
          about(at_.place) + "finished records cannot be erased for now: " + message_of(error), error));
      for (lease_draft& each : drafts) {
        if (each.then != lease_draft::fate::erase) continue;
        each.then = lease_draft::fate::release;
        each.of->may_be_released = true;
      }
    });
    return {};
  }

  static std::vector<const row*> rows_of(const std::vector<lease_draft>& drafts, bool to_erase) {
    std::vector<const row*> rows;
    for (const lease_draft& each : drafts) {
      if (each.then != lease_draft::fate::withhold && (each.then == lease_draft::fate::erase) == to_erase)
        rows.push_back(&each.next);
    }
    return rows;
  }

  static bool may_have_written(const std::exception_ptr& error) noexcept {
    const auto known = caught<store_error>(error);
    return !known || known->may_have_written();
  }

  topic_context& at_;
  monitor& shared_;
  std::atomic<time_point> erase_failed_at_{(time_point::min)()};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
