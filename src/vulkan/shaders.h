#pragma once

#include <cstdint>
#include <span>

namespace strop::vulkan {

struct Shader {
  const char* name;
  std::span<const std::uint32_t> spirv;
};

/// One for each shaders/NAME.comp. cmake/Vulkan.cmake compiles and defines them.
namespace shaders {
extern const Shader advance, angles, attention, attention_part, cache_write, choose, combine, convolve, embed, few_rows,
    fp32_probe, gather, gemm, many_rows, merge_splits, mix_slots, norm, plain_cache_write, prepare_rows, read_probe,
    rotate, route, scan, slice, sort_slots, sparse_product;
}

/// Of the GEMM's shader and of glslc. The build generates this function.
const char* kernel_hash();

}  // namespace strop::vulkan
