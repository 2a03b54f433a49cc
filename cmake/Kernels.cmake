include(cmake/Isas.cmake)
strop_add_isas(strop)

# The quantisers and the voxel generator are plain loops that the compiler vectorises. No trap is ever enabled, so the
# flag changes no result.
file(GLOB weight_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/weights/*.cpp
  ${PROJECT_SOURCE_DIR}/src/quantize/error_feedback.cpp ${PROJECT_SOURCE_DIR}/src/quantize/input_factor.cpp
  ${PROJECT_SOURCE_DIR}/src/sparse/voxels.cpp)
set_source_files_properties(${weight_sources} PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

set_source_files_properties(${PROJECT_SOURCE_DIR}/src/store/codec.cpp ${PROJECT_SOURCE_DIR}/src/store/row_hash.cpp
  ${PROJECT_SOURCE_DIR}/src/formats/gguf_types.cpp ${PROJECT_SOURCE_DIR}/src/formats/grouped_rows.cpp
  ${PROJECT_SOURCE_DIR}/src/cpu/sparse_pool.cpp
  PROPERTIES COMPILE_OPTIONS -O3)

# A tuning holds for the code that it timed. The hash is made at build time, into a source file of its own, so that a
# change to a kernel rebuilds nothing else.
function(strop_hash_kernels space compiler)
  file(GLOB hashed_sources CONFIGURE_DEPENDS ${ARGN})
  set(output ${PROJECT_BINARY_DIR}/${space}_kernel_hash.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DSOURCES=${hashed_sources}" -DOUTPUT=${output} -DSPACE=${space} "-DCOMPILER=${compiler}"
      -P ${PROJECT_SOURCE_DIR}/cmake/KernelHash.cmake
    DEPENDS ${hashed_sources} ${PROJECT_SOURCE_DIR}/cmake/KernelHash.cmake
    VERBATIM)
  target_sources(strop PRIVATE ${output})
endfunction()

strop_hash_kernels(cpu "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${STROP_SANITIZE}"
  src/cpu/*/*.cpp src/cpu/*/*.h src/cpu/gemm.* src/cpu/kernels.h src/cpu/linear_step.cpp src/cpu/schedule.*
  src/cpu/task_queue.h src/base/thread_pool.* src/weights/format.h cmake/Compiler.cmake cmake/Isas.cmake)
