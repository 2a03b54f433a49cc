find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(oniguruma REQUIRED IMPORTED_TARGET oniguruma)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(httplib cpp-httplib>=0.11)
if(NOT httplib_FOUND)
  # Homebrew installs the header alone.
  find_path(httplib_folder httplib.h REQUIRED)
  set(httplib_CFLAGS -isystem${httplib_folder})
endif()
# Its pkg-config file would link the trainer too.
find_library(sentencepiece_library sentencepiece REQUIRED)

# What code needs in order to include the headers under src/.
add_library(strop_internal INTERFACE)
target_include_directories(strop_internal INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(strop_internal INTERFACE
  Threads::Threads fmt::fmt nlohmann_json::nlohmann_json PkgConfig::oniguruma PkgConfig::utf8proc PkgConfig::xxhash
  ${sentencepiece_library} ${CMAKE_DL_LIBS})
