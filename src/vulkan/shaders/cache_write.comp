#version 460
// A workgroup for each head, row and part: the values, and then the keys' parts.
#extension GL_EXT_shader_8bit_storage : require
#include "cache_write.glsl"
#include "reduce.glsl"

layout(buffer_reference, std430, buffer_reference_align = 1) buffer Bytes { uint8_t at[]; };

const int kVectors = 1;
shared float head_part[1024];
#define VECTOR(index, dimension) head_part[dimension]
#include "kv_rotation.glsl"

// The bits of magnitudes have their order, with NaN above all.
DEFINE_REDUCTION(largest_of_all, uint, max)

uint bf16_bits(float value) {
  const uint bits = floatBitsToUint(value);
  return (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
}

// Returns the bits of the scale. Sums are taken relative to the largest magnitude, so that no square overflows.
uint encode(KvPart kv, bool unbiased, Address codes) {
  uint largest_bits = 0;
  for (int i = THREAD; i < kv.size; i += kThreads)
    largest_bits = max(largest_bits, floatBitsToUint(head_part[i]) & ~kSignBit);
  largest_bits = largest_of_all(largest_bits);
  const bool usable = is_finite(largest_bits) && largest_bits >= floatBitsToUint(1e-25);
  const float largest = usable ? uintBitsToFloat(largest_bits) : 1;
  float energy = 0;
  for (int i = THREAD; i < kv.size; i += kThreads) energy += (head_part[i] / largest) * (head_part[i] / largest);
  energy = sum_of_all(energy);
  const float deviation = largest * sqrt(energy / float(kv.size));
  const uint byte_scale = bf16_bits(largest * (1.004 / 127));
  const float inverse_scale = 1 / uintBitsToFloat(byte_scale << 16);
  const int magnitudes = 1 << kv.bits - 1;

  float fit = 0;
  const int byte_codes = 8 / kv.bits;
  for (int index = THREAD; index < units_of(kv) * kv.bits; index += kThreads) {
    uint joined = 0;
    for (int i = 0; usable && i < min(byte_codes, kv.size - index * byte_codes); ++i) {
      const float value = head_part[index * byte_codes + i];
      int code = 0;
      if (kv.bits == 8) {
        code = int(value * inverse_scale + (value < 0 ? -0.5 : 0.5)) & 0xFF;
      } else {
        for (int m = 1; m < magnitudes; ++m)
          code +=
              int(abs(value) > deviation * (0.5 * (kv_level(a.cache, kv.bits, m - 1) + kv_level(a.cache, kv.bits, m))));
        const float level = kv_level(a.cache, kv.bits, code);
        fit += level * (unbiased ? abs(value) / largest : level);
        if (value < 0) code += magnitudes;
      }
      joined |= uint(code) << i * kv.bits;
    }
    Bytes(codes).at[index] = uint8_t(joined);
  }
  fit = sum_of_all(fit);
  if (!usable) return is_finite(largest_bits) ? 0 : kNanBits >> 16;
  return kv.bits == 8 ? byte_scale : bf16_bits(largest * (unbiased ? energy / fit : sqrt(energy / fit)));
}

void run() {
  if (ROW >= count_rows(a.rows)) return;
  const int head = GROUP.x;
  const bool of_values = GROUP.z == 0;
  KvPart kv = a.cache.values;
  if (!of_values) kv = a.cache.keys[GROUP.z - 1];
  if (kv.size == 0) return;
  const Address source =
      after_floats(of_values ? row_of(a.values, ROW) : row_of(a.keys.source, ROW), head * a.cache.head_size);
  const int first_key = GROUP.z == 2 ? units_of(a.cache.keys[0]) * kUnit : 0;
  const Address codes = after_bytes(own_position(), codes_of(kv, head));
  for (int i = THREAD; i < units_of(kv) * kUnit; i += kThreads) {
    float value = 0;
    if (i < kv.size) value = float_at(source, of_values ? i : key_dimension(a.cache, first_key + i));
    head_part[i] = value;
    if (kv.bits >= 16) store_float(codes, kv.bits, i, value);
  }
  if (kv.bits >= 16) return;
  barrier();
  rotate_part(a.cache, 0, kv.size, false);
  const uint scale = encode(kv, of_values, codes);
  if (THREAD == 0) HalfWords(after_bytes(own_position(), kv.scales)).at[head] = uint16_t(scale);
}
