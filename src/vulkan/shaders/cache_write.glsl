#extension GL_EXT_shader_16bit_storage : require
#include "kv_cache.glsl"

struct CacheWriteArguments {
  RowSpan rows;
  KvShape cache;
  Rotation keys;
  View values;
  RotateArguments queries;
};
ARGUMENTS(CacheWriteArguments);

layout(buffer_reference, std430, buffer_reference_align = 2) buffer HalfWords { uint16_t at[]; };

// To the nearest, and ties to even. Vulkan lets packHalf2x16 round towards zero, and some GPUs do.
uint f16_bits(float value) {
  const uint bits = floatBitsToUint(value);
  const uint magnitude = bits & ~kSignBit;
  const int exponent = int(magnitude >> 23);
  const bool is_normal = exponent > 112;
  const uint wide = is_normal ? magnitude - (112u << 23) : magnitude & 0x7FFFFFu | 0x800000u;
  const int dropped = is_normal ? 13 : min(126 - exponent, 31);
  const uint rounded = (wide + (1u << (dropped - 1)) - 1 + (wide >> dropped & 1u)) >> dropped;
  return bits >> 16 & 0x8000u | (magnitude > kInfinityBits ? 0x7E00u : min(rounded, 0x7C00u));
}

void store_float(Address codes, int bits, int index, float value) {
  if (bits == 32) {
    Floats(codes).at[index] = value;
  } else {
    HalfWords(codes).at[index] = uint16_t(f16_bits(value));
  }
}

Address own_position() {
  return position_in(a.cache, STATE(a.rows, ROW).table, STATE(a.rows, ROW).position);
}
