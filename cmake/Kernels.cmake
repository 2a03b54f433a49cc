# Each ISA's folder is compiled with that ISA's flags, and src/cpu/kernels.cpp chooses among them at start-up.
function(strop_add_isa isa)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cpu/${isa}/*.cpp)
  target_sources(strop PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

strop_add_isa(scalar -O3)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  strop_add_isa(avx2 -O2 -mavx2 -mfma -mf16c -fno-strict-aliasing)
endif()

# The quantisers are plain loops that the compiler vectorises. No trap is ever enabled, so the flag changes no result.
file(GLOB weight_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/weights/*.cpp
  ${PROJECT_SOURCE_DIR}/src/shrink/error_feedback.cpp ${PROJECT_SOURCE_DIR}/src/shrink/input_factor.cpp)
set_source_files_properties(${weight_sources} PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

set_source_files_properties(${PROJECT_SOURCE_DIR}/src/store/codec.cpp PROPERTIES COMPILE_OPTIONS -O3)

# A tuning holds for the code that it timed. The hash is made at build time, into a source file of its own, so that a
# change to a kernel rebuilds nothing else.
file(GLOB hashed_sources CONFIGURE_DEPENDS
  src/cpu/*/*.cpp src/cpu/*/*.h src/cpu/gemm.* src/cpu/kernels.h src/cpu/linear_step.cpp src/cpu/schedule.*
  src/cpu/task_queue.h src/base/thread_pool.* src/weights/format.h cmake/Compiler.cmake cmake/Kernels.cmake)
add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/kernel_hash.cpp
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${hashed_sources}" -DOUTPUT=${PROJECT_BINARY_DIR}/kernel_hash.cpp
    "-DCOMPILER=${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${STROP_SANITIZE}"
    -P ${PROJECT_SOURCE_DIR}/cmake/KernelHash.cmake
  DEPENDS ${hashed_sources} ${PROJECT_SOURCE_DIR}/cmake/KernelHash.cmake
  VERBATIM)
target_sources(strop PRIVATE ${PROJECT_BINARY_DIR}/kernel_hash.cpp)
