# src/cuda/*.cpp is plain C++ and is always built. The kernels and the calls into CUDA need the toolkit.
if(NOT DEFINED STROP_CUDA OR STROP_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND AND EXISTS "${CUDAToolkit_NVCC_EXECUTABLE}")
  find_file(cublas_header cublasLt.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE)
endif()
if(cublas_header)
  set(toolkit_found ON)
  # Each nvcc takes only the host compilers that were out before it, and newer C and C++ libraries can break it too.
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_probe.cu)
  file(WRITE ${probe} "#include <cmath>\n#include <span>\n#include <string>\n__global__ void probe() {}\n")
  if(NOT strop_working_nvcc STREQUAL CUDAToolkit_NVCC_EXECUTABLE)
    execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -arch=compute_80 -c ${probe} -o ${probe}.o
      RESULT_VARIABLE nvcc_failed OUTPUT_VARIABLE nvcc_output ERROR_VARIABLE nvcc_output)
  endif()
  if(nvcc_failed)
    set(toolkit_found OFF)
    string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" nvcc_cause "${nvcc_output}")
    string(CONCAT nvcc_advice "${CUDAToolkit_NVCC_EXECUTABLE} cannot compile with this system's C++ compiler:\n"
      "  ${nvcc_cause}\n"
      "To use a GPU, name a compiler that it takes, as in NVCC_PREPEND_FLAGS='-ccbin g++-12', and set STROP_CUDA=ON")
    if(STROP_CUDA)
      message(FATAL_ERROR "${nvcc_advice}")
    endif()
    message(WARNING "CUDA is left out, because ${nvcc_advice}")
  else()
    set(strop_working_nvcc ${CUDAToolkit_NVCC_EXECUTABLE} CACHE INTERNAL "")
  endif()
endif()
option(STROP_CUDA "Compile the CUDA kernels; by default, if a working nvcc is found" ${toolkit_found})
if(STROP_CUDA AND NOT toolkit_found)
  message(FATAL_ERROR "STROP_CUDA needs nvcc and cuBLAS's headers, from CUDA 12 or later. Set CUDAToolkit_ROOT")
endif()

# Compiles .cu files as one unit and adds it to a target. CMake's own CUDA language would take longer to detect than
# this takes to run. Hopper gets code of its own, and every other GPU that of Ampere.
function(strop_add_cuda_kernels target)
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/${target}_kernels.cu)
  set(includes "")
  foreach(source IN LISTS ARGN)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    string(APPEND includes "#include \"${source}\"\n")
  endforeach()
  file(CONFIGURE OUTPUT ${unit} CONTENT "${includes}")
  add_custom_command(
    OUTPUT ${unit}.o
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -O2 -fmad=false
      # ccache takes the short form -gencode for a debugging flag, and then shares nothing between build folders.
      "--generate-code=arch=compute_80,code=[sm_80,compute_80]" --generate-code=arch=compute_90a,code=sm_90a
      --expt-relaxed-constexpr
      -Xcompiler=-fPIC,-fvisibility=hidden "$<$<BOOL:${STROP_WERROR}>:-Werror=all-warnings>"
      -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src
      -MD -MF ${unit}.d -c ${unit} -o ${unit}.o
    DEPENDS ${unit}
    DEPFILE ${unit}.d
    COMMENT "Compiling ${target}'s kernels with nvcc"
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(${target} PRIVATE ${unit}.o)
endfunction()

file(GLOB cuda_kernel_sources CONFIGURE_DEPENDS src/cuda/*.cu)
if(STROP_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS src/cuda/*.cpp src/cuda/nvidia/*.cpp)
else()
  file(GLOB cuda_sources CONFIGURE_DEPENDS src/cuda/*.cpp src/cuda/absent/*.cpp)
endif()
add_library(strop_cuda OBJECT ${cuda_sources})
target_include_directories(strop_cuda PRIVATE include)
target_link_libraries(strop_cuda PRIVATE strop_internal)
strop_unite_folders(strop_cuda)
target_sources(strop PRIVATE $<TARGET_OBJECTS:strop_cuda>)
strop_hash_kernels(cuda "nvcc ${CUDAToolkit_VERSION}" src/cuda/gemm* src/cuda/tile.cuh cmake/Cuda.cmake)

if(STROP_CUDA)
  strop_add_cuda_kernels(strop ${cuda_kernel_sources})
  target_include_directories(strop_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  # The static runtime looks for the driver only when it is first called.
  target_link_libraries(strop PRIVATE CUDA::cudart_static)
endif()
