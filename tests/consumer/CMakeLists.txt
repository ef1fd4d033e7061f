# A user's project that embeds knell. It gets the library targets, and nothing else of knell's.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

add_subdirectory(../.. knell)
get_directory_property(extras DIRECTORY ../.. SUBDIRECTORIES)
if(extras)
  message(FATAL_ERROR "An embedded knell also builds: ${extras}")
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE knell::asio knell::sqlite knell::postgres knell::redis)
