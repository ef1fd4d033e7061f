# For code that runs too briefly to repay the optimiser's time.
set(unoptimised $<$<CXX_COMPILER_ID:GNU,Clang>:-O0>)

add_library(catch_main STATIC support/catch_main.cpp)
target_compile_options(catch_main PRIVATE ${unoptimised})
if(Catch2_VERSION VERSION_LESS 3)
  target_link_libraries(catch_main PUBLIC Catch2::Catch2)
else()
  target_link_libraries(catch_main PUBLIC Catch2::Catch2WithMain)
endif()

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE .)
target_compile_definitions(test_support INTERFACE KNELL_SANITIZED=$<BOOL:${KNELL_SANITIZED}>)
target_link_libraries(test_support INTERFACE knell::knell catch_main)

# knell_tests(LABEL SOURCES... [PREFIX TEXT] [LINK LIBRARIES...]): one program, whose cases carry that ctest label.
function(knell_tests label)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PREFIX LINK)
  add_executable(${label}_tests ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${label}_tests PRIVATE test_support ${arg_LINK})
  catch_discover_tests(${label}_tests TEST_PREFIX "${arg_PREFIX}" PROPERTIES LABELS ${label})
endfunction()

knell_tests(core
  time/clock_test.cpp
  rule/table_test.cpp
  wheel/model_test.cpp wheel/ownership_test.cpp wheel/timing_test.cpp
  handles/lifetime_test.cpp handles/race_test.cpp handles/scheduler_test.cpp
  stores/server_clock_test.cpp records/bytes_test.cpp
  testing/run_for_test.cpp)
knell_tests(drivers
  drivers/asio_driver_test.cpp drivers/async_wait_test.cpp drivers/both_test.cpp drivers/records_test.cpp
  LINK knell::asio)
knell_tests(allocation allocation/heap.cpp allocation/failure_test.cpp allocation/steady_state_test.cpp)
knell_tests(replay replay/replay_test.cpp LINK order_history knell::sqlite)

# Compiled once, and linked with each store's definition of support::backend.
add_library(on_every_store OBJECT
  stores/conformance_test.cpp
  records/effects_test.cpp records/instances_test.cpp records/ledger_test.cpp records/offers_test.cpp
  records/operations_test.cpp)
target_link_libraries(on_every_store PRIVATE test_support)
knell_tests(memory stores/memory_backend.cpp PREFIX memory: LINK on_every_store)
knell_tests(sqlite
  stores/sqlite_backend.cpp stores/sqlite_borrowed_test.cpp stores/sqlite_file_test.cpp
  stores/crash_test.cpp stores/format_test.cpp
  PREFIX sqlite: LINK on_every_store knell::sqlite)

include(servers/servers.cmake)
include(rabbitmq/rabbitmq.cmake)

add_executable(crash_instance stores/crash_instance.cpp)
target_include_directories(crash_instance PRIVATE .)
target_link_libraries(crash_instance PRIVATE knell::sqlite knell::postgres knell::redis)
foreach(target sqlite_tests server_tests)
  add_dependencies(${target} crash_instance)
  target_compile_definitions(${target} PRIVATE
    KNELL_CRASH_INSTANCE="$<TARGET_FILE:crash_instance>" KNELL_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/stores/fixtures")
endforeach()

# The headers are most of what a file costs to compile and to lint, so these go in one unit each.
set_target_properties(core_tests drivers_tests on_every_store sqlite_tests server_tests rabbitmq_tests PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Its table has short names at file scope, which the other files use for locals.
set_source_files_properties(rule/table_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The examples and the replay are what compiles ledgers and stores with the optimiser and its warnings.
foreach(target drivers_tests on_every_store sqlite_tests server_tests rabbitmq_tests crash_instance)
  target_compile_options(${target} PRIVATE ${unoptimised})
endforeach()
if(KNELL_SANITIZED)
  target_compile_options(order_history PRIVATE ${unoptimised})
endif()

add_test(NAME "an empty history is refused" COMMAND replay /dev/null)
set_tests_properties("an empty history is refused" PROPERTIES LABELS replay PASS_REGULAR_EXPRESSION "holds no orders")

add_executable(default_report handles/default_report.cpp)
target_link_libraries(default_report PRIVATE knell::knell)
add_test(NAME "by default a handler's exception is one line on stderr" COMMAND default_report)
set_tests_properties("by default a handler's exception is one line on stderr" PROPERTIES LABELS core
  PASS_REGULAR_EXPRESSION "^knell: [^\n]*stock service is down\nknell: [^\n]*std::exception\n$")

if(NOT KNELL_SANITIZED)
  add_test(NAME "a project can embed knell with add_subdirectory"
    COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test "${CMAKE_CURRENT_SOURCE_DIR}/consumer" consumer
      --build-generator "${CMAKE_GENERATOR}"
      --build-options "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}" "-DKNELL_ASIO_INCLUDE_DIR=${KNELL_ASIO_INCLUDE_DIR}"
        "-DSQLite3_INCLUDE_DIR=${SQLite3_INCLUDE_DIR}" "-DSQLite3_LIBRARY=${SQLite3_LIBRARY}"
        "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}"
      --test-command consumer)
  set_tests_properties("a project can embed knell with add_subdirectory" PROPERTIES LABELS build)
  include(manual.cmake)
endif()
