execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE strop strop_internal)
strop_unite_folders(_core)
# Our warning flags are not for nanobind's own sources.
target_compile_options(nanobind-static PRIVATE -w)

# With links to the sources beside the extension, PYTHONPATH=<root> imports the package.
function(link_package extension root)
  set_target_properties(${extension} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${root}/strop)
  file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} strop/*.py)
  foreach(file IN LISTS package_files)
    cmake_path(GET file PARENT_PATH folder)
    file(MAKE_DIRECTORY ${root}/${folder})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${root}/${file} SYMBOLIC)
  endforeach()
endfunction()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION strop COMPONENT wheel)
  install(TARGETS strop_cli RUNTIME DESTINATION strop/bin COMPONENT wheel)
  install(FILES _strop_launcher.py DESTINATION . COMPONENT wheel)
else()
  link_package(_core ${CMAKE_CURRENT_BINARY_DIR})
endif()

if(TARGET stand_in)
  add_library(stand_in_core MODULE $<TARGET_OBJECTS:_core>)
  target_link_libraries(stand_in_core PRIVATE stand_in nanobind-static)
  set_target_properties(stand_in_core PROPERTIES PREFIX "" OUTPUT_NAME _core)
  link_package(stand_in_core ${PROJECT_BINARY_DIR}/tests/stand_in)
endif()
