add_library(order_history STATIC history/read.cpp history/replay.cpp)
target_include_directories(order_history PUBLIC .)
target_link_libraries(order_history PUBLIC knell::knell)

if(SQLite3_FOUND)
  add_executable(replay history/main.cpp)
  target_include_directories(replay PRIVATE ../tests)  # for support/scratch.hpp
  target_link_libraries(replay PRIVATE order_history knell::sqlite)
else()
  message(STATUS "The replay is not built: it needs SQLite (Debian, Ubuntu: libsqlite3-dev)")
endif()

if(KNELL_BENCHMARKS)
  find_package(benchmark CONFIG REQUIRED)
  find_path(LIBEV_INCLUDE_DIR ev.h REQUIRED)
  find_library(LIBEV_LIBRARY ev REQUIRED)
  add_executable(life_cycle life_cycle/main.cpp life_cycle/asio.cpp life_cycle/knell.cpp life_cycle/libev.cpp)
  target_include_directories(life_cycle PRIVATE .)
  target_include_directories(life_cycle SYSTEM PRIVATE "${LIBEV_INCLUDE_DIR}")
  target_link_libraries(life_cycle PRIVATE knell::asio benchmark::benchmark "${LIBEV_LIBRARY}")

  if(has_rabbitmq AND SQLite3_FOUND)
    add_executable(lateness lateness/main.cpp)
    target_include_directories(lateness PRIVATE ../tests)  # for its throwaway broker
    target_link_libraries(lateness PRIVATE knell::rabbitmq knell::sqlite)
  endif()
endif()
