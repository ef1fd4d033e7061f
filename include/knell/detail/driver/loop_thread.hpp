// Runs a driver's loop on a thread, for as long as this object lives.
//
// Threads: the loop is shared with the thread, so that a handler may destroy this.
#pragma once

#include <memory>
#include <thread>
#include <utility>

#include <knell/detail/util/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

template <class L>
concept stoppable_loop = requires(L& loop) {
  loop.run();
  loop.stop();     // makes run() return
  loop.release();  // the pollable is not touched again
};

template <stoppable_loop Loop>
class loop_thread {
 public:
  explicit loop_thread(std::shared_ptr<Loop> loop)
      : loop_(std::move(loop)), thread_([kept = loop_] { kept->run(); }) {}
  loop_thread(const loop_thread&) = delete;
  loop_thread& operator=(const loop_thread&) = delete;

  ~loop_thread() {
    loop_->stop();
    if (thread_.get_id() == std::this_thread::get_id()) {
      thread_.detach();
    } else {
      thread_.join();
    }
    loop_->release();
  }

 private:
  std::shared_ptr<Loop> loop_;
  std::thread thread_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
