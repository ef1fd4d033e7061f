# The command line. It depends on the library, and the library does not depend on it.

find_package(CLI11 2.1 CONFIG QUIET)
find_package(nlohmann_json CONFIG QUIET)
find_library(KNELL_CSV_LIBRARY csv)
find_path(KNELL_CSV_INCLUDE_DIR csv.h)
find_library(KNELL_CCTZ_LIBRARY cctz)
find_path(KNELL_CCTZ_INCLUDE_DIR cctz/time_zone.h)
if(NOT (CLI11_FOUND AND nlohmann_json_FOUND AND KNELL_CSV_LIBRARY AND KNELL_CCTZ_LIBRARY))
  message(FATAL_ERROR "The tool needs CLI11, nlohmann/json, libcsv and cctz (Debian, Ubuntu: libcli11-dev "
                      "nlohmann-json3-dev libcsv-dev libcctz-dev). Install them, or pass -DKNELL_TOOL=OFF.")
endif()

# The readers of files and times are apart, so that a fuzzer can link them.
add_library(knell_readers STATIC times.cpp import/csv.cpp import/json.cpp import/spreadsheet.cpp)
set_target_properties(knell_readers PROPERTIES UNITY_BUILD ON)
target_include_directories(knell_readers PUBLIC .)
target_include_directories(knell_readers SYSTEM PUBLIC "${KNELL_CSV_INCLUDE_DIR}" "${KNELL_CCTZ_INCLUDE_DIR}")
target_link_libraries(knell_readers PUBLIC knell::knell nlohmann_json::nlohmann_json "${KNELL_CSV_LIBRARY}" "${KNELL_CCTZ_LIBRARY}")
if(KNELL_FUZZERS)
  target_compile_options(knell_readers PRIVATE -fsanitize=fuzzer-no-link)
endif()

add_executable(knell_tool main.cpp output.cpp
  commands/changes.cpp commands/copy.cpp commands/import.cpp commands/lists.cpp commands/overview.cpp
  commands/requests.cpp commands/rules.cpp commands/show.cpp commands/topic.cpp
  databases/database.cpp databases/mysql.cpp databases/postgres.cpp databases/redis.cpp databases/sqlite.cpp
  import/orders.cpp)
# The headers are most of what a file costs to compile. Only main.cpp needs CLI11's.
set_target_properties(knell_tool PROPERTIES OUTPUT_NAME knell UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU,Clang>:-O0>)
target_compile_definitions(knell_tool PRIVATE KNELL_VERSION="${PROJECT_VERSION}")
target_link_libraries(knell_tool PRIVATE knell::sqlite knell::postgres knell::mysql knell::redis CLI11::CLI11 knell_readers)

# It is a component of its own, so that the library's packages stay the same on every architecture.
if(KNELL_INSTALL)
  install(TARGETS knell_tool RUNTIME DESTINATION "${CMAKE_INSTALL_BINDIR}" COMPONENT tool EXCLUDE_FROM_ALL)
  install(FILES alerts.yml DESTINATION "${CMAKE_INSTALL_DATADIR}/knell" COMPONENT tool EXCLUDE_FROM_ALL)
  _knell_write_debian_docs(knell "${CMAKE_CURRENT_BINARY_DIR}/debian")
  configure_file(package.cmake.in package.cmake @ONLY)
endif()
