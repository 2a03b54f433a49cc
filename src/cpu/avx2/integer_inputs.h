#pragma once

#include "cpu/kernels.h"

// A block of 32 inputs as levels under one scale. Each word is broadcast against one vector of weights.
namespace strop::cpu::avx2 {

struct Int8Input {
  static constexpr int kWords = 8;
  std::int32_t words[kWords];
  float scale;
  /// Two int16: -8 times the sum of the levels in the low half of every word, and in the high half. A sum that
  /// starts from this has q4's offset taken out already.
  std::int32_t offset;
};

/// Inputs 0 and 2 of a group share a word, then 1 and 3, as even and odd weight bytes widen.
struct Int16Input {
  static constexpr int kWords = 16;
  std::int32_t words[kWords];
  float scale;
};

void encode_int8(const float* row, int depth, std::byte* out);
void encode_int16(const float* row, int depth, std::byte* out);

}  // namespace strop::cpu::avx2
