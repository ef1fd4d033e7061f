#include "history/replay.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

#include <knell/scheduler.hpp>
#include <knell/testing.hpp>

namespace history {
namespace {

// In this order, since many payments come in the very second of their purchase.
enum class happening { purchase, payment };

struct event {
  std::chrono::sys_seconds time;
  happening what;
  std::size_t order;
};

std::vector<event> in_order_of_time(std::span<const order> orders) {
  std::vector<event> events;
  for (std::size_t i = 0; i < orders.size(); ++i) {
    const auto& [placed, paid] = orders[i];
    events.push_back({placed, happening::purchase, i});
    if (paid) events.push_back({*paid, happening::payment, i});
  }
  std::ranges::sort(events, {},
                    [](const event& each) { return std::tuple(each.time, each.what, each.order); });
  return events;
}

}  // namespace

counts replay(std::span<const order> orders, std::chrono::seconds window, polling when) {
  const knell::testing::manual_clock clock{std::chrono::sys_seconds()};
  knell::scheduler scheduler{clock};
  std::vector<knell::deadline> deadlines(orders.size());
  counts counted;

  const auto move_to = [&](knell::time_point time) {
    if (when == polling::at_every_due_time) {
      knell::testing::run_for(clock, time - clock.now(), scheduler);
    } else {
      clock.set(time);
    }
  };
  for (const event& next : in_order_of_time(orders)) {
    move_to(next.time);
    if (next.what == happening::purchase) {
      deadlines[next.order] = scheduler.after(window, [&counted] { ++counted.expired; });
      continue;
    }
    const knell::verdict answer = deadlines[next.order].settle();
    if (answer == knell::verdict::won) ++counted.paid_in_time;
    if (answer == knell::verdict::late) ++counted.late;
  }
  move_to(clock.now() + window);
  scheduler.poll();
  return counted;
}

}  // namespace history
