// What a client needs for TLS.
#pragma once

#include <filesystem>

#include <knell/detail/util/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// PEM files, for a mysqls://, rediss:// or amqps:// URL. The server's certificate and name are always
// verified.
struct tls_files {
  std::filesystem::path ca_file{};           // default: the system's authorities
  std::filesystem::path certificate_file{};  // ours, for a server that asks for one
  std::filesystem::path key_file{};          // default: in certificate_file; it must not be encrypted

  friend bool operator==(const tls_files&, const tls_files&) = default;
};

}  // namespace knell::inline KNELL_DETAIL_ABI
