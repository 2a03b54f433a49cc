#pragma once

#include "gpu/kernels.h"
#include "vulkan/command_stream.h"

// The launchers of the shaders. Most pass their arguments on as they are, and only choose a grid.
namespace strop::vulkan {

gpu::Kernels make_kernels();

/// Each fills its part of the table.
void add_row_kernels(gpu::Kernels& kernels);
void add_product_kernels(gpu::Kernels& kernels);
void add_attention_kernels(gpu::Kernels& kernels);
void add_gemm_kernels(gpu::Kernels& kernels);

/// COLUMN and ROW of shaders/frame.glsl.
Dispatch thread_for_each(const Kernel& kernel, const gpu::RowSpan& rows, int columns);

}  // namespace strop::vulkan
