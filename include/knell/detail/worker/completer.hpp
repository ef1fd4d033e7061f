// Makes one commit, which holds the results so far, the lease renewals that are due, and new claims. If a
// request has changed a record in the meantime, the completer reloads that record and writes it again.
//
// An exception from the store propagates to the caller. No result is lost, because the next commit drafts the
// same results again.
//
// Threads: the caller holds the worker's commit mutex.
#pragma once

#include <cstddef>
#include <exception>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/topic/topic_context.hpp>
#include <knell/detail/util/failure.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/scope_exit.hpp>
#include <knell/detail/worker/monitor.hpp>
#include <knell/detail/worker/worker_state.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class completer {
 public:
  completer(topic_context& at, monitor& shared) noexcept : at_(at), shared_(shared) {}

  void commit(const writer& by, claim& offered) {
    const scope_exit settle([this] { shared_.with([](worker_state& state) { state.settle(); }); });
    const time_point now = at_.now();
    auto drafts = shared_.with([&](worker_state& state) { return state.draft(by, offered, now); });
    while (!drafts.empty()) {
      const std::vector<row_version> versions = write(drafts);
      for (std::size_t i = 0; i < drafts.size(); ++i) {
        if (versions[i] != row_version::none && drafts[i].record)
          at_.waits.tell(drafts[i].next.key, drafts[i].next.state);
      }
      const auto refused = shared_.with(
          [&](worker_state& state) { return state.written(by, drafts, versions, offered, at_.rough_now()); });
      if (refused.empty()) return;

      std::vector<std::string_view> keys;
      keys.reserve(refused.size());
      for (const leased_record* const each : refused) keys.push_back(each->key);
      snapshot loaded = at_.storage.load(at_.place, keys, intent::read);
      drafts = shared_.with(
          [&](worker_state& state) { return state.reloaded(by, refused, loaded.rows, at_.now(loaded)); });
    }
  }

 private:
  // Returns a version for each draft, or `none` if the store refused it. An erased row reports its old
  // version.
  std::vector<row_version> write(const std::vector<lease_draft>& drafts) {
    std::vector<const row*> to_write;
    std::vector<const row*> to_erase;
    for (const lease_draft& each : drafts)
      (each.then == lease_draft::fate::erase ? to_erase : to_write).push_back(&each.next);

    std::vector<bool> erased;
    std::vector<row_version> written;
    const std::exception_ptr error = attempt([&] {
      // Erasing comes first. If it failed after the write, that write would have counted attempts that never
      // start.
      if (!to_erase.empty()) erased = at_.storage.erase(at_.place, to_erase, if_locked::skip);
      if (!to_write.empty()) written = at_.storage.write(at_.place, to_write, if_locked::skip);
    });
    if (error) {
      const bool is_in_doubt = !erased.empty() || may_have_written(error);
      shared_.with([&](worker_state& state) { state.write_failed(drafts, is_in_doubt, at_.rough_now()); });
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
        versions.push_back(*next_written++);
      }
    }
    return versions;
  }

  static bool may_have_written(const std::exception_ptr& error) noexcept {
    const auto known = caught<store_error>(error);
    return !known || known->may_have_written();
  }

  topic_context& at_;
  monitor& shared_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
