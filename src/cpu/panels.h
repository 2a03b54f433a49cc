#pragma once

#include "cpu/kernels.h"
#include "weights/matrix.h"

// Not for the ISAs' folders, which must include no inline function.
namespace strop::cpu {

/// Where the kernels find a matrix that pack_matrix wrote to `data`.
inline Panels packed_panels(const MatrixLayout& layout, const std::byte* data) {
  return {data, layout.panel_bytes(), info(layout.format).block_bytes / kBlockDepth};
}

}  // namespace strop::cpu
