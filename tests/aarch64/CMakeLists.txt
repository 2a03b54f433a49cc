# The kernels and their tests alone, cross-compiled for qemu-user. scripts/test-aarch64 runs this.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(strop_kernel_tests LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(STROP_UNITY ON)
include(${root}/cmake/Compiler.cmake)
include(${root}/cmake/Isas.cmake)

set(sources
  src/base/buffer.cpp src/base/cgroup.cpp src/base/fault_guard.cpp src/base/file.cpp src/base/file_steps.cpp
  src/base/float16.cpp src/base/fork.cpp src/base/mapped_file.cpp src/base/platform_linux.cpp src/base/system.cpp
  src/base/thread_pool.cpp src/base/topology.cpp
  src/weights/decoded.cpp src/weights/format.cpp src/weights/kv_codes.cpp src/weights/matrix.cpp
  src/weights/rotation.cpp src/weights/rounding.cpp src/weights/span.cpp
  src/cpu/kernels.cpp src/cpu/schedule.cpp
  tests/support/numeric.cpp tests/support/packed.cpp tests/cpu/indexed_product_test.cpp tests/cpu/kv_tiles_test.cpp
  tests/cpu/products_test.cpp tests/cpu/row_kernels_test.cpp tests/cpu/tables_test.cpp)
list(TRANSFORM sources PREPEND ${root}/)
# Debian has no cross-compiled GoogleTest or fmt, but it has their sources.
set(gtest /usr/src/googletest/googletest)
set(gtest_sources ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc)
set_source_files_properties(${gtest_sources} PROPERTIES COMPILE_OPTIONS -w)

add_executable(kernel_tests ${sources} ${gtest_sources})
strop_add_isas(kernel_tests)
set_target_properties(kernel_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(kernel_tests PRIVATE ${root}/include ${root}/src ${root}/tests ${gtest} ${gtest}/include)
target_compile_definitions(kernel_tests PRIVATE FMT_HEADER_ONLY)
