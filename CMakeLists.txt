cmake_minimum_required(VERSION 3.25)

option(STROP_BUILD_TESTS "Build the C++ tests" OFF)
option(STROP_BUILD_PYTHON "Build the Python extension" OFF)
option(STROP_FUZZ "Build the libFuzzer driver, as the fuzz preset does" OFF)
option(STROP_WERROR "Treat warnings as errors" OFF)
option(STROP_UNITY "Compile each folder as one unit: quicker from cold, slower after an edit" ON)
set(STROP_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

include(cmake/Packages.cmake)
include(cmake/Tools.cmake)
project(strop VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)

file(GLOB library_sources CONFIGURE_DEPENDS src/*/*.cpp src/models/architectures/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|cuda)/[^/]*$")
add_library(strop STATIC ${library_sources})
add_library(strop::strop ALIAS strop)
target_include_directories(strop PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_compile_features(strop PUBLIC cxx_std_20)
target_link_libraries(strop PRIVATE $<BUILD_INTERFACE:strop_internal> strop::libraries)
set_source_files_properties(src/base/version.cpp PROPERTIES COMPILE_DEFINITIONS STROP_VERSION="${PROJECT_VERSION}")
include(cmake/Kernels.cmake)
strop_unite_folders(strop)
include(cmake/Cuda.cmake)

# Only this unit sees Boost's headers, which are slow to compile.
file(GLOB http_sources CONFIGURE_DEPENDS src/serve/http/*.cpp)
add_library(strop_http OBJECT ${http_sources})
target_include_directories(strop_http PRIVATE include)
target_link_libraries(strop_http PRIVATE strop_internal Boost::url ZLIB::ZLIB)
strop_unite_folders(strop_http)
target_sources(strop PRIVATE $<TARGET_OBJECTS:strop_http>)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(strop_cli ${cli_sources})
set_target_properties(strop_cli PROPERTIES OUTPUT_NAME strop)
target_link_libraries(strop_cli PRIVATE strop strop_internal CLI11::CLI11)
# Parsing a command line is not hot, and optimising CLI11 doubles its build time.
set_source_files_properties(src/cli/command.cpp PROPERTIES COMPILE_OPTIONS -O0)
strop_unite_folders(strop_cli)
include(cmake/Install.cmake)

if(STROP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(STROP_FUZZ)
  add_subdirectory(tests/fuzz/driver)
endif()

if(STROP_BUILD_PYTHON)
  add_subdirectory(python)
endif()
