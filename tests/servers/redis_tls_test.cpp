// A redis_store on rediss://, with certificates made for the test.
#include <atomic>
#include <chrono>
#include <fstream>
#include <stdexcept>
#include <string>

#include <knell/ledger.hpp>

#include "support/certificates.hpp"
#include "support/on_redis.hpp"
#include "support/relay.hpp"

using namespace std::chrono_literals;
using enum knell::verdict;
using namespace support;

namespace {

struct secure_port {
  private_port secure;
};

struct over_tls : certificates, secure_port, on_redis {
  explicit over_tls(const std::string& server_names = "IP:127.0.0.1")
      : certificates(server_names),
        on_redis({"--tls-port", std::to_string(secure.number), "--tls-cert-file", file("server.pem"),
                  "--tls-key-file", file("server.key"), "--tls-ca-cert-file", file("client.pem")}) {
    url = "rediss://127.0.0.1:" + std::to_string(secure.number);
    options.tls = {file("server.pem"), file("client.pem"), file("client.key")};
  }
};

}  // namespace

TEST_CASE_METHOD(over_tls, "requests and large payloads and hints pass through TLS", "[redis]") {
  std::atomic<knell::time_point> heard{knell::never};
  const auto subscription =
      new_store().subscribe({"ledger", "orders"}, [&](knell::time_point wake) { heard = wake; });
  wait_until("it listens", [&] { return heard.load() != knell::never; });

  knell::ledger& orders = full();
  const std::string payload(knell::max_payload_size, '\xFE');
  REQUIRE(orders.open("A", 30min, payload) == won);
  wait_until("it hears", [&] { return heard.load() == t0 + 30min; });
  redis({"CLIENT", "KILL", "TYPE", "normal"});
  run(30min, orders);
  CHECK(effects.at(0).payload == payload);
}

TEST_CASE("a server's certificate must be for the host in the URL", "[redis]") {
  over_tls named("DNS:localhost");
  CHECK_THROWS_WITH(named.connect(), mentions("certificate is refused: IP address mismatch"));
  named.url = "rediss://localhost:" + std::to_string(named.secure.number);
  CHECK_NOTHROW(named.connect());

  over_tls misnamed("DNS:other.example");
  misnamed.url = "rediss://localhost:" + std::to_string(misnamed.secure.number);
  CHECK_THROWS_WITH(misnamed.connect(), mentions("ostname mismatch"));
}

TEST_CASE("tls_name is what the certificate must have in place of the host", "[redis]") {
  over_tls managed("DNS:cache.example");
  managed.options.tls_name = "cache.example";
  open(managed.bare(), "A");
  managed.options.tls_name = "other.example";
  CHECK_THROWS_WITH(managed.connect(), mentions("ostname mismatch"));
  managed.url = managed.redis.url();
  managed.options.tls = {};
  CHECK_THROWS_WITH(managed.connect(), mentions("not rediss://"));
}

TEST_CASE_METHOD(over_tls, "TLS that cannot be trusted or set up is refused with its cause", "[redis]") {
  const knell::tls_files right = options.tls;
  options.tls.ca_file.clear();
  CHECK_THROWS_WITH(connect(), mentions("certificate is refused"));
  options.tls = {right.ca_file};
  CHECK_THROWS_AS(connect(), knell::store_error);

  std::ofstream(file("junk.pem")) << "junk";
  for (const knell::tls_files& wrong :
       {knell::tls_files{file("absent.pem")}, knell::tls_files{file("junk.pem")},
        knell::tls_files{right.ca_file, right.certificate_file, file("server.key")}}) {
    options.tls = wrong;
    CHECK_THROWS_WITH(connect(), mentions("the PEM file") && mentions(folder()));
  }

  options = {.timeout = 300ms, .tls = right};
  relay network(secure.number);
  network.silent = true;
  url = "rediss://127.0.0.1:" + std::to_string(network.port());
  CHECK_THROWS_WITH(connect(), mentions("TLS handshake"));
  url = redis.url();
  CHECK_THROWS_WITH(connect(), mentions("not rediss://"));
}
