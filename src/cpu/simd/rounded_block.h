#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::simd {

/// Up to 32 inputs as whole levels under one scale, padded with zeros.
template <class V>
struct RoundedBlock {
  using Words = typename V::Words;
  static constexpr int kVectors = kBlockDepth / V::kLanes;

  STROP_INLINE RoundedBlock(const float* values, int count, float max_level) {
    typename V::Floats x[kVectors];
    // Magnitudes are compared as integers, where NaN is the largest, so that it reaches the scale.
    Words bits{};
    STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
      const float* source = values + v * V::kLanes;
      x[v] = count >= kBlockDepth ? V::load(source) : V::load(source, V::first(count - v * V::kLanes));
      const Words magnitudes = reinterpret_cast<Words>(x[v]) & 0x7FFFFFFF;
      bits = v == 0 ? magnitudes : V::larger(bits, magnitudes);
    }
    const float largest = __builtin_bit_cast(float, V::largest(bits));
    const float inverse = largest > 0x1p-100F ? max_level / largest : 0.0F;
    scale = largest / max_level;
    STROP_UNROLL for (int v = 0; v < kVectors; ++v) levels[v] = V::nearest(x[v] * inverse);
  }

  Words levels[kVectors];
  float scale;
};

}  // namespace strop::cpu::simd
