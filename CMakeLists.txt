cmake_minimum_required(VERSION 3.25)
project(strop VERSION 0.1.0 LANGUAGES CXX)

option(STROP_BUILD_TESTS "Build the C++ tests" OFF)
option(STROP_BUILD_PYTHON "Build the Python extension" OFF)
option(STROP_WERROR "Treat warnings as errors" OFF)
set(STROP_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

file(GLOB library_sources CONFIGURE_DEPENDS src/*/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(strop STATIC ${library_sources})
add_library(strop::strop ALIAS strop)
target_include_directories(strop PUBLIC include PRIVATE src)
target_compile_features(strop PUBLIC cxx_std_20)
target_link_libraries(strop PRIVATE strop_internal)
set_source_files_properties(src/base/version.cpp PROPERTIES COMPILE_DEFINITIONS STROP_VERSION="${PROJECT_VERSION}")
include(cmake/Kernels.cmake)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(strop_cli ${cli_sources})
set_target_properties(strop_cli PROPERTIES OUTPUT_NAME strop)
target_link_libraries(strop_cli PRIVATE strop strop_internal CLI11::CLI11)
# Parsing a command line is not hot, and optimising CLI11 doubles its build time.
set_source_files_properties(src/cli/command.cpp PROPERTIES COMPILE_OPTIONS -O0)
include(cmake/Install.cmake)

if(STROP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(STROP_BUILD_PYTHON)
  add_subdirectory(python)
endif()
