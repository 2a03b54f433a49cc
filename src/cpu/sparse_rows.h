#pragma once

#include <cstring>

#include "cpu/kernels.h"
#include "sparse/operands.h"

namespace strop::sparse {

inline const std::byte* row_at(const Features<const void>& features, std::size_t row) {
  return static_cast<const std::byte*>(features.data) + row * row_bytes(features);
}
inline std::byte* row_at(const Features<void>& features, std::size_t row) {
  return static_cast<std::byte*>(features.data) + row * row_bytes(features);
}

/// Rounds a row of results to the output's type.
inline void store_row(const cpu::Kernels& kernels, const float* values, const Features<void>& output, std::size_t row) {
  std::byte* const to = row_at(output, row);
  const int channels = static_cast<int>(output.channels);
  if (output.dtype == Dtype::kF32) std::memcpy(to, values, output.channels * sizeof(float));
  if (output.dtype == Dtype::kF16) kernels.narrow(values, channels, reinterpret_cast<F16*>(to));
  if (output.dtype == Dtype::kBF16) kernels.narrow_bf16(values, channels, reinterpret_cast<BF16*>(to));
}

}  // namespace strop::sparse
