#include <stdexcept>

#include "everything.hpp"

namespace {

template <class Client>
int refuses(const auto&... arguments) {
  try {
    const Client client("no URL", arguments...);
    return 0;
  } catch (const std::invalid_argument&) {
    return 1;
  }
}

}  // namespace

// That takes each client's library, and no server.
int malformed_urls_refused() {
  return refuses<knell::postgres_store>() + refuses<knell::mysql_store>() + refuses<knell::redis_store>() +
         refuses<knell::rabbitmq_publisher>(knell::rabbitmq_route{});
}
