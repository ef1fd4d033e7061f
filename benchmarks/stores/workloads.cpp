#include "stores/workloads.hpp"

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include <knell/ledger.hpp>

using namespace std::chrono_literals;

namespace stores {
namespace {

// The two sides take turns, so that the machine's moods fall on both.
constexpr std::size_t turns = 10;

class rates {
 public:
  void time(const std::string& name, std::size_t count, const std::invocable auto& work) {
    totals_[name].time += suite::time_of(work);
    totals_[name].count += count;
  }

  void time_each(const std::string& name, const std::vector<std::string>& keys,
                 const std::predicate<std::string> auto& one) {
    time(name, keys.size(),
         [&] { suite::expect(std::ranges::all_of(keys, one), name + " changes its order"); });
  }

  [[nodiscard]] suite::figures a_second() const {
    suite::figures all;
    for (const auto& [name, each] : totals_) all[name] = static_cast<double>(each.count) / each.time.count();
    return all;
  }

 private:
  struct total {
    std::chrono::duration<double> time{};
    std::size_t count = 0;
  };

  std::map<std::string, total> totals_;
};

void fill(knell::ledger& orders, std::size_t first, std::size_t count, knell::time_point due) {
  std::vector<knell::opening> some;
  for (std::size_t i = 0; i < count; ++i, due += 1us) {
    some.push_back({key_of(first + i), due, std::string(payload)});
    if (some.size() < 5000 && i + 1 < count) continue;
    orders.open_many(some);
    some.clear();
  }
}

struct tomorrow {
  [[nodiscard]] static knell::time_point now() { return std::chrono::system_clock::now() + 24h; }
};

}  // namespace

suite::figures compare(knell::store& store, by_hand& peer, std::size_t pending) {
  const std::size_t batch = std::max<std::size_t>(pending / 10 / turns, 1);
  const std::size_t backlog = batch * turns;
  const std::size_t singles = std::max<std::size_t>(batch / 20, 1);
  std::size_t closed = 0;
  knell::ledger orders{store, "orders"};
  orders.on(knell::state::expired, "release", [&](const knell::effect&) { ++closed; });

  const knell::time_point now = orders.now();
  fill(orders, 0, backlog, now - 1h);
  peer.fill(0, backlog, now - 1h);
  fill(orders, backlog, pending, now + 1h);
  peer.fill(backlog, pending, now + 1h);
  peer.after_filling();

  rates measured;
  for (std::size_t turn = 0; turn < turns; ++turn) {
    measured.time("backlog", batch, [&] { orders.poll(batch); });
    measured.time_each("usual", std::vector<std::string>(2 * singles),
                       [&](const std::string&) { return peer.close_one(); });
  }
  suite::expect(closed == backlog, "the backlog is closed, once");

  // As many are paid as are opened. They are spread over all that are pending.
  for (std::size_t turn = 0; turn < turns; ++turn) {
    std::vector<std::string> fresh;
    std::vector<std::string> old;
    for (std::size_t i = turn; i < singles * turns; i += turns) {
      fresh.push_back(key_of(backlog + pending + (turn * singles) + (i / turns)));
      old.push_back(key_of(backlog + (i * pending / (singles * turns))));
    }
    const auto won = [](knell::verdict answer) { return answer == knell::verdict::won; };
    measured.time_each("open", fresh,
                       [&](const std::string& key) { return won(orders.open(key, 30min, payload)); });
    measured.time_each("create", fresh, [&](const std::string& key) { return peer.create(key); });
    measured.time_each("settle", old,
                       [&](const std::string& key) { return won(orders.settle(key, "payment")); });
    measured.time_each("pay", old, [&](const std::string& key) { return peer.pay(key); });
  }
  orders.poll();

  knell::ledger later{store, "orders", {.clock = tomorrow{}}};
  const double heap_before = suite::heap_bytes();
  double heap_most = heap_before;
  later.on(knell::state::expired, "release", [&](const knell::effect&) {
    if (++closed % batch == 0) heap_most = std::max(heap_most, suite::heap_bytes());
  });
  measured.time("whole", pending, [&] { later.poll(); });
  suite::expect(closed == backlog + pending, "every order is closed, once");

  suite::figures all = measured.a_second();
  all["heap"] = (heap_most - heap_before) / 1e6;
  return all;
}

}  // namespace stores
