// Opens a connection to a given node or, if Sentinels are configured, to the current primary. It follows
// Redis's "Sentinel client spec": the Sentinels are asked again for each connection, and the node must
// confirm that it is the primary.
//
// Threads: thread-safe.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/store/redis/connection.hpp>
#include <knell/detail/store/redis/reply.hpp>
#include <knell/detail/store/redis/settings.hpp>
#include <knell/detail/store/redis/url.hpp>
#include <knell/detail/util/failure.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/to_number.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI {

class dialler {
 public:
  explicit dialler(const settings& how) noexcept : how_(how) {}

  // Each Sentinel gets a share of the time limit. The one that last led to the primary is asked first.
  std::unique_ptr<connection> open(const address& node, const time_limit& limit) {
    const std::size_t count = how_.sentinels.size();
    if (count == 0) return std::make_unique<connection>(how_, node, limit);
    std::string causes;
    for (std::size_t tried = 0, first = first_; tried < count; ++tried) {
      const std::size_t which = (first + tried) % count;
      const time_limit share(limit.left() / static_cast<int>(count - tried));
      std::unique_ptr<connection> opened;
      const std::exception_ptr error = attempt([&] { opened = open_primary(how_.sentinels[which], share); });
      if (!error) {
        first_ = which;
        return opened;
      }
      causes.append("; ").append(message_of(error));
    }
    fail<store_error>(store_fault::unavailable,
                      "knell: no Sentinel led to the primary " + in_quotes(how_.to.server.host) + causes);
  }

  // Only the Sentinel that leads a failover knows of it at first, so all are asked, and one must answer.
  void check_still_primary(const address& node) const {
    bool is_vouched_for = false;
    for (std::size_t i = 0, first = first_; i < how_.sentinels.size(); ++i) {
      const url& sentinel = how_.sentinels[(first + i) % how_.sentinels.size()];
      const time_limit limit(is_vouched_for ? brief_question
                                            : how_.timeout / static_cast<int>(how_.sentinels.size()));
      bool agrees = false;
      const std::exception_ptr silence = attempt([&] {
        connection asked = connect(sentinel, limit);
        // During a failover this is still the old primary, while primary_known_to() soon gives the new one.
        const reply watched = asked.demand({"SENTINEL", "master", how_.to.server.host}, limit);
        std::map<std::string_view, std::string_view> fields;
        for (std::size_t at = 0; at < watched.size(); at += 2)
          fields[watched[at].text()] = watched[at + 1].text();
        const bool is_leaving = fields["flags"].find("failover_in_progress") != std::string_view::npos &&
                                fields["ip"] == node.host && fields["port"] == std::to_string(node.port);
        agrees = !is_leaving && primary_known_to(asked, limit) == node;
      });
      if (!silence && !agrees) refuse(node, store_fault::unavailable, "the Sentinels are replacing it");
      is_vouched_for = is_vouched_for || agrees;
    }
    if (!is_vouched_for)
      refuse(node, store_fault::unavailable,
             "no Sentinel answered SENTINEL MASTER, to say that it is still the primary");
  }

 private:
  [[nodiscard]] connection connect(const url& sentinel, const time_limit& limit) const {
    settings to_sentinel = how_;
    to_sentinel.to = sentinel;
    return {to_sentinel, sentinel.server, limit};
  }

  address primary_known_to(connection& sentinel, const time_limit& limit) const {
    const reply found = sentinel.demand({"SENTINEL", "get-master-addr-by-name", how_.to.server.host}, limit);
    if (found.size() != 2)
      refuse(sentinel.node(), store_fault::unavailable, "it knows no primary of that name");
    return {std::string(found[0].text()), to_number<std::uint16_t>(found[1].text()).value_or(0)};
  }

  [[nodiscard]] std::unique_ptr<connection> open_primary(const url& sentinel, const time_limit& limit) const {
    connection asked = connect(sentinel, limit);
    const address primary = primary_known_to(asked, limit);
    auto opened = std::make_unique<connection>(how_, primary, limit);
    if (!opened->says_it_is_primary(limit)) refuse(primary, store_fault::unavailable, "it is a replica now");
    return opened;
  }

  const settings& how_;
  std::atomic<std::size_t> first_{0};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI
