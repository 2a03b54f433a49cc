include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS strop_cli COMPONENT cli)
install(TARGETS strop EXPORT strop_targets COMPONENT library INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/strop TYPE INCLUDE COMPONENT library)

# The package for find_package(strop). It holds no absolute path, so the prefix can be moved.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/strop)
set(generated ${PROJECT_BINARY_DIR}/package)
configure_file(cmake/stropConfig.cmake.in ${generated}/stropConfig.cmake @ONLY)
write_basic_package_version_file(${generated}/stropConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT strop_targets FILE stropTargets.cmake NAMESPACE strop:: DESTINATION ${package_folder} COMPONENT library)
install(FILES ${generated}/stropConfig.cmake ${generated}/stropConfigVersion.cmake
  cmake/Libraries.cmake cmake/Packages.cmake cmake/packages.txt
  DESTINATION ${package_folder} COMPONENT library)
