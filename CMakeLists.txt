cmake_minimum_required(VERSION 3.21)
project(knell VERSION 0.3.0 DESCRIPTION "Deadlines with one outcome" LANGUAGES CXX)

option(KNELL_INSTALL "Make the rules that install knell" ${PROJECT_IS_TOP_LEVEL})
option(KNELL_DEVELOPMENT "Offer the tests, examples and benchmarks; off, nothing is built" ${PROJECT_IS_TOP_LEVEL})

find_package(Threads REQUIRED)

add_library(knell INTERFACE)
add_library(knell::knell ALIAS knell)
if(PROJECT_IS_TOP_LEVEL)
  target_include_directories(knell INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
else()  # a user's warning flags are for the user's code
  target_include_directories(knell SYSTEM INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
endif()
target_compile_features(knell INTERFACE cxx_std_20)
target_link_libraries(knell INTERFACE Threads::Threads)

include(cmake/knell-components.cmake)
_knell_compile_separately(core knell "")
foreach(component IN LISTS knell_components)
  add_library(knell_${component} INTERFACE)
  add_library(knell::${component} ALIAS knell_${component})
  _knell_set_up_component(${component} knell_${component})
endforeach()

if(KNELL_INSTALL)
  include(GNUInstallDirs)
  include(cmake/install.cmake)
endif()
if(KNELL_DEVELOPMENT)
  include(cmake/development.cmake)
endif()
