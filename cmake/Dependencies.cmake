# Everything is looked for before the build stops, so that one command installs all that is missing.
set(strop_missing "")
include(cmake/Libraries.cmake)

find_package(nlohmann_json 3.11 QUIET)
strop_expect(json nlohmann_json_FOUND)
find_package(CLI11 QUIET)
strop_expect(cli11 CLI11_FOUND)
find_path(protozero_folder protozero/pbf_reader.hpp)
strop_expect(protozero protozero_folder)
# Homebrew keeps libedit out of the usual folders, where macOS has a much older one.
if(APPLE)
  set(editline_hints $ENV{HOMEBREW_PREFIX} ${CMAKE_SYSTEM_PREFIX_PATH})
  list(TRANSFORM editline_hints APPEND /opt/libedit)
endif()
find_path(editline_folder histedit.h HINTS ${editline_hints} PATH_SUFFIXES include)
find_library(strop_editline edit HINTS ${editline_hints} PATH_SUFFIXES lib)
strop_expect(editline editline_folder)
strop_expect(editline strop_editline)

if(STROP_BUILD_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
  strop_expect(python-headers Python_FOUND)
endif()

if(STROP_BUILD_TESTS)
  find_package(GTest QUIET)
  strop_expect(gtest GTest_FOUND)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    find_path(simde_folder simde/x86/avx2.h)
    strop_expect(simde simde_folder)
  endif()
endif()

strop_stop_if_missing(${strop_missing})

# What code needs in order to include the headers under src/.
add_library(strop_internal INTERFACE)
target_include_directories(strop_internal INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(strop_internal SYSTEM INTERFACE ${protozero_folder})
target_link_libraries(strop_internal INTERFACE strop::libraries nlohmann_json::nlohmann_json)
