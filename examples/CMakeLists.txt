set(self_contained timeline coroutine contractors unpaid_order)
foreach(example IN LISTS self_contained ITEMS restart)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE knell::asio knell::sqlite)
endforeach()
add_subdirectory(order_service)

if(KNELL_TESTS)
  add_executable(order_test order_test.cpp)
  target_link_libraries(order_test PRIVATE knell::knell catch_main)

  foreach(example IN LISTS self_contained ITEMS order_test)
    add_test(NAME "the example ${example} runs" COMMAND ${example})
    set_tests_properties("the example ${example} runs" PROPERTIES LABELS examples)
  endforeach()
  add_test(NAME "the example restart runs"
    COMMAND sh -c "rm -f restart.db* && ./restart restart.db first && ./restart restart.db second")
  set_tests_properties("the example restart runs" PROPERTIES LABELS examples)
endif()
