#include "cpu/neon/integer_vector.h"
#include "cpu/neon/table.h"
#include "cpu/simd/kv_expansion.h"
#include "weights/kv_codes.h"

namespace strop::cpu::neon {
namespace {

// Looks each of a level's four bytes up in a table of every level.
template <int Bits>
class KvLevels {
 public:
  STROP_INLINE KvLevels() {
    constexpr int kMagnitudes = 1 << (Bits - 1);
    const float* magnitudes = Bits == 4 ? kKvMagnitudes4 : Bits == 2 ? kKvMagnitudes2 : kKvMagnitudes1;
    float levels[16]{};
    STROP_UNROLL for (int i = 0; i < kMagnitudes; ++i) {
      levels[i] = magnitudes[i];
      levels[kMagnitudes + i] = -magnitudes[i];
    }
    STROP_UNROLL for (int i = 0; i < 4; ++i) table_.val[i] = vreinterpretq_u8_f32(vld1q_f32(levels + 4 * i));
  }

  STROP_INLINE float32x4_t operator()(int32x4_t codes) const {
    const uint8x16_t bytes = vreinterpretq_u8_s32((codes & ((1 << Bits) - 1)) * 0x04040404 + 0x03020100);
    return vreinterpretq_f32_u8(Bits == 4 ? vqtbl4q_u8(table_, bytes) : vqtbl1q_u8(table_.val[0], bytes));
  }

 private:
  uint8x16x4_t table_;
};

template <>
class KvLevels<8> {
 public:
  STROP_INLINE float32x4_t operator()(int32x4_t codes) const { return vcvtq_f32_s32(codes << 24 >> 24); }

  STROP_INLINE static float32x4_t widen(const std::byte* codes) {
    std::uint32_t word = 0;
    __builtin_memcpy(&word, codes, sizeof word);
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(word)))));
  }
};

}  // namespace

void add_kv_kernels(Kernels& table) { simd::KvExpansion<IntegerVector, KvLevels>::add_to(table); }

}  // namespace strop::cpu::neon
