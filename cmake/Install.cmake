include(GNUInstallDirs)

install(TARGETS strop_cli COMPONENT cli)
install(TARGETS strop COMPONENT library)
install(DIRECTORY include/strop TYPE INCLUDE COMPONENT library)
