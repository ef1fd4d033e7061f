cmake_minimum_required(VERSION 3.21)
project(knell VERSION 0.1.0 DESCRIPTION "Deadlines with one outcome" LANGUAGES CXX)

find_package(Threads REQUIRED)

add_library(knell INTERFACE)
add_library(knell::knell ALIAS knell)
if(PROJECT_IS_TOP_LEVEL)
  target_include_directories(knell INTERFACE include)
else()  # a user's warning flags are for the user's code
  target_include_directories(knell SYSTEM INTERFACE include)
endif()
target_compile_features(knell INTERFACE cxx_std_20)
target_link_libraries(knell INTERFACE Threads::Threads)

# Asio is needed only by whoever includes knell/asio.hpp, which names it if it is missing.
add_library(knell_asio INTERFACE)
add_library(knell::asio ALIAS knell_asio)
target_link_libraries(knell_asio INTERFACE knell::knell)
find_path(KNELL_ASIO_INCLUDE_DIR asio.hpp DOC "The folder that holds standalone Asio's asio.hpp")
if(KNELL_ASIO_INCLUDE_DIR)
  target_include_directories(knell_asio SYSTEM INTERFACE "${KNELL_ASIO_INCLUDE_DIR}")
endif()
# Asio 1.22 does not recognise Clang's standard coroutines by itself.
target_compile_definitions(knell_asio INTERFACE
  "$<$<CXX_COMPILER_ID:Clang>:ASIO_HAS_CO_AWAIT=1;ASIO_HAS_STD_COROUTINE=1>")

# Likewise SQLite, for knell/store/sqlite.hpp. A project that builds its own links that instead.
add_library(knell_sqlite INTERFACE)
add_library(knell::sqlite ALIAS knell_sqlite)
target_link_libraries(knell_sqlite INTERFACE knell::knell)
find_package(SQLite3 QUIET)
if(TARGET SQLite3::SQLite3)  # CMake 4.3 renamed it
  target_link_libraries(knell_sqlite INTERFACE SQLite3::SQLite3)
elseif(TARGET SQLite::SQLite3)
  target_link_libraries(knell_sqlite INTERFACE SQLite::SQLite3)
endif()

# Likewise libpq, for knell/store/postgres.hpp.
add_library(knell_postgres INTERFACE)
add_library(knell::postgres ALIAS knell_postgres)
target_link_libraries(knell_postgres INTERFACE knell::knell)
find_package(PostgreSQL QUIET)
if(TARGET PostgreSQL::PostgreSQL)
  target_link_libraries(knell_postgres INTERFACE PostgreSQL::PostgreSQL)
endif()

# Likewise hiredis, for knell/store/redis.hpp. Its older packages have no CMake target.
add_library(knell_redis INTERFACE)
add_library(knell::redis ALIAS knell_redis)
target_link_libraries(knell_redis INTERFACE knell::knell)
find_path(KNELL_HIREDIS_INCLUDE_DIR hiredis/hiredis.h DOC "The folder that holds hiredis/hiredis.h")
find_library(KNELL_HIREDIS_LIBRARY hiredis DOC "The hiredis library")
if(KNELL_HIREDIS_INCLUDE_DIR AND KNELL_HIREDIS_LIBRARY)
  target_include_directories(knell_redis SYSTEM INTERFACE "${KNELL_HIREDIS_INCLUDE_DIR}")
  target_link_libraries(knell_redis INTERFACE "${KNELL_HIREDIS_LIBRARY}")
endif()
option(KNELL_REDIS_TLS "Give knell::redis TLS, if OpenSSL is found" ON)
if(KNELL_REDIS_TLS)
  find_package(OpenSSL 1.1.1 QUIET)
  if(OpenSSL_FOUND)
    target_compile_definitions(knell_redis INTERFACE KNELL_REDIS_TLS)
    target_link_libraries(knell_redis INTERFACE OpenSSL::SSL)
  endif()
endif()

# Likewise rabbitmq-c, for knell/rabbitmq.hpp. Its CMake package differs from one version to the next.
add_library(knell_rabbitmq INTERFACE)
add_library(knell::rabbitmq ALIAS knell_rabbitmq)
target_link_libraries(knell_rabbitmq INTERFACE knell::knell)
find_path(KNELL_RABBITMQ_INCLUDE_DIR NAMES rabbitmq-c/amqp.h amqp.h DOC "The folder that holds rabbitmq-c's headers")
find_library(KNELL_RABBITMQ_LIBRARY rabbitmq DOC "The rabbitmq-c library")
if(KNELL_RABBITMQ_INCLUDE_DIR AND KNELL_RABBITMQ_LIBRARY)
  target_include_directories(knell_rabbitmq SYSTEM INTERFACE "${KNELL_RABBITMQ_INCLUDE_DIR}")
  target_link_libraries(knell_rabbitmq INTERFACE "${KNELL_RABBITMQ_LIBRARY}")
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/development.cmake)
endif()
