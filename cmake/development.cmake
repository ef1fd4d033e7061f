# Tests, examples and benchmarks. A project that embeds knell sees none of this.

option(KNELL_TESTS "Build the tests (needs Catch2, Asio and every server's client library)" ON)
option(KNELL_EXAMPLES "Build the examples (needs Asio and SQLite)" ON)
option(KNELL_BENCHMARKS "Build the comparison with peers (needs Google Benchmark, libev, libevent and libuv too)" OFF)
option(KNELL_SANITIZED "The flags name a sanitizer: shorten the longest tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion -Wshadow)
endif()
# Under its sanitizers GCC warns, wrongly, inside <regex>, and of the fences that Asio uses.
if(KNELL_SANITIZED AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-Wno-maybe-uninitialized -Wno-tsan)
endif()

if((KNELL_TESTS OR KNELL_EXAMPLES OR KNELL_BENCHMARKS) AND NOT KNELL_ASIO_INCLUDE_DIR)
  message(FATAL_ERROR "Standalone Asio was not found. Install it (Debian, Ubuntu: libasio-dev), "
                      "or set KNELL_ASIO_INCLUDE_DIR to the folder that holds asio.hpp.")
endif()

if((KNELL_TESTS OR KNELL_EXAMPLES) AND NOT SQLite3_FOUND)
  message(FATAL_ERROR "SQLite was not found. Install it (Debian, Ubuntu: libsqlite3-dev).")
endif()

if(PostgreSQL_FOUND AND KNELL_HIREDIS_INCLUDE_DIR AND KNELL_HIREDIS_LIBRARY)
  set(has_server_clients ON)
endif()
if(KNELL_RABBITMQ_INCLUDE_DIR AND KNELL_RABBITMQ_LIBRARY)
  set(has_rabbitmq ON)
endif()
if(KNELL_TESTS AND NOT (has_server_clients AND has_rabbitmq AND OpenSSL_FOUND))
  message(FATAL_ERROR "The tests need libpq, hiredis, rabbitmq-c and OpenSSL, with KNELL_REDIS_TLS on. Install them "
                      "(Debian, Ubuntu: libpq-dev libhiredis-dev librabbitmq-dev libssl-dev), or pass -DKNELL_TESTS=OFF.")
endif()

if(KNELL_TESTS)
  find_package(Catch2 CONFIG)
  if(NOT Catch2_FOUND)
    message(FATAL_ERROR "Catch2 (2 or 3) was not found. Install it (Debian, Ubuntu: catch2), "
                        "or pass -DKNELL_TESTS=OFF.")
  endif()
  list(APPEND CMAKE_MODULE_PATH "${Catch2_DIR}")
  include(Catch)
  enable_testing()
endif()

add_subdirectory(benchmarks)
if(KNELL_TESTS)
  add_subdirectory(tests)
endif()
if(KNELL_EXAMPLES)
  add_subdirectory(examples)
endif()
