// What a poll decides to read, with no store.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <knell/detail/records/topic/key_waits.hpp>
#include <knell/detail/records/worker/search.hpp>

#include "support/catch.hpp"
#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using namespace knell::detail;
using support::t0;

namespace {

struct planning {
  page_planner planner{100};
  search pass;

  planning() { start(knell::no_limit); }

  void start(std::size_t limit) {
    pass.begin(limit, t0, 0);
    pass.is_open[search::resumed] = false;
  }

  // Reads a full page, of which a commit has room for `room` rows. Returns the page's size.
  std::size_t take(std::size_t room, std::size_t made_due = 0) {
    claim page{std::vector<row>(planner.next(pass, 1, made_due))};
    page.looked_at = page.taken = std::min(room, page.rows.size());
    if (!page.empty()) planner.took(pass, page, true);
    return page.rows.size();
  }
};

row wanting_row(const std::string& key, const std::string& wants) { return {.key = key, .wants = wants}; }

}  // namespace

TEST_CASE_METHOD(planning, "pages grow while commits take them whole and shrink to what had room") {
  CHECK(take(100) == 8);
  CHECK(take(20) == 64);
  CHECK(take(100) == 33);
}

TEST_CASE_METHOD(planning, "a poll reads no more than its limit") {
  start(10);
  CHECK(take(100) == 8);
  CHECK(take(100) == 2);
  CHECK(take(100) == 0);
}

TEST_CASE_METHOD(planning, "a poll ends after a batch during which as many records were made due") {
  const std::size_t made_due = GENERATE(99U, 100U);
  std::size_t taken = 0;
  while (taken < 100) taken += take(100);
  CHECK(taken == 100);
  CHECK((take(100, made_due) == 0) == (made_due == 100));
}

TEST_CASE_METHOD(planning, "the wanting rows and the due ones take turns") {
  pass.look_for_wants(false, 1h, t0);
  std::vector<std::size_t> stages;
  for (int page = 0; page < 4; ++page) {
    REQUIRE(planner.next(pass, 1, 0) > 0);
    stages.push_back(pass.at);
    take(1);
  }
  CHECK(stages == std::vector<std::size_t>{search::wanting, search::due, search::wanting, search::due});
}

TEST_CASE_METHOD(planning, "a busy worker looks for wanting rows once a second unless it has cause") {
  const auto looks = [&](bool has_cause, knell::duration after) {
    pass.is_open[search::wanting] = false;
    pass.look_for_wants(has_cause, 1h, t0 + after);
    return pass.is_open[search::wanting];
  };
  CHECK(looks(false, 0s));
  CHECK_FALSE(looks(false, 999ms));
  CHECK(looks(false, 1s));
  CHECK(looks(true, 1s));
}

TEST_CASE("a page has each kind of work in turn and the next starts where there was no room") {
  dealer turns;
  const auto deal = [&] {
    std::vector<std::vector<row>> found(work::kinds);
    found[work::prompt] = {{"paid 1"}, {"paid 2"}};
    found[work::timed] = {{"expired 1"}, {"expired 2"}};
    found[work::erasure] = {{"finished"}};
    return turns.deal(found, 4);
  };
  claim page = deal();
  REQUIRE((page.rows.size() == 3 && page.chores.size() == 1 && turns.has_left_some));
  CHECK(page.rows[0].key + ", " + page.rows[1].key + ", " + page.rows[2].key == "paid 1, expired 1, paid 2");
  page.looked_at = 1;
  turns.took(page);
  CHECK(deal().rows[0].key == "expired 1");
}

TEST_CASE("a scan skips the rows that want the same as one that it cannot help") {
  want_cursor cursor(selection::mark::wants_handler);
  int judged = 0;
  const auto judge = [&](const row& each) {
    ++judged;
    return each.wants == "handler01" ? want_cursor::finding::skip_its_like : want_cursor::finding::take;
  };
  CHECK(cursor.pass(std::vector{wanting_row("a", "handler01"), wanting_row("b", "handler01")}, 2, judge));
  CHECK(judged == 1);
  const std::string past_them = cursor.position();
  CHECK((past_them > "handler01 z" && past_them < "handler02"));

  CHECK_FALSE(
      cursor.pass(std::vector{wanting_row("c", "handler02"), wanting_row("d", "handler02")}, 2, judge));
  CHECK(cursor.take(1) == std::vector<std::string>{"c"});
  cursor.go_back(false);
  CHECK((cursor.position() == past_them && !cursor.has_keys()));
  CHECK_FALSE(cursor.pass({}, 2, judge));
  CHECK(cursor.is_at_start());
}

TEST_CASE("the paused rows are swept at a resume and until nothing is found and once more a lease later") {
  resume_schedule sweeps{30s};
  topic_rules rules{.paused = {"mail"}};
  CHECK_FALSE(sweeps.note(rules, t0));
  CHECK(sweeps.due_at == knell::never);
  ++rules.resumes;
  CHECK(sweeps.note(rules, t0 + 1h));
  CHECK(sweeps.due_at == t0 + 1h);
  sweeps.has_found = true;
  sweeps.end_sweep(t0 + 1h);
  CHECK(sweeps.due_at == t0 + 1h + 1s);
  sweeps.end_sweep(t0 + 1h + 1s);
  CHECK(sweeps.due_at == t0 + 1h + 30s);
  sweeps.end_sweep(t0 + 1h + 30s);
  CHECK(sweeps.due_at == knell::never);
}

TEST_CASE("the reads of many awaited keys slow down while they find nothing") {
  reading_pace pace;
  const auto pauses = [&](std::size_t keys, bool has_found) {
    std::vector<std::int64_t> seconds(5);
    for (std::int64_t& each : seconds) each = pace.after_read(keys, has_found, 1s) / 1s;
    return seconds;
  };
  CHECK(pauses(3999, false) == std::vector<std::int64_t>{1, 1, 1, 1, 1});
  CHECK(pauses(10'000, false) == std::vector<std::int64_t>{2, 4, 5, 5, 5});
  CHECK(pauses(100'000, true) == std::vector<std::int64_t>{1, 1, 1, 1, 1});
  CHECK(pauses(100'000, false) == std::vector<std::int64_t>{2, 4, 8, 10, 10});
}
