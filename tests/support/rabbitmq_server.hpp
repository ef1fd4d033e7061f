// A throwaway RabbitMQ, with an Erlang port mapper of its own. All its ports are on loopback.
#pragma once

#include <csignal>
#include <cstdint>
#include <fstream>
#include <string>

#include <unistd.h>

#include "support/child.hpp"
#include "support/loopback.hpp"
#include "support/patience.hpp"
#include "support/server_process.hpp"

namespace support {

inline std::string amqp_url(std::uint16_t port) { return "amqp://127.0.0.1:" + std::to_string(port); }

// Its TLS port wants a client's certificate. The files are ca.pem, and .pem and .key for "server" and
// "client".
class rabbitmq_server : public server_process {
 public:
  rabbitmq_server() : server_process("Server startup complete", SIGKILL) {
    make_certificates();
    std::ofstream(file("plugins")) << "[].\n";
    std::ofstream(file("rabbitmq.conf"))
        << "listeners.tcp.1 = 127.0.0.1:" << port() << "\nlisteners.ssl.1 = 127.0.0.1:" << tls_port()
        << "\nssl_options.cacertfile = " << file("ca.pem").string()
        << "\nssl_options.certfile = " << file("server.pem").string()
        << "\nssl_options.keyfile = " << file("server.key").string()
        << "\nssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true"
        << "\nlog.console = true\nlog.file = false\n";
    wait_until("epmd listens", [this] {
      return run_to_end({"epmd", "-port", std::to_string(mapper_port_.number), "-names"}).exit_code == 0;
    });
    launch(command("rabbitmq-server"));
  }

  [[nodiscard]] std::uint16_t tls_port() const { return tls_port_.number; }
  [[nodiscard]] std::string url() const { return amqp_url(port()); }

  // Runs rabbitmqctl, which takes a second or two.
  void control(const strings& words) const {
    strings whole = command("rabbitmqctl");
    whole.insert(whole.end(), words.begin(), words.end());
    output_of(whole);
  }

 private:
  void make_certificates() const {
    for (const std::string who : {"ca", "server", "client"}) {
      strings words{"openssl",
                    "req",
                    "-x509",
                    "-newkey",
                    "ec",
                    "-pkeyopt",
                    "ec_paramgen_curve:prime256v1",
                    "-nodes",
                    "-subj",
                    "/CN=" + who,
                    "-keyout",
                    file(who + ".key"),
                    "-out",
                    file(who + ".pem")};
      if (who != "ca") {
        words.insert(words.end(), {"-CA", file("ca.pem"), "-CAkey", file("ca.key"), "-addext",
                                   "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"});
      }
      output_of(words);
    }
  }

  // Debian's programs on the PATH switch to the system's user and data. The variable about systemd makes the
  // script become the broker, so that a signal reaches it.
  [[nodiscard]] strings command(const std::string& program) const {
    const std::string found = run_to_end({"sh", "-c", "command -v $0", program}).output;
    const bool is_debians = found.empty() || found.starts_with("/usr/sbin/") || found.starts_with("/sbin/");
    const std::string no_spinning = "+sbwt none +sbwtdcpu none +sbwtdio none";
    const std::string here = folder().string();
    return {"env",
            "-C",
            here,
            "HOME=" + here,
            "LC_ALL=C.UTF-8",
            "RUNNING_UNDER_SYSTEMD=true",
            "ERL_EPMD_ADDRESS=127.0.0.1",
            "ERL_EPMD_PORT=" + std::to_string(mapper_port_.number),
            "ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} " + no_spinning,
            "RABBITMQ_NODENAME=knell@localhost",
            "RABBITMQ_DIST_PORT=" + std::to_string(cluster_port_.number),
            "RABBITMQ_MNESIA_BASE=" + here + "/data",
            "RABBITMQ_LOG_BASE=" + here,
            "RABBITMQ_PID_FILE=" + here + "/pid",
            "RABBITMQ_CONFIG_FILE=" + here + "/rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE=" + here + "/none.config",
            "RABBITMQ_CONF_ENV_FILE=" + here + "/none.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE=" + here + "/plugins",
            is_debians ? "/usr/lib/rabbitmq/bin/" + program : program};
  }

  private_port tls_port_;
  private_port cluster_port_;
  private_port mapper_port_;
  child mapper_{{"epmd", "-address", "127.0.0.1", "-port", std::to_string(mapper_port_.number)},
                STDERR_FILENO};
};

}  // namespace support
