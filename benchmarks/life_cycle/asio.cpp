// A steady_timer for each order, and an atomic to decide the race that cancel() alone cannot.
// Asio's clock cannot jump, so its timers are set in the past. It notices only when the context runs.
#include <atomic>
#include <cstddef>
#include <deque>
#include <memory>

#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>

#include "life_cycle/workload.hpp"

namespace life_cycle {
namespace {

class on_asio final : public contender {
 public:
  tally live(const workload& work) override {
    expired_ = {};
    while (orders_.size() < work.orders()) orders_.emplace_back(io_);
    const auto first = asio::steady_timer::clock_type::now() - workload::span;
    for (std::size_t i = 0; i < work.orders(); ++i) {
      order& placed = orders_[i];
      placed.decided.store(false, std::memory_order_relaxed);
      placed.timer.expires_at(first + work.due_after[i]);
      placed.timer.async_wait([this, i](const asio::error_code& error) {
        if (!error && orders_[i].decide()) expired_.add(i);
      });
    }
    for (const auto i : work.paid) {
      if (orders_[i].decide()) orders_[i].timer.cancel();
    }
    io_.restart();
    io_.run();
    return expired_;
  }

 private:
  struct order {
    explicit order(asio::io_context& io) : timer(io) {}
    bool decide() { return !decided.exchange(true, std::memory_order_acq_rel); }

    asio::steady_timer timer;
    std::atomic<bool> decided{false};
  };

  asio::io_context io_;
  std::deque<order> orders_;
  tally expired_;
};

}  // namespace

std::unique_ptr<contender> make_asio() { return std::make_unique<on_asio>(); }

}  // namespace life_cycle
