include(GoogleTest)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support OBJECT ${support_sources})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC STROP_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
# Test bodies are not hot, and optimising GoogleTest's macros triples their build time.
target_compile_options(test_support PUBLIC -O0)
target_link_libraries(test_support PUBLIC strop strop_internal GTest::gtest_main)
strop_unite_folders(test_support)

file(GLOB test_sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER test_sources EXCLUDE REGEX "/tests/(cuda|support)/[^/]*$")
add_executable(strop_tests ${test_sources})
target_link_libraries(strop_tests PRIVATE test_support)
strop_unite_folders(strop_tests)
gtest_discover_tests(strop_tests DISCOVERY_MODE PRE_TEST)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_subdirectory(cuda)
endif()
add_subdirectory(simde)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT STROP_SANITIZE)
  add_library(faults MODULE support/preload/faults.cpp)
  set_target_properties(faults PROPERTIES CXX_VISIBILITY_PRESET default)
  target_link_libraries(faults PRIVATE ${CMAKE_DL_LIBS})
endif()
