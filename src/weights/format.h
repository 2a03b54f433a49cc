#pragma once

#include <cstddef>
#include <cstdint>

#include "base/float16.h"

namespace strop {

// A packed matrix is a run of panels of 16 output columns, and a panel is a run of blocks of 32 inputs. Both are
// padded with zeros. A vector lane is thus an output, and no kernel needs a horizontal sum.
constexpr int kPanelWidth = 16;
constexpr int kBlockDepth = 32;
// Integer weights come four inputs to a lane, as every int8 dot-product instruction wants them.
constexpr int kGroupDepth = 4;
constexpr int kBlockGroups = kBlockDepth / kGroupDepth;
// A block's codes take one plane for each of their bits. A plane has a 32-bit word for each column.
constexpr int kPlaneBytes = kPanelWidth * kGroupDepth;
// The blocks of an integer format come in spans of eight, which may share a header. A panel's last span may be shorter.
constexpr int kSpanBlocks = 8;
constexpr int kSpanDepth = kSpanBlocks * kBlockDepth;
// A scale serves at least half a block.
constexpr int kMostSpanScales = 2 * kSpanBlocks;

template <class T>
struct DenseBlock {
  T values[kBlockDepth][kPanelWidth];
};

/// docs/reference/formats.md gives the bytes of each.
enum class WeightFormat : std::uint8_t {
  kF32,
  kF16,
  kBF16,
  // Strop's own formats, which hold rotated weights.
  kQ8,
  kQ6,
  kQ5,
  kQ4,
  kQ3,
  kQ2,
  // Even levels under an f16 scale for each block. GGUF's types of these names hold the same values.
  kQ8_0,
  kQ6_0,
  kQ5_0,
  kQ4_0,
  kQ3_0,
  kTernary,
  // The rest only hold what other programs have rounded.
  kQ4_1,
  kQ5_1,
  kQ2_K,
  kQ3_K,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kIQ4_NL,
  kIQ4_XS,
  kMXFP4,
  kFirstAffine,  ///< see affine_format()
};
constexpr int kFloatFormats = static_cast<int>(WeightFormat::kQ8);
constexpr int kWeightFormats = static_cast<int>(WeightFormat::kFirstAffine) + 72;

/// What a budget chooses from, in order of falling size.
constexpr WeightFormat kIntegerFormats[] = {WeightFormat::kQ8, WeightFormat::kQ6, WeightFormat::kQ5,
                                            WeightFormat::kQ4, WeightFormat::kQ3, WeightFormat::kQ2};
/// The other formats that Strop can round to. Each has the bits of code of its counterpart above, and no rotation.
constexpr WeightFormat kPlainFormats[] = {WeightFormat::kQ8_0, WeightFormat::kQ6_0, WeightFormat::kQ5_0,
                                          WeightFormat::kQ4_0, WeightFormat::kQ3_0, WeightFormat::kTernary};

/// What a matmul turns its input into. The narrow and wide types are int8, under a scale for each block or, once
/// rotated, for each span. AVX2 sums products in int16, so a scale is raised where its sums could overflow: see
/// kMostLaneSum for narrow levels and kMostPairSum for wide ones. Every ISA rounds alike. kFine has levels up to
/// kMostFineLevel, under a scale for each block.
enum class InputType : std::uint8_t { kF32, kNarrow, kWide, kFine, kRotatedNarrow, kRotatedWide };
constexpr int kInputTypes = 6;

/// Narrow levels lie from -kNarrowZero to kMostNarrowLevel. Wide ones are any int8.
constexpr int kNarrowZero = 32;
constexpr int kMostNarrowLevel = 34;
/// Before rounding, bounds the summed magnitudes of a block's inputs 4g and 4g + 1, and those of 4g + 2 and 4g + 3.
constexpr int kMostLaneSum = 32767 / kMostNarrowLevel - kBlockDepth / 4;
/// Before rounding, bounds the magnitude of the sum of inputs 2i and 2i + 1.
constexpr int kMostPairSum = 127;
/// A fine level is 256 times one signed byte, plus another.
constexpr int kMostFineLevel = 127 * 257;

/// How a scale comes from its field. The first two lie before the blocks that they serve, the others in the header.
enum class Scaling : std::uint8_t {
  kF16,
  kBF16,
  kPowerOfTwo,  ///< 2^(field - 128)
  kSigned,      ///< the span's scale times the field, in two's complement
  kUnsigned,    ///< the span's scale times the field
  kFitted,      ///< the span's scale times kFittedScales[field]
  kSpanAlone,   ///< the span's scale; there is no field
};

/// A weight is its scale times its code's level, and then:
enum class Offsets : std::uint8_t {
  kNone,
  kAdded,       ///< plus a field of the scale's float type
  kZeroPoints,  ///< less the scale times a field that holds an f16
  kSubtracted,  ///< less the span's offset times a field of the scale's width
};

/// Fitted to normal values, together with the levels. Levels are lopsided, so a sign gives another set of them.
inline constexpr std::int8_t kFittedScales[16] = {-92, -81, -74, -69, -65, -61, -56, -51,
                                                  49,  55,  59,  63,  67,  72,  78,  89};

struct FormatInfo {
  const char* name = nullptr;
  const char* stored_name = nullptr;  ///< in a quantised folder
  std::size_t block_bytes = 0;        ///< with the block's share of a whole span's headers
  InputType input = InputType::kF32;

  int bits = 0;  ///< of a code; 0 for the float formats, which use nothing below
  /// A code's level is `levels[code]`, or else code - zero. With offsets it is the code itself, and only the kernels
  /// take `zero` away. A table has at least 16 entries. With five bits, the next 16 are their bitwise complements.
  const std::int8_t* levels = nullptr;
  int zero = 0;
  int scale_depth = kBlockDepth;  ///< how many inputs share a scale and an offset
  Scaling scaling = Scaling::kF16;
  Offsets offsets = Offsets::kNone;
  int field_bits = 16;

  // Where things lie in a span. Its scales and offsets come first, as 16 f16 each, if it has them.
  // The scales of a rotated format are bf16, because they are too small for f16.
  int fields_at = 0;                ///< planes in which each column's fields, scales first, fill its words from bit 0
  int floats_bytes = 0;             ///< float scales and then offsets, just before the first block that they serve
  int codes_at[kSpanBlocks] = {0};  ///< each block's planes

  bool is_float() const { return bits == 0; }
  bool is_rotated() const { return input >= InputType::kRotatedNarrow; }
  /// Of a float format.
  std::size_t element_bytes() const { return block_bytes / kBlockDepth / kPanelWidth; }
  std::size_t span_bytes() const { return kSpanBlocks * block_bytes; }
  std::size_t panel_bytes(int depth) const;
};

const FormatInfo& info(WeightFormat format);

/// The counterpart in kPlainFormats of a rotated format; any other format itself.
WeightFormat plain_format(WeightFormat format);

/// Codes from 0, with a scale and an offset for each group of inputs, as GPTQ, AWQ and MLX store them.
struct AffineGroups {
  int bits;         ///< 2 to 6, or 8
  int group;        ///< 32, 64 or 128
  Scaling scaling;  ///< kF16 or kBF16
  Offsets offsets;  ///< kAdded or kZeroPoints
};
WeightFormat affine_format(const AffineGroups& groups);

}  // namespace strop
