// The contenders that Debian has.
#include "suite/suite.hpp"

void suite::add_peers(const scale& size) {
  for (const auto add_some :
       {add_libev, add_libevent, add_libuv, add_asio, add_waits, add_echo, add_multimap, add_floor}) {
    add_some(size);
  }
}
