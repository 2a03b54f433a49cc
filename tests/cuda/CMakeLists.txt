# The stand-in defines the driver and the table of kernels. Whatever links its objects therefore takes
# neither from the library.
file(GLOB stand_in_sources CONFIGURE_DEPENDS stand_in/*.cpp)
file(GLOB test_kernel_sources CONFIGURE_DEPENDS *.cu)
file(GLOB stand_in_test_sources CONFIGURE_DEPENDS stand_in/*_test.cu)
file(GLOB cuda_test_sources CONFIGURE_DEPENDS *.cpp)
set_source_files_properties(${cuda_kernel_sources} ${test_kernel_sources} ${stand_in_test_sources}
  PROPERTIES LANGUAGE CXX)

add_library(stand_in OBJECT ${stand_in_sources} ${cuda_kernel_sources})
target_include_directories(stand_in PUBLIC ..)
target_link_libraries(stand_in PUBLIC strop strop_internal)
# ThreadSanitizer cannot follow fibres, and one lock covers all of this.
target_compile_options(stand_in PRIVATE -fno-strict-aliasing -fno-sanitize=thread)
if(NOT STROP_SANITIZE)
  target_compile_options(stand_in PUBLIC -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endif()
strop_unite_folders(stand_in)

add_library(cuda_suite OBJECT ${cuda_test_sources})
target_link_libraries(cuda_suite PUBLIC test_support)
strop_unite_folders(cuda_suite)

add_executable(strop_cuda_tests ${test_kernel_sources} ${stand_in_test_sources})
target_link_libraries(strop_cuda_tests PRIVATE cuda_suite gpu_suite test_support stand_in)
gtest_discover_tests(strop_cuda_tests DISCOVERY_MODE PRE_TEST)

add_executable(strop_stand_in $<TARGET_OBJECTS:strop_cli>)
target_link_libraries(strop_stand_in PRIVATE stand_in ${strop_editline})
set_target_properties(strop_cuda_tests strop_stand_in PROPERTIES RUNTIME_OUTPUT_DIRECTORY ..)

if(STROP_CUDA)
  # The generated object has to belong to a target of this folder.
  add_library(cuda_test_kernels STATIC)
  set_target_properties(cuda_test_kernels PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(cuda_test_kernels PRIVATE strop)
  strop_add_cuda_kernels(cuda_test_kernels ${test_kernel_sources})
  target_link_libraries(strop_gpu_tests PRIVATE cuda_suite cuda_test_kernels)
endif()
