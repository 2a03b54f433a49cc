#pragma once

#include "cpu/neon/vector.h"

namespace strop::cpu::neon {

/// As avx2::IntegerVector, which describes the members.
struct IntegerVector : Vector {
  using Words = int32x4_t;
  static constexpr bool kUnsignedWeights = false;
  static constexpr bool kSumsPairs = false;

  STROP_INLINE static Words nearest(Floats value) { return vcvtnq_s32_f32(value); }
  STROP_INLINE static Words larger(Words a, Words b) { return vmaxq_s32(a, b); }
  STROP_INLINE static int largest(Words value) { return vmaxvq_s32(value); }
  STROP_INLINE static void store_bytes(const Words (&lanes)[8], void* target) {
    STROP_UNROLL for (int v = 0; v < 8; v += 2) {
      const int16x8_t halves = vmovn_high_s32(vmovn_s32(lanes[v]), lanes[v + 1]);
      vst1_s8(static_cast<std::int8_t*>(target) + v * kLanes, vmovn_s16(halves));
    }
  }

  /// A plain load, because one that fills every lane would also take a vector pipe.
  STROP_INLINE static int8x8_t input_word(const std::int32_t* word) {
    return vld1_s8(reinterpret_cast<const std::int8_t*>(word));
  }
  STROP_INLINE static Words dot(Words sum, Words weights, int8x8_t word) {
    return vdotq_lane_s32(sum, vreinterpretq_s8_s32(weights), word, 0);
  }

  STROP_INLINE static Words table(const std::int8_t* bytes) { return vreinterpretq_s32_s8(vld1q_s8(bytes)); }
  STROP_INLINE static Words look_up(Words entries, Words indices) {
    return vreinterpretq_s32_s8(vqtbl1q_s8(vreinterpretq_s8_s32(entries), vreinterpretq_u8_s32(indices)));
  }
  STROP_INLINE static Words add_bytes(Words bytes, int amount) {
    return vreinterpretq_s32_s8(vaddq_s8(vreinterpretq_s8_s32(bytes), vdupq_n_s8(static_cast<std::int8_t>(amount))));
  }
};

}  // namespace strop::cpu::neon
