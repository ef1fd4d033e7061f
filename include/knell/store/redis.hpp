// A store in Redis or a Redis Cluster, which instances on many machines may share. Link knell::redis.
//
// Threads: thread-safe: each call takes a connection from a pool.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/net/hint.hpp>
#include <knell/detail/net/limits.hpp>
#include <knell/detail/net/notification_listener.hpp>
#include <knell/detail/store/redis/errors.hpp>
#include <knell/detail/store/redis/layout.hpp>
#include <knell/detail/store/redis/listener.hpp>
#include <knell/detail/store/redis/router.hpp>
#include <knell/detail/store/redis/rows.hpp>
#include <knell/detail/store/redis/settings.hpp>
#include <knell/detail/store/redis/tls.hpp>
#include <knell/detail/store/redis/url.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/store.hpp>
#include <knell/tls_files.hpp>

namespace knell::inline v1 {

struct redis_options {
  // For getting a connection to the right node, and again for each round trip. Keep it well under the lease.
  detail::saturating_duration timeout = std::chrono::seconds(10);
  // To each node, opened as calls need them. While there is a driver, one more listens for hints.
  std::size_t max_connections = 8;
  // Whether to publish a new earliest deadline to other instances, and subscribe to theirs.
  bool hints = true;
  // What the name of every key, and of the hints' channel, starts with.
  std::string prefix = "knell";
  // Turn it off only for a server that is known to evict nothing, and does not allow INFO.
  bool check_eviction = true;
  tls_files tls{};
};

// Its own clock is the server's.
class redis_store final : public store {
 public:
  // Connects to redis://user:password@host:port/database, where all but the host may be left out.
  // Throws std::invalid_argument for a malformed URL, and store_error if the server cannot be used.
  explicit redis_store(std::string_view url, const redis_options& options = {})
      : prefix_(options.prefix),
        channel_(options.prefix + ":hints"),
        hints_(options.hints),
        router_(settings_from(url, options), options.max_connections) {}

  time_point now() override { return now_at({}); }

  time_point now_at(const detail::topic_id& topic) override {
    const std::optional<time_point> known = router_.route_to(name_of(topic)).clock.recent();
    return known ? *known : read_time(on(topic));
  }

  detail::snapshot load(const detail::topic_id& topic, std::span<const std::string_view> keys,
                        detail::intent /*intent*/) override {
    return load_rows(on(topic), keys);
  }

  std::vector<detail::row_version> write(const detail::topic_id& topic,
                                         std::span<const detail::row* const> rows) override {
    check_commit_size(rows);
    return write_rows(on(topic), rows, channel_, detail::hint::about(topic, hints_ ? rows : rows.first(0)));
  }

  std::vector<bool> erase(const detail::topic_id& topic, std::span<const detail::row* const> rows) override {
    return erase_rows(on(topic), rows);
  }

  std::vector<detail::row> claim(const detail::topic_id& topic, const detail::claim_terms& terms) override {
    return claim_rows(on(topic), terms);
  }

  std::optional<time_point> next_wake(const detail::topic_id& topic, time_point /*now*/) override {
    return earliest_wake(on(topic));
  }

  std::vector<detail::row> scan(const detail::topic_id& topic, const detail::selection& which,
                                std::string_view after, std::size_t limit) override {
    return scan_rows(on(topic), which, after, limit);
  }

  std::size_t count(const detail::topic_id& topic, const detail::selection& which) override {
    return count_rows(on(topic), which);
  }

  detail::subscription subscribe(const detail::topic_id& topic,
                                 const std::function<void(time_point)>& hear) override {
    return hints_ ? listener_.subscribe(topic, hear) : nullptr;
  }

  [[nodiscard]] bool remote() const override { return true; }

 private:
  static detail::redis::settings settings_from(std::string_view url, const redis_options& options) {
    detail::check_server_options(options.timeout.get(), options.max_connections);
    if (options.prefix.empty() || options.prefix.find_first_of("{}") != std::string::npos) {
      detail::fail<std::invalid_argument>("knell: the Redis prefix is empty, or has a { or } in it");
    }
    detail::redis::settings how{detail::redis::read_url(url), options.timeout.get(), options.check_eviction,
                                nullptr};
    if (!how.to.tls) {
      if (options.tls == tls_files{}) return how;
      detail::fail<std::invalid_argument>("knell: redis_options::tls is set, but the URL is not rediss://");
    }
#ifdef KNELL_REDIS_TLS
    how.tls = std::make_shared<const detail::redis::tls_context>(options.tls);
    return how;
#else
    detail::fail<std::invalid_argument>(
        "knell: rediss:// needs a build with KNELL_REDIS_TLS defined, and OpenSSL");
#endif
  }

  detail::redis::runner on(const detail::topic_id& topic) {
    return [this, &topic](const detail::redis::script& what, const detail::redis::command& values) {
      const auto keys = detail::redis::keys_of(prefix_, topic);
      const std::string count = std::to_string(keys.size());
      detail::redis::command words{"", "", count};
      words.insert(words.end(), keys.begin(), keys.end());
      words.insert(words.end(), values.begin(), values.end());

      detail::redis::router::route& way = router_.route_to(name_of(topic));
      detail::redis::routed got = router_.run(way, what, words);
      if (got.answer.is_error()) refuse_answer(got, what.does);
      way.clock.learn(time_of(got.answer), got.asked);
      return std::move(got.answer);
    };
  }

  const std::string prefix_;
  const std::string channel_;
  const bool hints_;
  detail::redis::router router_;
  // Each try goes to another of a cluster's nodes.
  detail::notification_listener<detail::redis::listener> listener_{
      [this, next = router_.how().to.server]() mutable {
        return detail::redis::listener(router_.how(), std::exchange(next, router_.after(next)), channel_);
      }};
};

}  // namespace knell::inline v1
