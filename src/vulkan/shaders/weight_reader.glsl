// Reads matrices in the format of the PackedMatrix that FORMAT_OF names. A shader whose time goes into that defines the
// next three as specialisation constants. The others serve every format with one pipeline.
#define FORMAT FORMAT_OF.integers
#ifndef BITS
#define BITS FORMAT.bits
#define FLOAT_FORMAT FORMAT_OF.format
#define HAS_TABLE (FORMAT.has_table != 0)
#endif

// In shared memory, threads can look up different entries at once.
shared float level_table[32];
shared float fitted_table[16];

// Every thread calls it, before a barrier and before the other functions.
void load_tables() {
  const int shift = THREAD % 4 * 8;
  if (HAS_TABLE && THREAD < 32) level_table[THREAD] = float(bitfieldExtract(FORMAT.levels[THREAD / 4], shift, 8));
  if (BITS != 0 && THREAD < 16) fitted_table[THREAD] = float(bitfieldExtract(FORMAT.fitted_scales[THREAD / 4], shift, 8));
}

Address panel_at(Address data, int panel) { return data + Address(uint(panel)) * Address(uint(FORMAT_OF.panel_bytes)); }
int panels_of(int columns) { return ceil_div(columns, kPanelWidth); }

vec4 from_f16(uvec2 words) { return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y)); }
vec4 from_bf16(uvec2 words) {
  return uintBitsToFloat(uvec4(words.x << 16, words.x & 0xFFFF0000u, words.y << 16, words.y & 0xFFFF0000u));
}

// `group` counts from the start of the panel.
mat4 float_weights(Address panel, int group, int quad) {
  mat4 weights;
  const int first = 16 * group + quad;
  if (FLOAT_FORMAT == kF32) {
    UNROLL for (int i = 0; i < 4; ++i) weights[i] = ReadQuads(panel).at[first + 4 * i];
  } else {
    UNROLL for (int i = 0; i < 4; ++i) {
      const uvec2 words = ReadWordPairs(panel).at[first + 4 * i];
      weights[i] = FLOAT_FORMAT == kF16 ? from_f16(words) : from_bf16(words);
    }
  }
  return weights;
}

Address span_at(Address panel, int block) { return after_bytes(panel, (block >> 3) * FORMAT.span_bytes); }
uvec4 plane_at(Address planes, int plane, int quad) { return ReadWordQuads(planes).at[plane * 4 + quad]; }

// Some bits of each byte of a plane, moved to where a code has them.
uvec4 take_bits(uvec4 words, int plane_bit, int width, int code_bit) {
  return (words >> plane_bit & 0x01010101u * ((1u << width) - 1)) << code_bit;
}

// Each column's four codes, a byte for each, for one of the four groups in one half of a block. weights/span.cpp has
// the same rules.
uvec4 read_codes(Address planes, int block_half, int group, int quad) {
  const int of_eight = 4 * block_half + group;
  const bool is_left_over = BITS == 3 && block_half == 1 && group >= 2;
  int plane = group, shift = 4 * block_half, width = 4;
  if (BITS == 8) plane = of_eight, shift = 0, width = 8;
  if (BITS == 2) plane = block_half, shift = 2 * group, width = 2;
  if (BITS == 3) plane = 2 * block_half + (group >> 1), shift = 3 * (group & 1), width = 3;
  if (is_left_over) plane = group & 1, shift = 6, width = 2;
  const uvec4 low = take_bits(plane_at(planes, plane, quad), shift, width, 0);
  if (BITS == 8) return low ^ 0x80808080u;
  if (BITS == width) return low;
  const uvec4 words = plane_at(planes, BITS == 3 ? 2 : BITS == 5 ? 4 : 4 + block_half, quad);
  return low | take_bits(words, BITS == 6 ? 2 * group : of_eight, BITS - width, width);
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

// weight = level * scale + offset
struct Scales {
  vec4 scale;
  vec4 offset;
};

ivec4 field_at(Address span, int place, int quad) {
  const Address planes = after_bytes(span, FORMAT.fields_at);
  const int bit = place * FORMAT.field_bits;
  uvec4 fields = plane_at(planes, bit >> 5, quad) >> (bit & 31);
  if ((bit & 31) + FORMAT.field_bits > 32) fields |= plane_at(planes, (bit >> 5) + 1, quad) << 32 - (bit & 31);
  return ivec4(fields & (1u << FORMAT.field_bits) - 1);
}

// Of the inputs from `first` on, counted within the span.
Scales scales_at(Address span, int first, int quad) {
  const int index = first >> FORMAT.scale_shift;
  const int scaling = FORMAT.scaling;
  const bool has_header = FORMAT.floats_bytes == 0;
  Address floats = span;
  if (!has_header) floats = after_bytes(span, FORMAT.codes_at[index << FORMAT.scale_shift >> 5] - FORMAT.floats_bytes);
  const bool is_bf16 = has_header ? scaling >= kFitted : scaling == kBF16Scales;
  const uvec2 words = ReadWordPairs(floats).at[quad];
  Scales scales = Scales(is_bf16 ? from_bf16(words) : from_f16(words), vec4(0));
  if (has_header && FORMAT.field_bits != 0) {
    const ivec4 field = field_at(span, index, quad);
    if (scaling == kFitted) {
      scales.scale *= vec4(fitted_table[field.x & 15], fitted_table[field.y & 15], fitted_table[field.z & 15],
                           fitted_table[field.w & 15]);
    } else if (scaling == kPowerOfTwo) {
      scales.scale = intBitsToFloat(mix(field - 1 << 23, ivec4(0x200000) << (field & 1), lessThan(field, ivec4(2))));
    } else {
      const int sign_bit = scaling == kSigned ? 1 << FORMAT.field_bits - 1 : 0;
      scales.scale *= vec4((field ^ sign_bit) - sign_bit);
    }
  }
  if (FORMAT.offsets == kNoOffsets) return scales;
  const uvec2 amounts = ReadWordPairs(floats).at[4 + quad];
  if (has_header) {
    scales.offset = -from_f16(amounts) * vec4(field_at(span, (kSpanDepth >> FORMAT.scale_shift) + index, quad));
  } else if (FORMAT.offsets == kZeroPoints) {
    scales.offset = -from_f16(amounts) * scales.scale;
  } else {
    scales.offset = is_bf16 ? from_bf16(amounts) : from_f16(amounts);
  }
  return scales;
}

// One group by itself, of any format. `group` counts from the start of the panel.
mat4 read_weights(Address panel, int group, int quad) {
  if (BITS == 0) return float_weights(panel, group, quad);
  const Address span = span_at(panel, group >> 3);
  const Address planes = after_bytes(span, FORMAT.codes_at[group >> 3 & 7]);
  mat4 weights = levels_of(read_codes(planes, group >> 2 & 1, group & 3, quad));
  const Scales scales = scales_at(span, 4 * group & kSpanDepth - 1, quad);
  UNROLL for (int i = 0; i < 4; ++i) weights[i] = weights[i] * scales.scale + scales.offset;
  return weights;
}
