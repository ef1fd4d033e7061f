#include "history/replay.hpp"

#include <chrono>
#include <cstddef>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include <knell/store/sqlite.hpp>

#include "history/read.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

using namespace std::chrono_literals;
using namespace std::string_literals;
using std::chrono::sys_seconds;

namespace {

std::vector<history::order> read(const std::string& text) {
  std::istringstream in(text);
  return history::read_orders(in);
}

}  // namespace

TEST_CASE("a replay counts the same whenever it polls") {
  const auto orders = read(
      "1 1000 1000\n"   // in the second of purchase
      "2 1000 2799\n"   // at 29:59
      "3 1000 2800\n"   // at exactly 30:00
      "4 9000 -1\n"     // never, and after every other event
      "5 500 5000\n");  // late, and out of order in the file
  const auto when = GENERATE(history::polling::at_every_due_time, history::polling::once_at_the_end);
  CHECK(replay(orders, 30min, when) == history::counts{2, 2, 3});
  CHECK(replay(orders, 0s, when) == history::counts{0, 4, 5});
  CHECK(replay(read(""), 30min, when) == history::counts{});
  CHECK(replay(read("1 7258118400 7258118400"), history::read_window("3650d"), when) ==
        history::counts{1, 0, 0});
}

TEST_CASE("a replay counts the same through a ledger however often its store is reopened") {
  const auto orders = read("1 1000 1000\n2 1000 2799\n3 1000 2800\n4 9000 -1\n5 500 90000000\n");
  const auto when = GENERATE(history::polling::at_every_due_time, history::polling::once_at_the_end);
  const auto [reopen_every, openings] = GENERATE(table<std::size_t, int>({{2, 5}, {100, 1}}));
  const support::scratch place;
  int opened = 0;
  const auto open = [&] {
    ++opened;
    return std::make_unique<knell::sqlite_store>(place.file());
  };
  CHECK(replay(orders, 30min, when, {open, reopen_every}) == history::counts{2, 2, 3});
  CHECK(opened == openings);
}

TEST_CASE("a history reads the same however an editor saved it") {
  const std::string text = GENERATE("1 10 20\n2 30 -1\n", "1 10 20\n2 30 -1", "1 10 20\r\n2 30 -1\r\n",
                                    "\xEF\xBB\xBF"
                                    "1 10 20\n2 30 -1\n",
                                    "\n 1\t10   20 \n\n2 30 -1\n \n");
  CHECK(read(text) ==
        std::vector<history::order>{{sys_seconds(10s), sys_seconds(20s)}, {sys_seconds(30s), {}}});
}

TEST_CASE("a malformed line is refused with its number and cause") {
  const auto [line, cause] = GENERATE(table<std::string, std::string>({
      {"2 10", "expected 3 fields"},
      {"2 10 20 30", "found 4"},
      {"2,10,20", "separated by spaces"},
      {"id placed paid", "the serial 'id' is not a whole number"},
      {"2 10.5 20", "the purchase time '10.5' is not a whole number"},
      {"2 10 20x", "the payment time '20x' is not a whole number"},
      {"2 10 99999999999999999999", "is too large"},
      {"2 1473941798000 -1", "times are seconds since 1970"},
      {"2 10 -2", "the payment time '-2' is not between"},
      {"2 20 10", "the payment comes before the purchase"},
      {"1 10 20", "already on line 1"},
      {"2 10 20\0"s, "NUL byte"},
      {std::string(100'000, '7'), "longer than 1024 bytes"},
  }));
  CHECK_THROWS_WITH(read("1 10 20\n\n" + line + "\n3 10 20\n"), mentions("line 3: ") && mentions(cause));
}

TEST_CASE("a window is a whole number with an optional unit") {
  for (const char* text : {"30m", "30min", "1800s", "1800"}) CHECK(history::read_window(text) == 30min);
  CHECK(history::read_window("24h") == history::read_window("1d"));
  for (const char* text : {"", "m", "-5m", "1.5h", "30 m", "30ms"}) {
    CHECK_THROWS_WITH(history::read_window(text), mentions("such as 30m"));
  }
  CHECK_THROWS_WITH(history::read_window("9000000000000000000d"), mentions("over 3650 days"));
}
