// The manual's program that takes a broker's URL.
#include <string>
#include <vector>

#include "support/on_rabbitmq.hpp"

TEST_CASE_METHOD(support::on_rabbitmq, "the manual's program announces an expired order") {
  admin()->declare_exchange("order_cancel_exchange", "direct");
  admin()->bind_queue(topic, "order_cancel_exchange", "order_cancel");
  support::output_of({KNELL_MANUAL "rabbitmq_1", url});
  const std::vector<support::letter> got = admin().read(topic);
  REQUIRE(got.size() == 1);
  CHECK(got[0].headers.at("key") == "order-1");
  admin().delete_queue(topic);
}
