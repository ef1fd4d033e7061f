// The bodies of thread_driver's members.
#pragma once

#include <memory>
#include <utility>

#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/driver/source_set.hpp>
#include <knell/thread_driver.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

KNELL_DETAIL_INLINE thread_driver::thread_driver() : sources_(std::make_shared<detail::source_set>()) {}

KNELL_DETAIL_INLINE thread_driver::~thread_driver() { sources_->release(); }

KNELL_DETAIL_INLINE void thread_driver::add_source(std::shared_ptr<detail::poll_source> source) {
  const std::shared_ptr<detail::source_set> all = sources_;  // a handler may destroy the driver at once
  all->add(std::make_shared<detail::crew_loop>(all->turns, all->added()), std::move(source));
}

KNELL_DETAIL_INLINE bool thread_driver::stop(detail::saturating_duration patience) {
  return std::shared_ptr(sources_)->stop(patience.get());
}

}  // namespace knell::inline KNELL_DETAIL_ABI
