find_package(nlohmann_json CONFIG QUIET)

if(nlohmann_json_FOUND AND NOT lacks_rabbitmq)
  add_executable(order_queue main.cpp)
  target_link_libraries(order_queue PRIVATE knell::sqlite knell::rabbitmq nlohmann_json::nlohmann_json)
else()
  message(STATUS "examples/order_queue needs rabbitmq-c and nlohmann/json "
                 "(Debian, Ubuntu: librabbitmq-dev nlohmann-json3-dev), and is not built.")
endif()
