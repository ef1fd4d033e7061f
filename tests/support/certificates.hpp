// A server's certificate and a client's, with their keys, in a folder of their own.
#pragma once

#include <string>

#include "support/child.hpp"
#include "support/scratch.hpp"

namespace support {

// Each is its own authority.
struct certificates : scratch {
  explicit certificates(const std::string& server_names) {
    for (const std::string who : {"server", "client"}) {
      output_of({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
                 "-nodes", "-subj", "/CN=" + who, "-addext", "subjectAltName=" + server_names, "-keyout",
                 file(who + ".key"), "-out", file(who + ".pem")});
    }
  }
};

}  // namespace support
