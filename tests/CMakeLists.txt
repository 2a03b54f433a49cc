find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS */*.cpp)
add_executable(strop_tests ${test_sources})
target_include_directories(strop_tests PRIVATE .)
target_compile_definitions(strop_tests PRIVATE STROP_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
# Test bodies are not hot, and optimising GoogleTest's macros triples their build time.
target_compile_options(strop_tests PRIVATE -O0)
target_link_libraries(strop_tests PRIVATE strop strop_internal GTest::gtest_main)
strop_unite_folders(strop_tests)
gtest_discover_tests(strop_tests DISCOVERY_MODE PRE_TEST)
