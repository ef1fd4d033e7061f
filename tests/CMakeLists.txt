# For code that runs too briefly to repay the optimiser's time, and for code that runs long.
# Unoptimised code has more sections than MinGW's assembler can name, or its linker can join in minutes.
set(unoptimised $<$<AND:$<CXX_COMPILER_ID:GNU,Clang>,$<NOT:$<BOOL:${MINGW}>>>:-O0>)
set(optimised $<$<AND:$<CXX_COMPILER_ID:GNU,Clang>,$<NOT:$<BOOL:${KNELL_SANITIZED}>>>:-O2>)

# ThreadSanitizer is spared the programs that have only one thread.
string(REGEX MATCH "sanitize=thread" only_threaded "${CMAKE_CXX_FLAGS_RELEASE}")

# Catch2's own library is quicker than compiling it. Version 2 can do without, as other platforms and flags must.
if(TARGET Catch2::Catch2WithMain AND NOT (Catch2_VERSION VERSION_LESS 3 AND (CMAKE_CROSSCOMPILING OR CMAKE_CXX_FLAGS)))
  add_library(catch_main INTERFACE)
  target_link_libraries(catch_main INTERFACE Catch2::Catch2WithMain)
else()
  add_library(catch_main STATIC support/catch_main.cpp)
  target_compile_options(catch_main PRIVATE ${unoptimised})
  target_link_libraries(catch_main PUBLIC Catch2::Catch2)
endif()

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE .)
target_compile_definitions(test_support INTERFACE KNELL_SANITIZED=$<BOOL:${KNELL_SANITIZED}>)
target_link_libraries(test_support INTERFACE knell::knell catch_main)

# knell_tests(LABEL SOURCES... [PREFIX TEXT] [CASES FILTER...] [LINK LIBRARIES...]): one program, whose cases carry
# that ctest label.
function(knell_tests label)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PREFIX "CASES;LINK")
  add_executable(${label}_tests ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${label}_tests PRIVATE test_support ${arg_LINK})
  catch_discover_tests(${label}_tests TEST_SPEC ${arg_CASES} TEST_PREFIX "${arg_PREFIX}" PROPERTIES LABELS ${label})
endfunction()

# knell_test(LABEL NAME COMMAND...)
function(knell_test label name)
  add_test(NAME "${name}" COMMAND ${ARGN})
  set_tests_properties("${name}" PROPERTIES LABELS ${label})
endfunction()

# The headers are most of what a file costs to compile and to lint, so these targets' files go in one unit each.
# The benchmarks are what compiles ledgers and stores with the whole optimiser and its warnings.
function(compile_quickly)
  set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE ${unoptimised})
  endforeach()
endfunction()

include(in_memory.cmake)
include(verification.cmake)
if(KNELL_STD_ONLY)
  return()
endif()

set(of_drivers drivers/asio_driver_test.cpp drivers/asio_operations_test.cpp drivers/async_wait_test.cpp
  drivers/both_test.cpp drivers/coroutine_test.cpp drivers/key_wait_test.cpp drivers/records_test.cpp
  drivers/stopping_test.cpp drivers/timer_test.cpp drivers/timer_extras_test.cpp drivers/cancel_after_test.cpp
  drivers/awaited_requests_test.cpp drivers/sources_test.cpp)
knell_tests(drivers ${of_drivers} LINK knell::asio)
if(NOT lacks_boost_asio)  # for scripts/check-portability
  add_executable(boost_tests EXCLUDE_FROM_ALL ${of_drivers})
  target_link_libraries(boost_tests PRIVATE test_support knell::boost_asio)
  compile_quickly(boost_tests)
endif()

target_sources(drivers_tests PRIVATE testing/run_for_asio_test.cpp)

# Its files are compiled apart, to show that several may include the hooks.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  knell_tests(clock testing/virtual_time_test.cpp testing/virtual_drivers_test.cpp testing/timers_compared_test.cpp
    time/step_test.cpp LINK knell::asio knell::sqlite ${CMAKE_DL_LIBS})
  target_compile_options(clock_tests PRIVATE ${unoptimised})
endif()

if(NOT only_threaded)
  knell_tests(replay replay/replay_test.cpp LINK order_history knell::sqlite)
  knell_test(replay "an empty history is refused" replay /dev/null)
  set_tests_properties("an empty history is refused" PROPERTIES PASS_REGULAR_EXPRESSION "holds no orders")
endif()

# The logic above a store is the same on every store that conforms, so servers are spared its cases, and so is SQLite
# under a sanitizer. Races between instances, shared commits, rates and copies do depend on the store.
get_target_property(files on_every_store SOURCES)
list(FILTER files INCLUDE REGEX "^records/")
list(FILTER files EXCLUDE REGEX "/(instances|combining|copy|rates)_test")
list(TRANSFORM files REPLACE "^records/(.*)\\.cpp$" "~[#\\1]")
list(JOIN files "" not_above_a_store)
if(KNELL_SANITIZED AND not_above_a_store)
  set(sqlite_cases --filenames-as-tags "~[.]${not_above_a_store}")
endif()

knell_tests(sqlite
  stores/sqlite_backend.cpp stores/joining_test.cpp stores/sqlite_borrowed_test.cpp stores/sqlite_file_test.cpp
  stores/sqlite_checkpoint_test.cpp stores/sqlite_identity_test.cpp stores/crash_test.cpp stores/format_test.cpp
  PREFIX sqlite: CASES ${sqlite_cases} LINK on_every_store knell::sqlite)

include(servers/servers.cmake)
if(KNELL_TOOL)
  include(tool/tool.cmake)
endif()
include(rabbitmq/rabbitmq.cmake)
compile_quickly(drivers_tests sqlite_tests server_tests rabbitmq_tests)

add_executable(crash_instance stores/crash_instance.cpp)
target_include_directories(crash_instance PRIVATE .)
target_compile_options(crash_instance PRIVATE ${unoptimised})
target_link_libraries(crash_instance PRIVATE knell::sqlite knell::postgres knell::mysql knell::redis)
foreach(target sqlite_tests server_tests)
  add_dependencies(${target} crash_instance)
  target_compile_definitions(${target} PRIVATE
    KNELL_CRASH_INSTANCE="$<TARGET_FILE:crash_instance>" KNELL_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/stores/fixtures")
endforeach()

if(NOT KNELL_SANITIZED)
  set(use ${CMAKE_COMMAND} -E env "CXX=${CMAKE_CXX_COMPILER}" "${CMAKE_CURRENT_SOURCE_DIR}/package/run")
  knell_test(build "find_package finds an archive that was moved and every definition is inline" ${use} archive)
  knell_test(build "packages: lintian and pkg-config accept the deb and src.hpp compiles the bodies once" ${use} deb)
  knell_test(build "FetchContent gets knell from a git URL" ${use} git)
  knell_test(build "a project can embed knell with add_subdirectory" ${use} folder)
  knell_test(build "a copy of the headers is enough for a ledger at -O2" ${use} copy)
  knell_test(build "header-only and compiled targets mix and flags that differ fail to link" ${use} mixed)
  knell_test(build "a library is needed only by its own component and is named if it is missing" ${use} missing)
  knell_test(build "packages: a static rabbitmq-c links" ${use} static)
  include(manual.cmake)

  add_library(ignored_handlers OBJECT EXCLUDE_FROM_ALL modes/ignored_handlers.cc)
  target_link_libraries(ignored_handlers PRIVATE knell::asio)
  set(name "a coroutine or a bound executor does not compile as a handler and the remedy is named")
  knell_test(build "${name}" sh -c "'${CMAKE_COMMAND}' --build '${PROJECT_BINARY_DIR}' --target ignored_handlers |
    grep -Eo '(coroutine|ignored). [a-z_ ]*knell::(async_wait|spawn_on)' | sort -u | wc -l")
  set_tests_properties("${name}" PROPERTIES PASS_REGULAR_EXPRESSION "^4\n")
endif()
