# Each ISA's folder is compiled with that ISA's flags, and src/cpu/kernels.cpp chooses among them at start-up.
function(strop_add_isa isa)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cpu/${isa}/*.cpp)
  target_sources(strop PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

strop_add_isa(scalar -O3)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  strop_add_isa(avx2 -O2 -mavx2 -mfma -mf16c -fno-strict-aliasing)
endif()

# The quantisers are plain loops that the compiler vectorises. No trap is ever enabled, so the flag changes no result.
file(GLOB weight_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/weights/*.cpp)
set_source_files_properties(${weight_sources} PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
