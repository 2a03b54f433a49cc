#include "cpu/neon/table.h"

#include "cpu/neon/integer_vector.h"
#include "cpu/simd/probes.h"
#include "cpu/simd/row_kernels.h"

namespace strop::cpu::neon {
namespace {

void narrow_bf16(const float* values, int count, BF16* output) {
  int i = 0;
  for (; i + Vector::kLanes <= count; i += Vector::kLanes) {
    const uint32x4_t bits = vreinterpretq_u32_f32(Vector::load(values + i));
    const uint32x4_t is_nan = vcgtq_u32(bits & 0x7FFFFFFFU, vdupq_n_u32(0x7F800000U));
    const uint32x4_t rounded = vbslq_u32(is_nan, bits | 0x400000U, bits + 0x7FFFU + (bits >> 16 & 1U));
    vst1_u16(&output[i].bits, vshrn_n_u32(rounded, 16));
  }
  for (; i < count; ++i) output[i] = to_bf16(values[i]);
}

}  // namespace

const Kernels& table() {
  static const Kernels kernels = [] {
    Kernels table{.name = "neon", .narrow_bf16 = narrow_bf16, .tiles = Vector::kTiles};
    simd::RowKernels<Vector>::add_to(table);
    simd::ProbeLoops<IntegerVector>::add_to(table);
    add_float_products(table);
    add_integer_products(table);
    add_kv_kernels(table);
    return table;
  }();
  return kernels;
}

}  // namespace strop::cpu::neon
