// Reads matrices in the format of the PackedMatrix that FORMAT_OF names. A shader whose time goes into that defines the
// next five as specialisation constants. The others serve every format with one pipeline.
#define FORMAT FORMAT_OF.integers
#ifndef BITS
#define BITS FORMAT.bits
#define FLOAT_FORMAT FORMAT_OF.format
#define HAS_TABLE (FORMAT.has_table != 0)
#define HAS_FIELDS (FORMAT.floats_bytes == 0 && FORMAT.field_bits != 0)
#define HAS_OFFSETS (FORMAT.offsets != kNoOffsets)
#endif

// In shared memory, threads can look up different entries at once.
shared float level_table[32];
shared float fitted_table[16];

// Every thread calls it, before a barrier and before the other functions.
void load_tables() {
  const int shift = THREAD % 4 * 8;
  if (HAS_TABLE && THREAD < 32) level_table[THREAD] = float(bitfieldExtract(FORMAT.levels[THREAD / 4], shift, 8));
  if (BITS != 0 && THREAD < 16)
    fitted_table[THREAD] = float(bitfieldExtract(FORMAT.fitted_scales[THREAD / 4], shift, 8));
}

Address panel_at(Address data, int panel) { return data + Address(uint(panel)) * Address(uint(FORMAT_OF.panel_bytes)); }
int panels_of(int columns) { return ceil_div(columns, kPanelWidth); }

vec4 from_f16(uvec2 words) { return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y)); }
vec4 from_bf16(uvec2 words) {
  return uintBitsToFloat(uvec4(words.x << 16, words.x & 0xFFFF0000u, words.y << 16, words.y & 0xFFFF0000u));
}

// Loading is kept apart from decoding throughout, so that all of a step's loads are on their way before the first is
// waited for.

// One input's weights, of which 16-bit formats fill half. `k` counts from the start of the panel.
uvec4 load_floats(Address panel, int k, int quad) {
  if (FLOAT_FORMAT == kF32) return ReadWordQuads(panel).at[4 * k + quad];
  return uvec4(ReadWordPairs(panel).at[4 * k + quad], 0, 0);
}

vec4 decode_floats(uvec4 words) {
  if (FLOAT_FORMAT == kF32) return uintBitsToFloat(words);
  return FLOAT_FORMAT == kF16 ? from_f16(words.xy) : from_bf16(words.xy);
}

Address span_at(Address panel, int block) { return after_bytes(panel, (block >> 3) * FORMAT.span_bytes); }
uvec4 plane_at(Address planes, int plane, int quad) { return ReadWordQuads(planes).at[plane * 4 + quad]; }

// Some bits of each byte of a plane, moved to where a code has them.
uvec4 take_bits(uvec4 words, int plane_bit, int width, int code_bit) {
  return (words >> plane_bit & 0x01010101u * ((1u << width) - 1)) << code_bit;
}

// A block has two halves of four groups. A group's codes lie in one plane or in two: weights/span.cpp has the rules.
bool is_left_over(int block_half, int group) { return BITS == 3 && block_half == 1 && group >= 2; }
bool has_high_plane(int block_half, int group) { return BITS == 5 || BITS == 6 || is_left_over(block_half, group); }
int high_plane(int block_half) { return BITS == 3 ? 2 : BITS == 6 ? 4 + block_half : 4; }

int low_plane(int block_half, int group) {
  if (BITS == 3) return is_left_over(block_half, group) ? group & 1 : 2 * block_half + (group >> 1);
  return BITS == 8 ? 4 * block_half + group : BITS == 2 ? block_half : group;
}

// Each column's four codes, a byte for each.
uvec4 decode_codes(uvec4 low, uvec4 high, int block_half, int group) {
  if (BITS == 8) return low ^ 0x80808080u;
  int shift = 4 * block_half, width = 4;
  if (BITS == 2) shift = 2 * group, width = 2;
  if (BITS == 3) shift = 3 * (group & 1), width = 3;
  if (is_left_over(block_half, group)) shift = 6, width = 2;
  const uvec4 codes = take_bits(low, shift, width, 0);
  if (!has_high_plane(block_half, group)) return codes;
  return codes | take_bits(high, BITS == 6 ? 2 * group : 4 * block_half + group, BITS - width, width);
}

mat4 levels_of(uvec4 codes) {
  mat4 levels;
  UNROLL for (int i = 0; i < 4; ++i) {
    const ivec4 own = ivec4(codes >> 8 * i & 0xFFu);
    if (HAS_TABLE) {
      levels[i] = vec4(level_table[own.x], level_table[own.y], level_table[own.z], level_table[own.w]);
    } else {
      levels[i] = vec4(own - FORMAT.zero);
    }
  }
  return levels;
}

// Where one block of every span has its parts, in bytes and in bits.
struct BlockPlaces {
  int codes;
  int floats;
  int field_bit;
};

BlockPlaces places_of(int block) {
  const int index = block * kBlockDepth >> FORMAT.scale_shift;
  const int floats = FORMAT.codes_at[index << FORMAT.scale_shift >> 5] - FORMAT.floats_bytes;
  return BlockPlaces(FORMAT.codes_at[block], FORMAT.floats_bytes == 0 ? 0 : floats, index * FORMAT.field_bits);
}

// A block's fields, one for each half if they differ, may cross from one plane into the next.
struct StoredFields {
  uvec4 low;
  uvec4 high;
};

struct StoredScales {
  uvec2 scales;
  uvec2 offsets;
  StoredFields scale_fields;
  StoredFields offset_fields;
};

int second_half_bit() { return FORMAT.scale_shift < 5 ? FORMAT.field_bits : 0; }
int first_offset_bit() { return (kSpanDepth >> FORMAT.scale_shift) * FORMAT.field_bits; }

StoredFields load_fields(Address span, int bit, int quad) {
  const Address planes = after_bytes(span, FORMAT.fields_at);
  const int last_bit = bit + second_half_bit() + FORMAT.field_bits - 1;
  return StoredFields(plane_at(planes, bit >> 5, quad), plane_at(planes, last_bit >> 5, quad));
}

ivec4 decode_field(StoredFields fields, int bit, int block_half) {
  const uvec4 both = (fields.low >> (bit & 31)) | (fields.high << 1 << (31 - (bit & 31)));
  return ivec4((both >> (block_half * second_half_bit())) & ((1u << FORMAT.field_bits) - 1));
}

StoredScales load_scales(Address span, BlockPlaces places, int quad) {
  const StoredFields none = StoredFields(uvec4(0), uvec4(0));
  const Address floats = after_bytes(span, places.floats);
  StoredScales stored = StoredScales(ReadWordPairs(floats).at[quad], uvec2(0), none, none);
  if (HAS_FIELDS) stored.scale_fields = load_fields(span, places.field_bit, quad);
  if (HAS_OFFSETS) stored.offsets = ReadWordPairs(floats).at[4 + quad];
  if (HAS_OFFSETS && HAS_FIELDS) stored.offset_fields = load_fields(span, first_offset_bit() + places.field_bit, quad);
  return stored;
}

// weight = level * scale + offset
struct Scales {
  vec4 scale;
  vec4 offset;
};

Scales decode_scales(StoredScales stored, BlockPlaces places, int block_half) {
  const int scaling = FORMAT.scaling;
  const bool is_bf16 = scaling == kBF16Scales || scaling >= kFitted;
  Scales scales = Scales(is_bf16 ? from_bf16(stored.scales) : from_f16(stored.scales), vec4(0));
  if (HAS_FIELDS) {
    const ivec4 field = decode_field(stored.scale_fields, places.field_bit, block_half);
    if (scaling == kFitted) {
      UNROLL for (int i = 0; i < 4; ++i) scales.scale[i] *= fitted_table[field[i] & 15];
    } else if (scaling == kPowerOfTwo) {
      scales.scale = intBitsToFloat(mix((field - 1) << 23, ivec4(0x200000) << (field & 1), lessThan(field, ivec4(2))));
    } else {
      const int sign_bit = scaling == kSigned ? 1 << FORMAT.field_bits - 1 : 0;
      scales.scale *= vec4((field ^ sign_bit) - sign_bit);
    }
  }
  if (!HAS_OFFSETS) return scales;
  if (HAS_FIELDS) {
    const ivec4 field = decode_field(stored.offset_fields, first_offset_bit() + places.field_bit, block_half);
    scales.offset = -from_f16(stored.offsets) * vec4(field);
  } else if (FORMAT.offsets == kZeroPoints) {
    scales.offset = -from_f16(stored.offsets) * scales.scale;
  } else {
    scales.offset = is_bf16 ? from_bf16(stored.offsets) : from_f16(stored.offsets);
  }
  return scales;
}

// One group by itself, of any format. `index` counts groups from the start of the panel.
mat4 read_weights(Address panel, int index, int quad) {
  mat4 weights;
  if (BITS == 0) {
    uvec4 words[4];
    UNROLL for (int i = 0; i < 4; ++i) words[i] = load_floats(panel, 4 * index + i, quad);
    UNROLL for (int i = 0; i < 4; ++i) weights[i] = decode_floats(words[i]);
    return weights;
  }
  const int block = index >> 3, block_half = index >> 2 & 1, group = index & 3;
  const BlockPlaces places = places_of(block & 7);
  const Address span = span_at(panel, block);
  const Address planes = after_bytes(span, places.codes);
  const uvec4 low = plane_at(planes, low_plane(block_half, group), quad);
  uvec4 high = uvec4(0);
  if (has_high_plane(block_half, group)) high = plane_at(planes, high_plane(block_half), quad);
  const Scales scales = decode_scales(load_scales(span, places, quad), places, block_half);
  weights = levels_of(decode_codes(low, high, block_half, group));
  UNROLL for (int i = 0; i < 4; ++i) weights[i] = weights[i] * scales.scale + scales.offset;
  return weights;
}
