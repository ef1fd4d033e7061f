add_library(order_history STATIC history/read.cpp history/replay.cpp)
target_include_directories(order_history PUBLIC .)
target_link_libraries(order_history PUBLIC knell::knell)

if(NOT lacks_sqlite)
  add_executable(replay history/main.cpp)
  target_include_directories(replay PRIVATE ../tests)  # for support/scratch.hpp
  target_link_libraries(replay PRIVATE order_history knell::sqlite)
else()
  message(STATUS "The replay is not built: it needs SQLite (Debian, Ubuntu: libsqlite3-dev)")
endif()

if(KNELL_BENCHMARKS)
  find_package(benchmark CONFIG REQUIRED)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(peers REQUIRED libevent_core libuv)
  find_path(LIBEV_INCLUDE_DIR ev.h REQUIRED)
  find_library(LIBEV_LIBRARY ev REQUIRED)

  add_library(suite OBJECT suite/main.cpp suite/process.cpp suite/report.cpp history/read.cpp
    timers/wheel.cpp timers/scheduler.cpp timers/list.cpp)
  target_include_directories(suite PUBLIC .)
  target_link_libraries(suite PUBLIC knell::asio benchmark::benchmark ${CMAKE_DL_LIBS})

  # folly has a program of its own, because it brings its own builds of the libraries that the stores use.
  if(DEFINED ENV{KNELL_FOLLY})
    set(folly "$ENV{KNELL_FOLLY}")
    add_executable(beside_folly timers/folly.cpp)
    target_include_directories(beside_folly SYSTEM PRIVATE "${folly}/include")
    target_compile_definitions(beside_folly PRIVATE GLOG_USE_GLOG_EXPORT)
    target_link_directories(beside_folly PRIVATE "${folly}/lib")
    target_link_libraries(beside_folly PRIVATE suite folly glog)
  endif()

  add_executable(compare suite/peers.cpp
    timers/asio.cpp timers/libev.cpp timers/libevent.cpp timers/libuv.cpp
    timers/multimap.cpp timers/floor.cpp timers/waits.cpp timers/echo.cpp)
  target_include_directories(compare SYSTEM PRIVATE ${peers_INCLUDE_DIRS} "${LIBEV_INCLUDE_DIR}")
  # libev has functions with libevent's names, so libevent comes first.
  target_link_libraries(compare PRIVATE suite ${peers_LINK_LIBRARIES} "${LIBEV_LIBRARY}")

  add_executable(lateness lateness/main.cpp)
  target_link_libraries(lateness PRIVATE knell::rabbitmq knell::sqlite)

  add_executable(service service/main.cpp)
  target_link_libraries(service PRIVATE knell::sqlite knell::postgres knell::mysql knell::redis)

  add_executable(time_steps virtual_time/main.cpp)
  target_link_libraries(time_steps PRIVATE knell::asio ${CMAKE_DL_LIBS})

  add_executable(requests requests/main.cpp)
  target_link_libraries(requests PRIVATE knell::asio knell::sqlite knell::postgres knell::mysql knell::redis)

  add_executable(joining joining/main.cpp)
  target_link_libraries(joining PRIVATE knell::postgres pqxx)

  add_executable(contender queues/contender.cpp)
  target_link_libraries(contender PRIVATE knell::sqlite knell::postgres knell::mysql knell::redis)
  add_executable(queues queues/main.cpp)
  target_link_libraries(queues PRIVATE knell::postgres knell::mysql)
  target_compile_definitions(queues PRIVATE KNELL_CONTENDER="$<TARGET_FILE:contender>")
  add_dependencies(queues contender)

  if(KNELL_TOOL)
    foreach(name IN ITEMS tool migration)
      add_executable(${name}_speed ${name}/main.cpp)
      target_include_directories(${name}_speed PRIVATE ../tests)
      target_link_libraries(${name}_speed PRIVATE knell::sqlite knell::postgres knell::mysql knell::redis)
      target_compile_definitions(${name}_speed PRIVATE
        KNELL_TOOL="$<TARGET_FILE:knell_tool>" KNELL_FIXTURES="${PROJECT_SOURCE_DIR}/tests/stores/fixtures")
      add_dependencies(${name}_speed knell_tool)
    endforeach()
  endif()

  foreach(program IN ITEMS compare lateness joining queues requests service)
    target_include_directories(${program} PRIVATE . ../tests)  # the tests have the throwaway servers
  endforeach()
endif()
