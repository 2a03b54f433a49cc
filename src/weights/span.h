#pragma once

#include "weights/format.h"

namespace strop {

/// Up to 256 inputs of a panel's 16 columns, as the numbers that an integer format stores. FormatInfo says what they
/// mean. Members that a format lacks are ignored, and a column that is all zeros has weights of zero.
///
/// | Format           | A scale for | Code                 | scales         | offsets       | span_scales, _offsets |
/// | q4_0, q5_0, q8_0 | 32          | level + 8, 16 or 128 | f16 bits       |               |                       |
/// | q4_1, q5_1       | 32          | as in GGUF           | f16 bits       | f16 bits      |                       |
/// | q2_k; q4_k, q5_k | 16; 32      | as in GGUF           | from 0         | minimums      | d, dmin               |
/// | q3_k, q6_k       | 16          | level + 4 or 32      | signed         |               | d                     |
/// | iq4_nl           | 32          | as in GGUF           | f16 bits       |               |                       |
/// | iq4_xs           | 32          | as in GGUF           | signed         |               | d                     |
/// | mxfp4            | 32          | a 4-bit float        | its E8M0 byte  |               |                       |
/// | affine_format()  | its group   | from 0               | f16, bf16 bits | see Offsets   |                       |
struct Span {
  std::uint16_t span_scales[kPanelWidth];  ///< the bits of an f16, or of a bf16 in a rotated format
  std::uint16_t span_offsets[kPanelWidth];
  /// By column, one for each `scale_depth` inputs. A negative one is cast to this type.
  std::uint16_t scales[kPanelWidth][kMostSpanScales];
  std::uint16_t offsets[kPanelWidth][kMostSpanScales];
  std::uint8_t codes[kPanelWidth][kSpanDepth];  ///< each below 2^bits
};

/// Packs the blocks that hold the first `depth` inputs, into `format.panel_bytes(depth)` bytes. Span s of a panel
/// begins s x `format.span_bytes()` bytes into it.
void store_span(const FormatInfo& format, const Span& span, int depth, std::byte* out);

/// Writes the `depth` weights of one column of a panel of an integer format, rotated back if the format is rotated.
void read_integer_column(const FormatInfo& format, const std::byte* panel, int depth, int column, float* out);

/// The number that a code's scale multiplies.
int level_of(const FormatInfo& format, int code);

}  // namespace strop
