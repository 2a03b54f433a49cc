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

template <class T>
struct DenseBlock {
  T values[kBlockDepth][kPanelWidth];
};

/// weight = scale * level
struct Q8Block {
  F16 scales[kPanelWidth];
  std::int8_t levels[kBlockGroups][kPanelWidth][kGroupDepth];
};

/// weight = scale * (level - 8). Group g is in the low nibbles and group g + 4 in the high ones.
struct Q4Block {
  static constexpr int kOffset = 8;
  F16 scales[kPanelWidth];
  std::uint8_t nibbles[kBlockGroups / 2][kPanelWidth][kGroupDepth];
};

/// weight = scale * (level - 32). The low four bits are as in Q4Block; the top two of group g are bit pair g % 4 of
/// `pairs[g / 4]`.
struct Q6Block {
  static constexpr int kOffset = 32;
  F16 scales[kPanelWidth];
  std::uint8_t nibbles[kBlockGroups / 2][kPanelWidth][kGroupDepth];
  std::uint8_t pairs[kBlockGroups / 4][kPanelWidth][kGroupDepth];
};

/// weight = scale * (level - 16). The low four bits are as in Q4Block; the top one of group g is bit g of `tops`.
struct Q5Block {
  static constexpr int kOffset = 16;
  F16 scales[kPanelWidth];
  std::uint8_t nibbles[kBlockGroups / 2][kPanelWidth][kGroupDepth];
  std::uint8_t tops[kPanelWidth][kGroupDepth];
};

/// weight = scale * (level - 4). Groups 2p and 2p + 1 are bits 0-2 and 3-5 of plane p, so most need only a shift and
/// a mask. Group 6 + p has its low bits in bits 6-7 of plane p, and its top one in bit 6 + p of plane 2.
struct Q3Block {
  static constexpr int kOffset = 4;
  F16 scales[kPanelWidth];
  std::uint8_t planes[3][kPanelWidth][kGroupDepth];
};

/// weight = scale * (level - 1), for levels 0 to 2. Group g is bit pair g % 4 of `pairs[g / 4]`.
struct TernaryBlock {
  static constexpr int kOffset = 1;
  F16 scales[kPanelWidth];
  std::uint8_t pairs[kBlockGroups / 4][kPanelWidth][kGroupDepth];
};

/// A block of any integer format as signed levels: weight = scale * level.
struct Levels {
  F16 scales[kPanelWidth];
  std::int32_t values[kBlockDepth][kPanelWidth];
};

/// The integer formats are in order of falling size.
enum class WeightFormat : std::uint8_t { kF32, kF16, kBF16, kQ8, kQ6, kQ5, kQ4, kQ3, kTernary };
constexpr int kWeightFormats = 9;
constexpr WeightFormat kIntegerFormats[] = {WeightFormat::kQ8, WeightFormat::kQ6, WeightFormat::kQ5,
                                            WeightFormat::kQ4, WeightFormat::kQ3, WeightFormat::kTernary};

/// What a matmul turns its input into. The integer types have a scale for each block of 32.
enum class InputType : std::uint8_t { kF32, kI16, kI8 };
constexpr int kInputTypes = 3;

struct FormatInfo {
  const char* name;
  std::size_t block_bytes;
  InputType input;
  /// Null for the float formats, which are only copied. False if a value is not finite or too large for a scale.
  bool (*quantize)(const DenseBlock<float>& values, std::byte* block);
  /// Writes the 32 weights of one column.
  void (*read_column)(const std::byte* block, int column, float* out);
  /// Of an integer format: its signed levels, and how to pack a block of them.
  int lowest = 0;
  int highest = 0;
  void (*store)(const Levels& levels, std::byte* block) = nullptr;

  bool is_float() const { return quantize == nullptr; }
  /// Of a float format.
  std::size_t element_bytes() const { return block_bytes / kBlockDepth / kPanelWidth; }
};

const FormatInfo& info(WeightFormat format);

}  // namespace strop
