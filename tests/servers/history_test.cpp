// An order history gives the same counts through a ledger on the server as through a scheduler.
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "history/read.hpp"
#include "history/replay.hpp"
#include "support/chosen_server.hpp"
#include "support/random.hpp"
#include "support/site.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

history::counts replay_on_the_server(const std::vector<history::order>& orders, history::polling when,
                                     std::size_t reopen_every) {
  const chosen_server& server = chosen_server::emptied();
  return replay(orders, 30min, when, {[&] { return server.open(server.port(), {}); }, reopen_every});
}

}  // namespace

TEST_CASE("a replay counts the same on the server as in a scheduler", "[history]") {
  dice random(0);
  std::vector<history::order> orders(100);
  for (auto& [placed, paid] : orders) {
    placed = std::chrono::sys_seconds(std::chrono::seconds(random.below(10'000)));
    if (!random.one_in(5)) paid = placed + 30min + (std::chrono::seconds(random.below(5)) - 3s);
  }
  const auto when = GENERATE(history::polling::at_every_due_time, history::polling::once_at_the_end);
  const history::counts expected = replay(orders, 30min, when);
  REQUIRE((expected.paid_in_time > 0 && expected.late > 0 && expected.expired > expected.late));
  CHECK(replay_on_the_server(orders, when, 50) == expected);
}

// The sample is not part of the project: see benchmarks/README.md.
TEST_CASE("the Olist orders count as they do in a scheduler", "[.][olist]") {
  const char* const path =
      std::getenv("KNELL_OLIST_ORDERS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  REQUIRE(path != nullptr);
  std::ifstream file(path, std::ios::binary);
  CHECK(replay_on_the_server(history::read_orders(file), history::polling::once_at_the_end, 500) ==
        history::counts{9900, 7255, 7276});
}
