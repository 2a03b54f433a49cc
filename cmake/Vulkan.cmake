# Compiles the shaders to SPIR-V and puts them into the library. Nothing of Vulkan is linked: its loader is opened at
# run time.
file(GLOB shader_sources CONFIGURE_DEPENDS src/vulkan/shaders/*.comp)
set(shader_folder ${PROJECT_BINARY_DIR}/shaders)
file(MAKE_DIRECTORY ${shader_folder})
set(compiled_shaders "")
set(shader_definitions "")
foreach(source IN LISTS shader_sources)
  cmake_path(GET source STEM name)
  set(words ${shader_folder}/${name}.inc)
  add_custom_command(
    OUTPUT ${words}
    COMMAND ${strop_glslc} --target-env=vulkan1.2 -O -mfmt=c -MD -MF ${words}.d -o ${words} ${source}
    DEPENDS ${source}
    DEPFILE ${words}.d
    COMMENT "Compiling the shader ${name}"
    VERBATIM)
  list(APPEND compiled_shaders ${words})
  string(APPEND shader_definitions "constexpr std::uint32_t ${name}_words[] =\n#include \"shaders/${name}.inc\"\n;\n"
    "constinit const Shader ${name}{\"${name}\", ${name}_words};\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/vulkan_shaders.cpp @ONLY CONTENT [[
#include "vulkan/shaders.h"
namespace strop::vulkan::shaders {
@shader_definitions@}
]])
set_source_files_properties(${PROJECT_BINARY_DIR}/vulkan_shaders.cpp PROPERTIES OBJECT_DEPENDS "${compiled_shaders}")
target_sources(strop PRIVATE ${PROJECT_BINARY_DIR}/vulkan_shaders.cpp)
target_include_directories(strop SYSTEM PRIVATE ${vulkan_folder})

execute_process(COMMAND ${strop_glslc} --version OUTPUT_VARIABLE glslc_version)
string(REGEX MATCH "[^\n]*" glslc_version "${glslc_version}")
strop_hash_kernels(vulkan "${glslc_version}" src/vulkan/gemm_kernels.cpp src/vulkan/shaders/gemm.comp
  src/vulkan/shaders/kernel.glsl src/vulkan/shaders/tile.glsl)
