// The contenders that Debian has, and the stores.
#include "suite/suite.hpp"

void suite::add_peers(const scale& size) {
  for (const auto add_some : {add_libev, add_libevent, add_libuv, add_asio, add_waits, add_echo, add_multimap,
                              add_floor, add_sqlite, add_postgres, add_mysql, add_redis}) {
    add_some(size);
  }
}
