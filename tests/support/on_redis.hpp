// A site on a Redis of its own, which the test may configure as it likes.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include <knell/store/redis.hpp>

#include "support/redis_server.hpp"
#include "support/site.hpp"

namespace support {

struct on_redis : site {
  redis_server redis;
  std::string url = redis.url();
  knell::redis_options options;

  explicit on_redis(const strings& arguments = {}, const std::filesystem::path& snapshot = {})
      : site([this] { return std::make_shared<knell::redis_store>(url, options); }),
        redis(arguments, snapshot) {}

  void set_url(const std::string& login, const std::string& path = {}) {
    url = "redis://" + login + "@127.0.0.1:" + std::to_string(redis.port()) + path;
  }
};

}  // namespace support
