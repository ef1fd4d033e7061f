# The tests of the layers that need only the standard library.

knell_tests(core
  time/clock_test.cpp
  handles/lifetime_test.cpp handles/race_test.cpp handles/scheduler_test.cpp
  stores/server_clock_test.cpp records/defaults_test.cpp)
if(NOT only_threaded)
  target_sources(core_tests PRIVATE
    records/bytes_test.cpp records/history_size_test.cpp records/search_test.cpp records/worker_state_test.cpp
    testing/run_for_test.cpp rule/table_test.cpp wheel/model_test.cpp wheel/ownership_test.cpp wheel/timing_test.cpp)
  if(KNELL_SANITIZED)
    target_compile_options(core_tests PRIVATE -O1)  # the wheel's model is slow without it
  endif()
endif()
set_target_properties(core_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Its table has short names at file scope, which the other files use for locals.
set_source_files_properties(rule/table_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Compiled once, and linked with each store's definition of support::backend.
add_library(on_every_store OBJECT stores/conformance_test.cpp records/instances_test.cpp
  records/combining_test.cpp)
if(NOT only_threaded)
  target_sources(on_every_store PRIVATE
    records/amending_test.cpp records/copy_test.cpp records/effects_test.cpp records/ledger_test.cpp
    records/offers_test.cpp records/operations_test.cpp records/worker_test.cpp records/lanes_test.cpp
    records/timeline_test.cpp records/topic_test.cpp records/refunds_test.cpp records/announcements_test.cpp
    records/limits_test.cpp records/rates_test.cpp)
endif()
target_link_libraries(on_every_store PRIVATE test_support)
compile_quickly(on_every_store)
knell_tests(memory stores/memory_backend.cpp PREFIX memory: LINK on_every_store)

if(only_threaded)
  return()
endif()

knell_tests(allocation allocation/heap.cpp allocation/failure_test.cpp allocation/steady_state_test.cpp)
set_source_files_properties(allocation/steady_state_test.cpp PROPERTIES COMPILE_OPTIONS "${optimised}")

# prints(NAME EXPRESSION COMMAND...)
function(prints name expression)
  knell_test(core "${name}" ${ARGN})
  set_tests_properties("${name}" PROPERTIES PASS_REGULAR_EXPRESSION "${expression}")
endfunction()

add_executable(default_report handles/default_report.cpp)
target_link_libraries(default_report PRIVATE knell::knell)
prints("by default a handler's exception is one plain line on stderr"
  "^knell: [^\n]*stock service%0a%1b.2Jis down\nknell: [^\n]*std::exception\n$" default_report)

if(NOT KNELL_SANITIZED)
  add_executable(no_exceptions modes/no_exceptions.cpp)
  target_compile_options(no_exceptions PRIVATE -fno-exceptions -fno-rtti ${unoptimised})
  target_include_directories(no_exceptions PRIVATE ../include)  # header-only, since the bodies have exceptions
  target_link_libraries(no_exceptions PRIVATE Threads::Threads)
  prints("the in-memory layers work without exceptions and RTTI"
    "^fired won late won won release late late won\n$" no_exceptions)
  prints("without exceptions a mistake prints its cause and aborts" "^knell: the topic is empty\n$" no_exceptions mistake)
endif()
