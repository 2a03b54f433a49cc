// Reads units of eight dimensions. If all parts of a cache have one format, it is a constant, and so has only its own
// loads. Otherwise the constant is 0.
layout(constant_id = 2) const int kCommonBits = 0;
const bool kMayBeCoded = kCommonBits < 16;

int bits_of(KvPart kv) { return kCommonBits != 0 ? kCommonBits : kv.bits; }

shared float kv_levels[48];

// Every thread calls it, before a barrier and before the other functions.
void load_kv_levels(KvShape shape) {
  if (kCommonBits < 8 && THREAD < 48) kv_levels[THREAD] = float_at(shape.tables, kKvSigns + THREAD);
}

// The bytes of a position from `offset` on, which need not be a whole word's.
uint bits_from(Address position, int offset) { return ReadWords(position).at[offset >> 2] >> 8 * (offset & 3); }

// Before their scale.
mat2x4 read_unit(KvPart kv, Address position, int head, int index) {
  const int bits = bits_of(kv);
  const int offset = codes_of(kv, head) + index * bits;
  if (bits == 32) return mat2x4(ReadQuads(position).at[offset >> 4], ReadQuads(position).at[(offset >> 4) + 1]);
  if (bits == 16) {
    const uvec4 words = ReadWordQuads(position).at[offset >> 4];
    return mat2x4(unpackHalf2x16(words.x), unpackHalf2x16(words.y), unpackHalf2x16(words.z), unpackHalf2x16(words.w));
  }
  if (bits == 8) {
    const ivec2 words = ivec2(ReadWordPairs(position).at[offset >> 3]);
    return mat2x4(vec4(words.xxxx << ivec4(24, 16, 8, 0) >> 24), vec4(words.yyyy << ivec4(24, 16, 8, 0) >> 24));
  }
  const uint codes = bits_from(position, offset);
  mat2x4 unit;
  UNROLL for (int i = 0; i < kUnit; ++i)
    unit[i / 4][i % 4] = kv_levels[bits / 2 * 16 + int(codes >> i * bits & (1u << bits) - 1)];
  return unit;
}

float read_scale(KvPart kv, Address position, int head) {
  if (bits_of(kv) >= 16) return 1;
  return uintBitsToFloat(bits_from(position, kv.scales + 2 * head) << 16);
}
