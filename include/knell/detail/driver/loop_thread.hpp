// Runs a driver's loop on a thread, for as long as this object lives.
//
// Threads: the loop is shared with the thread, so that a handler may destroy this.
#pragma once

#include <memory>
#include <thread>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/util/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

template <class L>
concept stoppable_loop = requires(L& loop) {
  loop.run();
  loop.stop(duration());
  loop.release();  // makes run() return; it is false if the caller must not wait for that
};

template <stoppable_loop Loop>
class loop_thread {
 public:
  explicit loop_thread(std::shared_ptr<Loop> loop)
      : loop_(std::move(loop)), thread_([kept = loop_] { kept->run(); }) {}
  loop_thread(const loop_thread&) = delete;
  loop_thread& operator=(const loop_thread&) = delete;

  ~loop_thread() { loop_->release() ? thread_.join() : thread_.detach(); }

  bool stop(duration patience) { return std::shared_ptr(loop_)->stop(patience); }

 private:
  std::shared_ptr<Loop> loop_;
  std::thread thread_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
