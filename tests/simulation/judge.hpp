// What the two judges share: a book for each key, of what has been committed and answered.
//
// The promises hold within retention, so a book closes for good when its record is erased.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>

#include <knell/detail/format/encoding.hpp>
#include <knell/state.hpp>

#include "simulation/debts.hpp"
#include "simulation/faulty_store.hpp"
#include "simulation/stage.hpp"

namespace simulation {

using knell::verdict;

template <class Record, class Notes>
class judge : public witness {
 public:
  struct book : Notes {
    std::optional<Record> stored;
    std::string payload;
    names payloads;  // all that it has had
    const role* opener = nullptr;
    time_point decided_at;
    std::size_t versions = 0;
    debts owed;
    names won;  // the requests that have been told so
    bool has_parked = false;
    bool closed = false;

    [[nodiscard]] const Record& record() const {
      if (!stored) throw std::logic_error("a key was answered for before it was stored");
      return *stored;
    }
  };

  explicit judge(stage& on) : world(on) {}
  judge(const judge&) = delete;
  judge& operator=(const judge&) = delete;

  // Null once it is closed.
  book* open_book(const std::string& key) {
    book& found = books_[key];
    return found.closed ? nullptr : &found;
  }

  [[nodiscard]] bool exists(const std::string& key) { return books_[key].stored.has_value(); }

  void written(const row& stored, const caller& by) final {
    book* const page = open_book(stored.key);
    if (page == nullptr) return;
    if (stored.has_new_payload) {
      world.count("a payload is amended");
      world.expect(!page->record().is_final() && by.earliest < page->record().due, stored.key,
                   "a payload changes only before the deadline");
    }
    if (stored.writes_payload()) page->payload = *page->payloads.insert(stored.payload).first;
    row whole = stored;
    whole.payload = page->payload;
    std::optional<knell::detail::any_record> read = knell::detail::decode(Record::kind, whole);
    world.expect(read.has_value(), stored.key, "what is written can be read");
    if (!read) return;
    Record* const next = &read->as<Record>();
    if (!page->stored) {
      page->opener = by.is;
    } else if (page->stored->is_final()) {
      world.expect(next->state == page->stored->state || may_reopen(*page), stored.key,
                   "a key has one outcome");
    } else if (next->is_final()) {
      page->decided_at = by.earliest;
      world.count("a key ends " + to_string(next->state));
    }
    if (by.retries_all) {
      for (const knell::detail::task& owed : page->record().owed.tasks) {
        if (owed.is == knell::detail::phase::parked) page->owed.retried(next->owed.idempotency_key(owed.id));
      }
    }
    changed(stored.key, *page, page->stored.value_or(*next), *next, by);
    world.expect(!by.only_reads, stored.key, "a peek never writes");
    page->stored = std::move(*next);
    ++page->versions;
  }

  void erased(const row& stored, const caller& by) final {
    book* const page = open_book(stored.key);
    if (page == nullptr) return;
    world.count("a record is erased");
    world.expect(page->stored && page->stored->is_final(), stored.key, "only a decided record is erased");
    const bool clock_is_steady = world.script.faults.clock_step == 0;
    world.expect(!clock_is_steady || by.latest >= page->decided_at + world.script.retention, stored.key,
                 "a record is kept for its retention");
    page->owed.close(world, stored.key);
    page->closed = true;
  }

  void opened(const std::string& key, const std::string& payload, verdict answer) {
    const book* const page = answered(key, "open", answer, true);
    if (page == nullptr) return;
    const std::size_t same = page->payloads.count(payload);
    world.expect(succeeded(answer) ? same == 1 : answer == verdict::conflict && page->payloads.size() > same,
                 key, "an open holds exactly if its payload is the stored one");
  }

  // Nothing can be said if the record has been written since the peek began.
  void peeked(const std::string& key, const auto& shown, std::size_t versions_before) {
    const book* const page = open_book(key);
    if (page == nullptr || page->versions != versions_before) return;
    world.expect(shown ? shown->state == page->record().state && shown->payload == page->payload &&
                             shown->effects.size() == page->record().owed.tasks.size()
                       : !page->stored,
                 key, "a peek shows what is stored");
  }

  void ran_with(const std::string& key, const std::string& payload) {
    const book* const page = open_book(key);
    world.expect(page == nullptr || payload == page->payload, key,
                 "an outcome's effect has the last payload");
  }

  // After retention has passed with no fault.
  void close_all() {
    for (auto& [key, page] : books_) {
      if (page.closed || !page.stored) continue;
      page.owed.close(world, key);
      world.expect(page.has_parked, key, "every record is finished, or has something parked");
    }
  }

 protected:
  ~judge() = default;

  // What holds for every verdict. Returns the book if there is more to check. An empty `request` may win
  // often.
  book* answered(const std::string& key, const std::string& request, verdict answer, bool existed) {
    book* const page = open_book(key);
    if (page == nullptr) return nullptr;
    world.count("a request is answered " + to_string(answer));
    world.expect(answer == verdict::unknown ? !existed : page->stored.has_value(), key,
                 "a key is unknown exactly until it is stored");
    if (answer == verdict::won && !request.empty()) {
      world.expect(page->won.insert(request).second, key, "a request wins once");
    }
    return answer != verdict::unknown && page->stored ? page : nullptr;
  }

  stage& world;

 private:
  [[nodiscard]] virtual bool may_reopen(const book& /*page*/) const { return false; }

  // At the open, `before` is `after`.
  virtual void changed(const std::string& key, book& page, const Record& before, const Record& after,
                       const caller& by) = 0;

  std::map<std::string, book> books_;
};

}  // namespace simulation
