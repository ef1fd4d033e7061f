# The tests that need RabbitMQ are one program and one ctest test, since a broker takes seconds to start.

add_executable(rabbitmq_tests rabbitmq/pure_test.cpp rabbitmq/publisher_test.cpp rabbitmq/driver_test.cpp)
target_link_libraries(rabbitmq_tests PRIVATE test_support knell::rabbitmq knell::sqlite)
target_compile_definitions(rabbitmq_tests PRIVATE KNELL_OUTSIDER="${CMAKE_CURRENT_SOURCE_DIR}/support/outsider.py")

if(KNELL_EXAMPLES)
  target_sources(rabbitmq_tests PRIVATE rabbitmq/example_test.cpp)
  target_compile_definitions(rabbitmq_tests PRIVATE KNELL_ORDER_QUEUE="$<TARGET_FILE:order_queue>")
endif()

# What is slow is the broker's doing, and no use to a sanitizer.
set(on_a_broker "~[pure]")
if(KNELL_SANITIZED)
  string(APPEND on_a_broker "~[slow]")
else()
  target_sources(rabbitmq_tests PRIVATE rabbitmq/manual_test.cpp)
  target_compile_definitions(rabbitmq_tests PRIVATE KNELL_MANUAL="${CMAKE_CURRENT_BINARY_DIR}/manual_")
endif()

add_test(NAME "RabbitMQ's URLs and options and names" COMMAND rabbitmq_tests "[pure]")
add_test(NAME "rabbitmq: the publisher and the driver" COMMAND rabbitmq_tests "${on_a_broker}" --durations yes)
set_tests_properties("RabbitMQ's URLs and options and names" PROPERTIES
  LABELS drivers FAIL_REGULAR_EXPRESSION "No test(s ran| cases matched)")
set_tests_properties("rabbitmq: the publisher and the driver" PROPERTIES
  LABELS "server;rabbitmq" COST 100 FAIL_REGULAR_EXPRESSION "No test(s ran| cases matched)")
