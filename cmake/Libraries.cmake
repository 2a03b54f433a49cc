# Finds what libstrop.a links, as the target strop::libraries, and adds what it cannot find to strop_missing.
# This file is installed too, for stropConfig.cmake.
find_package(Threads REQUIRED)
find_package(fmt QUIET)
strop_expect(fmt fmt_FOUND)
find_package(Boost 1.81 QUIET CONFIG COMPONENTS url)
strop_expect(boost Boost_FOUND)

find_package(PkgConfig QUIET)
strop_expect(pkg-config PKG_CONFIG_FOUND)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(strop_oniguruma QUIET IMPORTED_TARGET oniguruma)
  pkg_check_modules(strop_utf8proc QUIET IMPORTED_TARGET libutf8proc)
  pkg_check_modules(strop_xxhash QUIET IMPORTED_TARGET libxxhash>=0.8)
  pkg_check_modules(strop_md4c QUIET IMPORTED_TARGET md4c)
  pkg_check_modules(strop_gumbo QUIET IMPORTED_TARGET gumbo)
endif()
strop_expect(oniguruma strop_oniguruma_FOUND)
strop_expect(utf8proc strop_utf8proc_FOUND)
strop_expect(xxhash strop_xxhash_FOUND)
strop_expect(md4c strop_md4c_FOUND)
strop_expect(gumbo strop_gumbo_FOUND)

# Its pkg-config file would link the trainer too.
find_library(strop_sentencepiece sentencepiece)
strop_expect(sentencepiece strop_sentencepiece)
# From 0.2.2 its functions return Abseil's Status, which its callers must link.
find_file(strop_sentencepiece_header sentencepiece_processor.h)
if(strop_sentencepiece_header)
  file(STRINGS ${strop_sentencepiece_header} strop_returns_absl_status REGEX "^#include .*absl/status/status")
endif()
if(strop_returns_absl_status)
  find_package(absl QUIET)
  strop_expect(sentencepiece absl_FOUND)
  set(strop_absl_status absl::status)
endif()

# Homebrew keeps ICU and libarchive out of the usual folders.
block(PROPAGATE strop_missing)
  if(APPLE)
    foreach(brew $ENV{HOMEBREW_PREFIX} ${CMAKE_SYSTEM_PREFIX_PATH})
      list(APPEND CMAKE_PREFIX_PATH ${brew}/opt/icu4c ${brew}/opt/libarchive)
    endforeach()
  endif()
  find_package(ICU 61 QUIET COMPONENTS uc)
  strop_expect(icu ICU_FOUND)
  find_package(LibArchive 3.3.3 QUIET)
  strop_expect(archive LibArchive_FOUND)
endblock()
find_package(ZLIB QUIET)
strop_expect(zlib ZLIB_FOUND)
find_library(strop_csv csv)
strop_expect(csv strop_csv)

# Homebrew lacks it, so macOS goes without language detection.
if(NOT APPLE)
  find_library(strop_cld2 cld2)
  strop_expect(cld2 strop_cld2)
endif()

if(NOT strop_missing AND NOT TARGET strop::libraries)
  add_library(strop::libraries INTERFACE IMPORTED)
  target_link_libraries(strop::libraries INTERFACE
    Threads::Threads fmt::fmt PkgConfig::strop_oniguruma PkgConfig::strop_utf8proc PkgConfig::strop_xxhash
    $<LINK_ONLY:Boost::url> ${strop_sentencepiece} ${strop_absl_status} ${CMAKE_DL_LIBS}
    PkgConfig::strop_md4c PkgConfig::strop_gumbo ${strop_cld2}
    ICU::uc LibArchive::LibArchive ZLIB::ZLIB ${strop_csv})
endif()
