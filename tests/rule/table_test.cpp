// The rule's whole table, on the pure function and again through real handles.
#include <array>
#include <chrono>
#include <sstream>

#include <knell/scheduler.hpp>
#include <knell/state.hpp>
#include <knell/store.hpp>

#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using knell::state;
using knell::verdict;
using knell::detail::action;

namespace {

constexpr knell::time_point due = support::t0 + 30min;
constexpr knell::time_point other = due + 1h;
constexpr knell::duration tick{1};

struct cell {
  state before;
  knell::time_point now;
  action request;
  knell::time_point new_due;
  verdict answer;
  state after;
};

// clang-format off
constexpr auto table = std::to_array<cell>({
    {state::pending,   due - tick, action::settle,     {},    verdict::won,       state::settled},
    {state::pending,   due - tick, action::cancel,     {},    verdict::won,       state::cancelled},
    {state::pending,   due - tick, action::reschedule, other, verdict::won,       state::pending},
    {state::pending,   due - tick, action::reschedule, due,   verdict::duplicate, state::pending},
    {state::pending,   due,        action::settle,     {},    verdict::late,      state::expired},
    {state::pending,   due,        action::cancel,     {},    verdict::late,      state::expired},
    {state::pending,   due,        action::reschedule, other, verdict::late,      state::expired},
    {state::pending,   due,        action::reschedule, due,   verdict::late,      state::expired},
    {state::pending,   due + tick, action::settle,     {},    verdict::late,      state::expired},
    {state::settled,   due - tick, action::settle,     {},    verdict::duplicate, state::settled},
    {state::settled,   due - tick, action::cancel,     {},    verdict::conflict,  state::settled},
    {state::settled,   due - tick, action::reschedule, other, verdict::conflict,  state::settled},
    {state::settled,   due - tick, action::reschedule, due,   verdict::conflict,  state::settled},
    {state::settled,   other,      action::settle,     {},    verdict::duplicate, state::settled},
    {state::cancelled, due - tick, action::settle,     {},    verdict::conflict,  state::cancelled},
    {state::cancelled, due - tick, action::cancel,     {},    verdict::duplicate, state::cancelled},
    {state::cancelled, due - tick, action::reschedule, other, verdict::conflict,  state::cancelled},
    {state::cancelled, other,      action::cancel,     {},    verdict::duplicate, state::cancelled},
    {state::expired,   due,        action::settle,     {},    verdict::late,      state::expired},
    {state::expired,   due,        action::cancel,     {},    verdict::late,      state::expired},
    {state::expired,   due,        action::reschedule, other, verdict::late,      state::expired},
    {state::expired,   due - tick, action::settle,     {},    verdict::late,      state::expired},
});
// clang-format on

knell::time_point due_after(const cell& row) {
  return row.request == action::reschedule && row.answer == verdict::won ? row.new_due : due;
}

verdict ask(const knell::deadline& deadline, const cell& row) {
  if (row.request == action::settle) return deadline.settle();
  return row.request == action::cancel ? deadline.cancel() : deadline.reschedule(row.new_due);
}

}  // namespace

TEST_CASE("the transition function follows the whole table") {
  for (const cell& row : table) {
    CAPTURE(&row - table.data());
    const auto [answer, next] =
        knell::detail::transition({row.before, due}, {row.request, row.new_due}, row.now);
    CHECK(answer == row.answer);
    CHECK(next.state == row.after);
    CHECK(next.due == due_after(row));
  }
}

TEST_CASE("a handle follows the whole table with or without its scheduler") {
  const bool orphaned = GENERATE(false, true);
  for (const cell& row : table) {
    CAPTURE(orphaned, &row - table.data());
    auto shop = std::make_unique<support::shop>();
    const knell::testing::manual_clock clock = shop->clock;
    const knell::deadline order = shop->order();
    if (row.before == state::settled) REQUIRE(order.settle() == verdict::won);
    if (row.before == state::cancelled) REQUIRE(order.cancel() == verdict::won);
    if (row.before == state::expired) knell::testing::run_for(clock, 30min, shop->scheduler);
    if (orphaned) shop.reset();

    clock.set(row.now);
    CHECK(ask(order, row) == row.answer);
    CHECK(order.state() == row.after);
    CHECK(order.due() == due_after(row));
  }
}

TEST_CASE("a default handle answers unknown and reads as cancelled and due never") {
  const knell::deadline none;
  CHECK(none.settle() == verdict::unknown);
  CHECK(none.cancel() == verdict::unknown);
  CHECK(none.reschedule(due) == verdict::unknown);
  CHECK(none.state() == state::cancelled);
  CHECK(none.due() == knell::never);
}

TEST_CASE("only won and duplicate succeed") {
  CHECK(knell::succeeded(verdict::won));
  CHECK(knell::succeeded(verdict::duplicate));
  CHECK_FALSE(knell::succeeded(verdict::conflict));
  CHECK_FALSE(knell::succeeded(verdict::late));
  CHECK_FALSE(knell::succeeded(verdict::unknown));
}

TEST_CASE("states and verdicts print their names") {
  std::ostringstream out;
  for (const state each : {state::pending, state::settled, state::cancelled, state::expired})
    out << each << ' ';
  for (const verdict each : {verdict::won, verdict::duplicate, verdict::conflict, verdict::late})
    out << each << ' ';
  CHECK(out.str() + to_string(verdict::unknown) ==
        "pending settled cancelled expired won duplicate conflict late unknown");
}

TEST_CASE("a store's faults print their names") {
  using enum knell::store_fault;
  std::ostringstream out;
  for (const knell::store_fault each : {unavailable, busy, full, read_only, corrupt}) out << each << ' ';
  CHECK(out.str() + to_string(newer_format) == "unavailable busy full read_only corrupt newer_format");
}
