#pragma once

#include "cuda/rotation.cuh"
#include "cuda/tensor_cores.cuh"

// A warp reads a block of weights as two a operands, one for each half of its depth. With g = lane / 4 and
// t = lane % 4, a lane has the columns 2g and 2g + 1, and in each half the inputs from 4t to 4t + 3.
//
// A reader's `read` only loads, so that several blocks can be on their way. Then `weights` gives the lane's floats, or
// `operands` what multiplies them by staged inputs. Every lane of the warp calls those two.
namespace strop::cuda {

__host__ __device__ inline int panels_of(const PackedMatrix& matrix) { return (matrix.columns - 1) / kPanelWidth + 1; }
__host__ __device__ inline int blocks_of(const PackedMatrix& matrix) { return (matrix.depth - 1) / kBlockDepth + 1; }

__device__ __forceinline__ const std::byte* panel_at(const PackedMatrix& matrix, int panel, int expert = 0) {
  return matrix.data + static_cast<std::size_t>(expert * panels_of(matrix) + panel) * matrix.panel_bytes;
}

struct LaneWeights {
  LaneInputs columns[2];
};

struct ExactOperands {
  uint4 halves[2];

  __device__ __forceinline__ void multiply(uint4 inputs, float (&sums)[4]) const {
    add_f16_product(sums, halves[0], make_uint2(inputs.x, inputs.y));
    add_f16_product(sums, halves[1], make_uint2(inputs.z, inputs.w));
  }
};

struct SplitOperands {
  ExactOperands parts[2];

  __device__ __forceinline__ SplitOperands(LaneWeights weights, float scale) {
    STROP_UNROLL
    for (int i = 0; i < 16; ++i) weights.columns[i / 8][i % 8] *= scale;
    STROP_UNROLL
    for (int h = 0; h < 2; ++h) {
      const float(&left)[4] = weights.columns[0].halves[h];
      const float(&right)[4] = weights.columns[1].halves[h];
      split_f16(left[0], left[1], parts[0].halves[h].x, parts[1].halves[h].x);
      split_f16(right[0], right[1], parts[0].halves[h].y, parts[1].halves[h].y);
      split_f16(left[2], left[3], parts[0].halves[h].z, parts[1].halves[h].z);
      split_f16(right[2], right[3], parts[0].halves[h].w, parts[1].halves[h].w);
    }
  }

  __device__ __forceinline__ void multiply(uint4 inputs, float (&sums)[4]) const {
    parts[0].multiply(inputs, sums);
    parts[1].multiply(inputs, sums);
  }
};

/// A reordered block is runs of 16 bytes for each lane. A lane's values follow the words of its two operands.
template <class T>
struct FloatReader {
  static constexpr int kBlockBytes = sizeof(DenseBlock<T>);
  static constexpr int kRuns = sizeof(T);
  static constexpr int kInFlight = 8 / kRuns;

  struct Block {
    uint4 runs[kRuns];
  };

  float scale;  ///< the matrix's

  /// Of the lane's 16 values: which of its columns, and which of its inputs.
  __device__ __forceinline__ static int column_of(int value) { return value / 2 % 2; }
  __device__ __forceinline__ static int input_of(int value) { return value / 4 * 2 + value % 2; }

  __device__ __forceinline__ Block read(const std::byte* panel, int block, int lane) const {
    Block raw;
    STROP_UNROLL
    for (int i = 0; i < kRuns; ++i)
      raw.runs[i] = load_once<uint4>(panel + block * kBlockBytes + (i * kWarp + lane) * 16);
    return raw;
  }

  __device__ __forceinline__ LaneWeights weights(const Block& raw) const {
    LaneWeights result;
    STROP_UNROLL
    for (int i = 0; i < 16; ++i) {
      float& weight = result.columns[column_of(i)][input_of(i)];
      if constexpr (std::is_same_v<T, float>) {
        weight = __uint_as_float(word_of(raw.runs[i / 4], i % 4));
      } else {
        const std::uint16_t bits = half_of(word_of(raw.runs[i / 8], i / 2 % 4), i % 2);
        weight = std::is_same_v<T, F16> ? from_f16(bits) * (1 / scale) : from_bf16(bits);
      }
    }
    return result;
  }

  __device__ __forceinline__ auto operands(const Block& raw) const {
    if constexpr (std::is_same_v<T, F16>) {
      return ExactOperands{{raw.runs[0], raw.runs[1]}};
    } else {
      return SplitOperands(weights(raw), scale);
    }
  }
};
using HalfReader = FloatReader<F16>;

/// weight = (level + shift) * scale + offset
struct LevelScale {
  float shift;
  float scale;
  float offset;
};

/// f16 holds every level exactly, so the scales are applied to the products. The matrix's scale has no part in them.
struct LevelOperands {
  uint4 halves[2];
  LevelScale scales[2][2];  ///< by half and column
  bool has_offsets;

  __device__ __forceinline__ void multiply(uint4 inputs, float (&sums)[4]) const {
    STROP_UNROLL
    for (int h = 0; h < 2; ++h) {
      const uint2 half = h == 0 ? make_uint2(inputs.x, inputs.y) : make_uint2(inputs.z, inputs.w);
      float products[4] = {};
      add_f16_product(products, halves[h], half);
      STROP_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] = fmaf(products[i], scales[h][i / 2].scale, sums[i]);
      if (!has_offsets) continue;
      constexpr unsigned kOnes = 0x3C003C00U;
      float totals[4] = {};
      add_f16_product(totals, make_uint4(kOnes, kOnes, kOnes, kOnes), half);
      STROP_UNROLL
      for (int i = 0; i < 4; ++i) {
        const LevelScale& own = scales[h][i / 2];
        sums[i] = fmaf(totals[i], fmaf(own.shift, own.scale, own.offset), sums[i]);
      }
    }
  }
};

/// Every integer format. A code lies in up to `Parts` planes.
template <int Parts>
class IntegerReader {
 public:
  static constexpr int kInFlight = 2;

  /// Each member has both columns.
  struct Block {
    uint2 planes[2][Parts];  ///< by half
    unsigned floats[2];      ///< scales, then offsets
    uint2 fields[2];         ///< likewise, from the first bit of this block's
  };

  __device__ __forceinline__ explicit IntegerReader(const IntegerFormat& format)
      : format_(format),
        table_level_(format.has_table ? format.levels[lane_index() % (1 << format.bits)] : 0.0F),
        table_scale_(format.scaling == Scaling::kFitted ? format.fitted_scales[lane_index() % 16] : 0.0F) {
    STROP_UNROLL
    for (int i = 0; i < 2 * Parts; ++i)
      parts_[i / Parts][i % Parts] = code_part(lane_index() % 4 + i / Parts * 4, i % Parts);
  }

  /// `lane` has the caller's t, and any g.
  __device__ __forceinline__ Block read(const std::byte* panel, int block, int lane) const {
    const std::byte* span = panel + block / kSpanBlocks * format_.span_bytes;
    const int g = lane / 4;
    const int within = block % kSpanBlocks;
    const int index = within * kBlockDepth >> format_.scale_shift;
    Block raw{};
    STROP_UNROLL
    for (int i = 0; i < 2 * Parts; ++i)
      raw.planes[i / Parts][i % Parts] =
          load<uint2>(span + format_.codes_at[within] + parts_[i / Parts][i % Parts].at + 8 * g);
    const bool has_header = format_.floats_bytes == 0;
    const int floats =
        has_header ? 0 : format_.codes_at[(index << format_.scale_shift) / kBlockDepth] - format_.floats_bytes;
    STROP_UNROLL
    for (int kind = 0; kind < 2; ++kind) {
      if (kind == 1 && format_.offsets == Offsets::kNone) break;
      raw.floats[kind] = load<unsigned>(span + floats + (kind * kPanelWidth + 2 * g) * sizeof(F16));
      if (!has_header || format_.field_bits == 0) continue;
      const int bit = ((kind * kSpanDepth >> format_.scale_shift) + index) * format_.field_bits;
      const auto plane = [&](int at) { return load<uint2>(span + format_.fields_at + at / 32 * kPlaneBytes + 8 * g); };
      const uint2 low = plane(bit);
      const uint2 high = plane(bit + (format_.field_bits << scales_halves()) - 1);
      raw.fields[kind] = make_uint2(__funnelshift_r(low.x, high.x, bit), __funnelshift_r(low.y, high.y, bit));
    }
    return raw;
  }

  __device__ __forceinline__ LaneWeights weights(const Block& raw) const {
    LaneWeights result = levels(raw);
    LevelScale scales[2][2];
    find_scales(raw, scales);
    STROP_UNROLL
    for (int i = 0; i < 16; ++i) {
      const LevelScale& own = scales[i % 8 / 4][i / 8];
      float& weight = result.columns[i / 8][i % 8];
      weight = (weight + own.shift) * own.scale + own.offset;
    }
    return result;
  }

  __device__ __forceinline__ LevelOperands operands(const Block& raw) const {
    const LaneWeights all = levels(raw);
    LevelOperands result;
    STROP_UNROLL
    for (int h = 0; h < 2; ++h) {
      const auto pair = [&](int c, int i) {
        const float(&four)[4] = all.columns[c].halves[h];
        return pack_f16(four[i], four[i + 1]);
      };
      result.halves[h] = make_uint4(pair(0, 0), pair(1, 0), pair(0, 2), pair(1, 2));
    }
    find_scales(raw, result.scales);
    result.has_offsets = format_.offsets != Offsets::kNone;
    return result;
  }

 private:
  static constexpr unsigned kEachByte = 0x01010101U;

  // Some bits of four codes: a plane's word, rotated right and masked.
  struct CodePart {
    int at;
    int rotation;
    unsigned mask;
  };

  __device__ __forceinline__ CodePart code_part(int group, int part) const {
    const auto taking = [](int plane, int plane_bit, int code_bit, int width) {
      return CodePart{plane * kPlaneBytes, plane_bit - code_bit, kEachByte * ((1U << width) - 1) << code_bit};
    };
    const int bits = format_.bits;
    if (bits == 8) return taking(group, 0, 0, 8);
    if (bits == 2) return taking(group / 4, group % 4 * 2, 0, 2);
    if (bits == 3 && group < 6) return taking(group / 2, group % 2 * 3, 0, part == 0 ? 3 : 0);
    if (bits == 3) return part == 0 ? taking(group - 6, 6, 0, 2) : taking(2, group, 2, 1);
    if (part == 0) return taking(group % 4, group / 4 * 4, 0, 4);
    return bits == 5 ? taking(4, group, 4, 1) : taking(4 + group / 4, group % 4 * 2, 4, 2);
  }

  __device__ __forceinline__ bool scales_halves() const { return 1 << format_.scale_shift < kBlockDepth; }

  __device__ __forceinline__ LaneWeights levels(const Block& raw) const {
    // Eight bits are stored as a signed byte.
    unsigned codes[2][2];
    STROP_UNROLL
    for (int i = 0; i < 4; ++i) {
      unsigned& four = codes[i / 2][i % 2] = format_.bits == 8 ? 0x80 * kEachByte : 0;
      STROP_UNROLL
      for (int p = 0; p < Parts; ++p) {
        const unsigned word = i / 2 == 0 ? raw.planes[i % 2][p].x : raw.planes[i % 2][p].y;
        four ^= __funnelshift_r(word, word, parts_[i % 2][p].rotation) & parts_[i % 2][p].mask;
      }
    }
    LaneWeights result;
    if (format_.has_table) {
      STROP_UNROLL
      for (int i = 0; i < 16; ++i)
        result.columns[i / 8][i % 8] =
            __shfl_sync(kAllLanes, table_level_, static_cast<int>(codes[i / 8][i % 8 / 4] >> i % 4 * 8));
      return result;
    }
    // The byte becomes the mantissa of 2^23. A conversion instruction has an eighth of an addition's throughput.
    const float bias = __int_as_float(0x4B000000 + format_.zero);
    STROP_UNROLL
    for (int i = 0; i < 16; ++i)
      result.columns[i / 8][i % 8] =
          __uint_as_float(__byte_perm(codes[i / 8][i % 8 / 4], 0x4B000000U, 0x7650U + i % 4)) - bias;
    return result;
  }

  __device__ __forceinline__ void find_scales(const Block& raw, int h, LevelScale (&scales)[2]) const {
    const auto float_of = [&](int kind, int c) {
      const std::uint16_t bits = half_of(raw.floats[kind], c);
      const bool is_f16_offset = kind == 1 && format_.offsets == Offsets::kZeroPoints;
      return format_.rotated || (format_.scaling == Scaling::kBF16 && !is_f16_offset) ? from_bf16(bits)
                                                                                      : from_f16(bits);
    };
    const auto field_of = [&](int kind, int c) {
      const unsigned fields = c == 0 ? raw.fields[kind].x : raw.fields[kind].y;
      return static_cast<int>(fields >> h * format_.field_bits & ((1U << format_.field_bits) - 1));
    };
    STROP_UNROLL
    for (int c = 0; c < 2; ++c) {
      LevelScale& own = scales[c] = {0, float_of(0, c), 0};
      const int field = field_of(0, c);
      if (format_.scaling == Scaling::kFitted) {
        own.scale *= __shfl_sync(kAllLanes, table_scale_, field);
      } else if (format_.scaling == Scaling::kPowerOfTwo) {
        own.scale = __int_as_float(field < 2 ? 0x200000 << field : (field - 1) << 23);
      } else if (format_.scaling == Scaling::kSigned || format_.scaling == Scaling::kUnsigned) {
        const int sign = format_.scaling == Scaling::kSigned ? 1 << (format_.field_bits - 1) : 0;
        own.scale *= static_cast<float>((field ^ sign) - sign);
      }
      if (format_.offsets == Offsets::kNone) continue;
      const float amount = float_of(1, c);
      if (format_.offsets == Offsets::kZeroPoints) {
        own.shift = -amount;
      } else {
        own.offset = format_.offsets == Offsets::kAdded ? amount : -(amount * static_cast<float>(field_of(1, c)));
      }
    }
  }

  __device__ __forceinline__ void find_scales(const Block& raw, LevelScale (&scales)[2][2]) const {
    find_scales(raw, 0, scales[0]);
    scales[1][0] = scales[0][0];
    scales[1][1] = scales[0][1];
    if (scales_halves()) find_scales(raw, 1, scales[1]);
  }

  const IntegerFormat& format_;
  // A lane holds one entry of each table, so that a shuffle looks it up.
  float table_level_;
  float table_scale_;
  CodePart parts_[2][Parts];  ///< by half
};

/// Calls `body` with a reader of the matrix's format.
template <class Body>
__device__ __forceinline__ void with_reader_of(const PackedMatrix& matrix, const Body& body) {
  if (matrix.format == WeightFormat::kF16) return body(HalfReader{matrix.scale});
  if (matrix.format == WeightFormat::kF32) return body(FloatReader<float>{matrix.scale});
  const int bits = matrix.integers.bits;
  if ((bits & (bits - 1)) == 0) return body(IntegerReader<1>(matrix.integers));
  body(IntegerReader<2>(matrix.integers));
}

}  // namespace strop::cuda
