#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/row_decoder.h"

namespace strop {

/// Weights as quantised safetensors checkpoints hold them: codes in one tensor, and a scale for each group in another.
/// Whoever fills this in has checked that the tensors are large enough.
struct GroupedWeights {
  enum class Layout {
    kByRow,  ///< each row is a stream of bits, the lowest first
    kGptq,   ///< the same streams, cut into words of 32 bits, of which each row has one in turn
    kAwq,    ///< by input, then by row, in nibbles that are shuffled within each word
  };
  enum class Values { kUnsigned, kSigned, kFp4, kE4M3, kE5M2 };
  using ByGroup = std::function<float(std::int64_t row, int group)>;

  std::int64_t rows = 0;
  int width = 0;
  int bits = 0;
  int group = 0;
  Layout layout = Layout::kByRow;
  Values values = Values::kUnsigned;
  std::span<const std::byte> codes = {};
  ByGroup scale = {};
  std::string scale_dtype = {};  ///< that holds every scale and offset
  /// At most one of these: weight = scale * (code - zero), or scale * code + offset. A signed code counts from its
  /// lowest value. Without either, the zero of integers is in the middle.
  ByGroup zero = {};
  ByGroup offset = {};
  std::vector<int> order = {};                          ///< the inputs group by group; empty if that is their order
  std::vector<std::span<const std::byte>> tables = {};  ///< what the three functions read
};

std::shared_ptr<const RowDecoder> grouped_decoder(GroupedWeights weights);

/// Number `index` in a stream of numbers of up to 8 bits.
unsigned field_at(const std::byte* stream, int bits, std::size_t index);
/// Where AWQ puts the nibble of a row.
inline std::size_t awq_position(std::size_t row) { return row / 8 * 8 + row % 8 / 2 + row % 2 * 4; }
float e4m3_value(std::uint8_t bits);

}  // namespace strop
