set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Hot loops ask for -O3 themselves; the rest builds faster at -O2.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

# A multiply and an add are fused only where the source says so, or results would depend on the optimiser.
add_compile_options(-ffp-contract=off -fno-math-errno)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # g++ 12 reports overlaps inside std::string that cannot happen.
  add_compile_options(-Wno-restrict)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # In a unity build g++ takes source files for headers, where a file-local type would be a fault.
  add_compile_options($<$<BOOL:${STROP_UNITY}>:-Wno-subobject-linkage>)
endif()
if(APPLE)
  # Apple's C++ library keeps std::jthread behind this flag.
  add_compile_options($<$<CXX_COMPILER_ID:AppleClang>:-fexperimental-library>)
endif()
if(STROP_WERROR)
  add_compile_options(-Werror)
endif()
if(STROP_SANITIZE)
  add_compile_options(-fsanitize=${STROP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${STROP_SANITIZE})
  # Asio has fences, which ThreadSanitizer passes over. g++ would warn of each.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
