# The tests that every GPU back end has to pass. STROP_TEST_DEVICE names the device.
file(GLOB gpu_test_sources CONFIGURE_DEPENDS *.cpp)
add_library(gpu_suite OBJECT ${gpu_test_sources})
target_link_libraries(gpu_suite PUBLIC test_support)
strop_unite_folders(gpu_suite)

# On the library's own drivers, so it needs a GPU or lavapipe. scripts/gpu-check runs it.
add_executable(strop_gpu_tests)
target_link_libraries(strop_gpu_tests PRIVATE gpu_suite test_support)
set_target_properties(strop_gpu_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ..)
