// The manual's programs that take a server's URL.
#include <chrono>
#include <string>

#include <knell/ledger.hpp>

#include "support/child.hpp"
#include "support/chosen_server.hpp"
#include "support/site.hpp"

TEST_CASE("the manual's program opens an order on the server", "[manual]") {
  const support::chosen_server& server = support::chosen_server::emptied();
  const std::string url = server.url(server.port());
  const std::string page = url.starts_with("postgres") ? "postgres" : url.substr(0, url.find(':'));
  CHECK(support::output_of({KNELL_MANUAL + page + "_1", url}) == "won\n");
  const auto store = server.open(server.port(), {});
  const knell::record order = support::must(knell::ledger(*store, "orders").find("order-1"));
  CHECK((url.starts_with("redis") || order.grace == std::chrono::minutes(1)));
}

TEST_CASE("the tutorial's last program pays in one copy an order that another opened", "[.tutorial]") {
  const std::string program = KNELL_MANUAL "tutorial_3";
  const support::chosen_server& server = support::chosen_server::emptied();
  const std::string url = server.url(server.port());
  const auto answer_to = [&](const char* typed) {
    return support::output_of({"sh", "-c", R"(echo "$1" | "$0" "$2")", program, typed, url});
  };
  CHECK(answer_to("open A") == "won\n");
  CHECK_THAT(answer_to("pay A"), mentions("won"));
  CHECK_THAT(answer_to("pay A"), mentions("duplicate"));
}
