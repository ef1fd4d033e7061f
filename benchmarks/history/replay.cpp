#include "history/replay.hpp"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include <knell/ledger.hpp>
#include <knell/scheduler.hpp>
#include <knell/testing.hpp>

namespace history {
namespace {

using knell::testing::manual_clock;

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

// Deadlines in one process.
class in_a_scheduler {
 public:
  in_a_scheduler(const manual_clock& clock, std::size_t orders) : scheduler_(clock), deadlines_(orders) {}

  void open(std::size_t order, std::chrono::seconds window) {
    deadlines_[order] = scheduler_.after(window, [this] { ++expired; });
  }
  knell::verdict settle(std::size_t order) { return deadlines_[order].settle(); }
  knell::scheduler& source() { return scheduler_; }

  std::size_t expired = 0;

 private:
  knell::scheduler scheduler_;
  std::vector<knell::deadline> deadlines_;
};

// Deadlines in a store, which is closed and opened again after every so many requests.
class in_a_ledger {
 public:
  in_a_ledger(const manual_clock& clock, const store_plan& plan) : clock_(clock), plan_(plan) {}

  void open(std::size_t order, std::chrono::seconds window) {
    if (for_a_request().open(std::to_string(order), window) != knell::verdict::won) {
      throw std::runtime_error("the store already holds an order " + std::to_string(order));
    }
  }
  knell::verdict settle(std::size_t order) {
    return for_a_request().settle(std::to_string(order), "payment");
  }

  knell::ledger& source() {
    if (ledger_) return *ledger_;
    store_ = plan_.open();
    // A payment may come months late, and must still find its record.
    ledger_ = std::make_unique<knell::ledger>(
        *store_, "replay", knell::ledger_options{.clock = clock_, .worker = {.retention = knell::never}});
    ledger_->on(knell::state::expired, "count", [this](const knell::effect&) { ++expired; });
    ledger_->on_refused("refund", [](const knell::effect&) {});
    return *ledger_;
  }

  std::size_t expired = 0;

 private:
  knell::ledger& for_a_request() {
    if (++requests_ % plan_.reopen_every == 0) {
      ledger_.reset();
      store_.reset();
    }
    return source();
  }

  manual_clock clock_;
  const store_plan& plan_;
  std::size_t requests_ = 0;
  std::unique_ptr<knell::store> store_;
  std::unique_ptr<knell::ledger> ledger_;
};

template <class Deadlines>
counts play(std::span<const order> orders, std::chrono::seconds window, polling when, const auto& setting) {
  const manual_clock clock{std::chrono::sys_seconds()};
  Deadlines deadlines(clock, setting);
  counts counted;

  const auto move_to = [&](knell::time_point time) {
    if (when == polling::at_every_due_time) {
      knell::testing::run_for(clock, time - clock.now(), deadlines.source());
    } else {
      clock.set(time);
    }
  };
  for (const event& next : in_order_of_time(orders)) {
    move_to(next.time);
    if (next.what == happening::purchase) {
      deadlines.open(next.order, window);
      continue;
    }
    const knell::verdict answer = deadlines.settle(next.order);
    if (answer == knell::verdict::won) ++counted.paid_in_time;
    if (answer == knell::verdict::late) ++counted.late;
  }
  move_to(clock.now() + window);
  deadlines.source().poll();
  counted.expired = deadlines.expired;
  return counted;
}

}  // namespace

counts replay(std::span<const order> orders, std::chrono::seconds window, polling when) {
  return play<in_a_scheduler>(orders, window, when, orders.size());
}

counts replay(std::span<const order> orders, std::chrono::seconds window, polling when,
              const store_plan& plan) {
  return play<in_a_ledger>(orders, window, when, plan);
}

}  // namespace history
