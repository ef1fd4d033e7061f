// Opens a connection to a given node or, if Sentinels are configured, to the current primary. It follows
// Redis's "Sentinel client spec": the Sentinels are asked again for each connection, and the node must
// confirm that it is the primary.
//
// Threads: thread-safe.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>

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

 private:
  [[nodiscard]] std::unique_ptr<connection> open_primary(const url& sentinel, const time_limit& limit) const {
    settings to_sentinel = how_;
    to_sentinel.to = sentinel;
    const reply found = connection(to_sentinel, sentinel.server, limit)
                            .demand({"SENTINEL", "get-master-addr-by-name", how_.to.server.host}, limit);
    if (found.size() != 2)
      refuse(sentinel.server, store_fault::unavailable, "it knows no primary of that name");
    const address primary{std::string(found[0].text()),
                          to_number<std::uint16_t>(found[1].text()).value_or(0)};
    auto opened = std::make_unique<connection>(how_, primary, limit);
    if (opened->demand({"ROLE"}, limit)[0].text() != "master")
      refuse(primary, store_fault::unavailable, "it is a replica now");
    return opened;
  }

  const settings& how_;
  std::atomic<std::size_t> first_{0};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI
