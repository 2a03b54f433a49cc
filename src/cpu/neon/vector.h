#pragma once

#include <arm_neon.h>

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::neon {

/// As avx2::Vector, which describes the members.
struct Vector {
  using Floats = float32x4_t;
  /// NEON has no masked loads, so this is a count of lanes, which may lie outside 0 to 4.
  using Mask = int;
  static constexpr int kLanes = 4;
  static constexpr int kAccumulators = 24;
  static constexpr TileShapes kTiles{.integer_rows = 4};

  STROP_INLINE static Floats all(float value) { return vdupq_n_f32(value); }

  STROP_INLINE static Floats load(const float* source) { return vreinterpretq_f32_u8(vld1q_u8(bytes(source))); }
  STROP_INLINE static Floats load(const F16* source) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(bytes(source))));
  }
  STROP_INLINE static Floats load(const BF16* source) {
    return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(bytes(source))), 16));
  }
  STROP_INLINE static void store(float* target, Floats value) { vst1q_f32(target, value); }
  STROP_INLINE static void store(F16* target, Floats value) {
    vst1_u16(&target->bits, vreinterpret_u16_f16(vcvt_f16_f32(value)));
  }

  STROP_INLINE static void load_across(const std::byte* const* columns, std::size_t offset, Floats (&words)[4]) {
    Floats rows[4];
    STROP_UNROLL for (int i = 0; i < 4; ++i) rows[i] = load(reinterpret_cast<const float*>(columns[i] + offset));
    const Floats low[2] = {vzip1q_f32(rows[0], rows[2]), vzip1q_f32(rows[1], rows[3])};
    const Floats high[2] = {vzip2q_f32(rows[0], rows[2]), vzip2q_f32(rows[1], rows[3])};
    words[0] = vzip1q_f32(low[0], low[1]);
    words[1] = vzip2q_f32(low[0], low[1]);
    words[2] = vzip1q_f32(high[0], high[1]);
    words[3] = vzip2q_f32(high[0], high[1]);
  }
  STROP_INLINE static Floats element(Floats words, int /*index*/, float /*tag*/) { return words; }
  STROP_INLINE static Floats element(Floats words, int index, BF16 /*tag*/) {
    const uint32x4_t bits = vreinterpretq_u32_f32(words);
    return vreinterpretq_f32_u32(index == 0 ? bits << 16 : bits & 0xFFFF0000U);
  }
  STROP_INLINE static Floats element(Floats words, int index, F16 /*tag*/) {
    const uint32x4_t bits = vreinterpretq_u32_f32(words);
    return vcvt_f32_f16(vreinterpret_f16_u16(index == 0 ? vmovn_u32(bits) : vshrn_n_u32(bits, 16)));
  }

  STROP_INLINE static Mask first(int count) { return count; }
  STROP_INLINE static Floats load(const float* source, Mask count) {
    if (count >= kLanes) return load(source);
    const auto lane = [&](int index) __attribute__((always_inline)) {
      float value = 0;
      if (index < count) __builtin_memcpy(&value, bytes(source + index), sizeof value);
      return value;
    };
    return Floats{lane(0), lane(1), lane(2), 0};
  }
  STROP_INLINE static void store(float* target, Floats value, Mask count) {
    if (count >= kLanes) return store(target, value);
    if (count > 0) vst1q_lane_f32(target, value, 0);
    if (count > 1) vst1q_lane_f32(target + 1, value, 1);
    if (count > 2) vst1q_lane_f32(target + 2, value, 2);
  }
  STROP_INLINE static Floats select(Mask count, Floats inside, Floats outside) {
    return vbslq_f32(vcltq_s32(int32x4_t{0, 1, 2, 3}, vdupq_n_s32(count)), inside, outside);
  }

  STROP_INLINE static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  STROP_INLINE static Floats at_least(Floats value, Floats bound) { return vmaxq_f32(value, bound); }
  STROP_INLINE static Floats at_most(Floats value, Floats bound) { return vminq_f32(value, bound); }
  STROP_INLINE static Floats abs(Floats value) { return vabsq_f32(value); }
  STROP_INLINE static Floats round(Floats value) { return vrndnq_f32(value); }
  STROP_INLINE static Floats power_of_two(Floats exponent) {
    return vreinterpretq_f32_s32(vshlq_n_s32(vcvtq_s32_f32(exponent) + 127, 23));
  }

  STROP_INLINE static float sum(Floats value) { return vaddvq_f32(value); }
  STROP_INLINE static float maximum(Floats value) { return vmaxvq_f32(value); }
  STROP_INLINE static bool any_equal(Floats a, Floats b) { return vmaxvq_u32(vceqq_f32(a, b)) != 0; }

 private:
  // Weights in a file may lie at any address.
  STROP_INLINE static const std::uint8_t* bytes(const void* source) { return static_cast<const std::uint8_t*>(source); }
};

}  // namespace strop::cpu::neon
