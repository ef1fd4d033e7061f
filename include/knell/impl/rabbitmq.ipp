// The bodies of rabbitmq_publisher and rabbitmq_driver.
#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/driver/source_set.hpp>
#include <knell/detail/rabbitmq/library.hpp>
#include <knell/detail/rabbitmq/loop.hpp>
#include <knell/detail/rabbitmq/publisher.hpp>
#include <knell/detail/rabbitmq/settings.hpp>
#include <knell/rabbitmq.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail::rabbitmq {

// The header `name` is left out if `value` is empty.
void send_effect(publisher& through, const auto& owed, std::string_view outcome, std::string_view name,
                 std::string_view value) {
  table headers;
  headers.text("topic", owed.topic).text("key", owed.key).text("outcome", outcome).text("effect", owed.name);
  if (!value.empty()) headers.text(name, value);
  through.send(owed.idempotency_key, headers, owed.payload);
}

}  // namespace detail::rabbitmq

KNELL_DETAIL_INLINE rabbitmq_publisher::rabbitmq_publisher(std::string_view url, rabbitmq_route route,
                                                           const rabbitmq_options& options)
    : publisher_(std::make_shared<detail::per_process<detail::rabbitmq::publisher>>(
          [how = detail::rabbitmq::settings_from(url, options), to = std::move(route)] {
            return std::make_shared<detail::rabbitmq::publisher>(how, to);
          })) {}

KNELL_DETAIL_INLINE void rabbitmq_publisher::operator()(const effect& owed) const {
  send_effect(**publisher_, owed, to_string(owed.state), "event_id", owed.event_id);
}

KNELL_DETAIL_INLINE void rabbitmq_publisher::operator()(const offer_effect& owed) const {
  send_effect(**publisher_, owed, to_string(owed.event), "contractor", owed.contractor);
}

KNELL_DETAIL_INLINE rabbitmq_driver::rabbitmq_driver(std::string_view url, const detail::topic_id& topic,
                                                     const std::shared_ptr<detail::poll_source>& source,
                                                     const rabbitmq_options& options)
    : sources_(std::make_shared<detail::source_set>()) {
  detail::scope_exit undo([this] { sources_->release(); });
  sources_->add(std::make_shared<detail::rabbitmq::loop>(detail::rabbitmq::settings_from(url, options),
                                                         options.prefix, topic, source, sources_->turns),
                source);
  undo.dismiss();
}

KNELL_DETAIL_INLINE rabbitmq_driver::~rabbitmq_driver() { sources_->release(); }

KNELL_DETAIL_INLINE bool rabbitmq_driver::stop(detail::saturating_duration patience) {
  return std::shared_ptr(sources_)->stop(patience.get());
}

}  // namespace knell::inline KNELL_DETAIL_ABI
