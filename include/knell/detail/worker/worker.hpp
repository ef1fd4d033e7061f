// What is behind one ledger or offers.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/worker/poller.hpp>
#include <knell/detail/worker/worker_context.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class worker final : public poll_source {
 public:
  worker(store& where, topic_id topic, const std::optional<any_clock>& clock, worker_options options)
      : context(where, std::move(topic), clock, std::move(options)) {}

  worker_context context;
  poller polls{context};

  driver_port& port() noexcept override { return context.port; }
  std::size_t poll() override { return polls.poll(context.options.batch_size); }

  outlook look_ahead() override {
    const std::optional<time_point> work = polls.next_work();
    return {context.now(), work};
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
