#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/float16.h"
#include "weights/kv_format.h"

// A quantised key or value is rotated, and then held as one bf16 scale and a code for each dimension. Codes fill
// 32-bit words from the low bits up. A q8 code is a signed byte. The others are an index into the magnitudes below,
// with the sign as their top bit.
namespace strop {

// Rotated dimensions are close to normally distributed, and these are Lloyd and Max's levels for that distribution.
constexpr float kKvMagnitudes4[] = {0.1284F, 0.3881F, 0.6568F, 0.9424F, 1.2562F, 1.6180F, 2.0690F, 2.7326F};
constexpr float kKvMagnitudes2[] = {0.4528F, 1.5104F};
constexpr float kKvMagnitudes1[] = {0.7979F};

/// How many words hold `size` codes: whole runs of eight, so that a kernel reads no partial vector.
int kv_words(KvFormat format, int size);

/// A fixed orthogonal map of any size, from sign changes and Hadamard transforms. It spreads an outlier over all
/// dimensions, and keeps dot products if both sides take it.
void hadamard_rotate(float* values, int size);
void hadamard_rotate_back(float* values, int size);
/// The map's signs, which repeat.
constexpr int kKvSignPeriod = 512;
std::span<const float, kKvSignPeriod> kv_rotation_signs();

/// How a scale is fitted below 8 bits. The one with the least error would shrink every vector.
enum class KvFit {
  kSameLength,  ///< for keys, whose noise and whose shrinking both distort the softmax
  kUnbiased,    ///< for values, whose noise averages out in the sum
};

/// Writes kv_words() words and returns the scale, which is not finite if a value is not.
BF16 encode_kv(KvFormat format, KvFit fit, const float* values, int size, std::uint32_t* words);
/// What a code stands for, before its scale. Bits above the code are ignored.
float kv_level(KvFormat format, std::uint32_t code);

}  // namespace strop
