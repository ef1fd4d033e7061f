foreach(example timeline coroutine)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE knell::asio)
endforeach()

if(KNELL_TESTS)
  add_executable(order_test order_test.cpp)
  target_link_libraries(order_test PRIVATE knell::knell catch_main)

  foreach(example timeline coroutine order_test)
    add_test(NAME "the example ${example} runs" COMMAND ${example})
    set_tests_properties("the example ${example} runs" PROPERTIES LABELS examples)
  endforeach()
endif()
