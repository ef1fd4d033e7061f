// A batch that a worker has read is written by each row's place in the table, which is only a hint.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

#include <knell/ledger.hpp>
#include <knell/store/postgres.hpp>

#include "support/on_postgres.hpp"
#include "support/raw_topic.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

struct with_a_batch_read : on_postgres {
  using row = knell::detail::row;

  // One commit stores them all, so they have the same version.
  with_a_batch_read() {
    for (const int i : up_to(40)) {
      row& next = rows.emplace_back(row{std::to_string(100 + i)});
      next.in = knell::detail::timed_lane(1);
      next.wake_at = next.due = t0 + std::chrono::seconds(i);
      next.state = "pending";
      next.payload = "payload " + next.key;
    }
    REQUIRE(write_all().empty());
    rows = topic.due(t0 + 1h, 100);
    REQUIRE(rows.size() == 40);
    for (row& each : rows) each.body = "for " + each.key;
  }

  // Returns the keys that were refused.
  strings write_all() {
    const auto versions =
        topic.store->write(topic.ref, knell::detail::pointers_to(rows), knell::detail::if_locked::skip);
    strings refused;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (versions[i] == knell::detail::row_version::none) {
        refused.push_back(rows[i].key);
      } else {
        rows[i].version = versions[i];
      }
    }
    return refused;
  }

  // Returns the keys whose rows in the store differ from `rows`.
  strings differing() {
    strings keys;
    for (const row& each : rows) {
      if (topic.load(each.key) != each) keys.push_back(each.key);
    }
    return keys;
  }

  raw_topic topic{new_store()};
  std::vector<row> rows;
};

}  // namespace

TEST_CASE_METHOD(with_a_batch_read, "a batch is written whether or not its rows share their values",
                 "[postgres]") {
  for (row& each : rows) each.wake_at = each.due = t0;
  CHECK(write_all().empty());
  CHECK(differing().empty());
  for (row* const odd : {&rows.front(), &rows.back()}) {
    odd->lease = knell::detail::lease_id{7};
    odd->in = knell::detail::lane::leased;
    odd->wake_at = odd->due = knell::never;
    odd->state = "expired";
    odd->parked = true;
    odd->wants = "handler";
    CHECK(write_all().empty());
    CHECK(differing().empty());
  }
}

TEST_CASE_METHOD(with_a_batch_read, "a batch finds rows that have moved into each other's places",
                 "[postgres]") {
  admin("DELETE FROM knell_rows WHERE key = '100'");
  admin("VACUUM FULL knell_rows");
  CHECK(write_all() == strings{"100"});
  CHECK(differing() == strings{"100"});
}

TEST_CASE_METHOD(with_a_batch_read, "a batch leaves out a row that has changed, and one that is locked",
                 "[postgres]") {
  topic.tamper("105", [](row& changed) { changed.state = "settled"; });
  admin("SELECT FROM knell_rows WHERE key = '106' FOR UPDATE");  // a lock that has ended leaves its xmax
  admin("BEGIN; SELECT FROM knell_rows WHERE key = '107' FOR UPDATE");
  CHECK(write_all() == strings{"105", "107"});
  admin("COMMIT");
  CHECK(differing() == strings{"105", "107"});
  CHECK(write_all() == strings{"105"});
  CHECK(topic.load("105").value_or(row()).state == "settled");
}

TEST_CASE_METHOD(with_a_batch_read, "a batch writes nothing once the topic's rules have changed",
                 "[postgres]") {
  topic.store->write_topic(topic.id, topic.ref.revision, std::string(1, '\0'));
  CHECK(write_all().size() == rows.size());
  CHECK(differing().size() == rows.size());
}
