# Compiles each folder of a target as one unit, so that the standard headers are parsed once and not for every file.
# CMake leaves out the files that have flags of their own.
function(strop_unite_folders target)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    if(NOT folder STREQUAL PROJECT_BINARY_DIR)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${STROP_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()

# Saves a fifth of a sanitizer build. Other builds do without, since clang-tidy cannot read g++'s precompiled headers,
# and a missing #include would go unnoticed.
function(strop_precompile_headers target)
  if(NOT STROP_SANITIZE)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    if(options)
      set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
  target_precompile_headers(${target} PRIVATE <algorithm> <chrono> <filesystem> <fstream> <functional> <map> <memory>
    <mutex> <random> <ranges> <set> <thread> <unordered_map> <variant> <vector> <fmt/format.h> ${ARGN})
endfunction()
