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
