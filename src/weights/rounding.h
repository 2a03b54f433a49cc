#pragma once

#include <array>
#include <span>

#include "weights/span.h"

namespace strop {

/// A value for each column of a panel. Loops over columns are innermost and branch-free, so that they vectorise on any
/// baseline ISA.
using Lanes = std::array<float, kPanelWidth>;

/// A scale for each column of a block.
struct BlockScales {
  Lanes values;
  std::array<std::uint16_t, kPanelWidth> fields;  ///< what the format stores for them
};

struct RoundingTables;

/// Rounds one span of a panel to a format of kIntegerFormats or kPlainFormats, whose details it hides. If the format
/// is_rotated(), every weight and target here has been through rotate(). After begin(), blocks may come in any order,
/// and so may the inputs of a block once it has its scales. The last call for a block or an input counts.
class SpanRounder {
 public:
  static constexpr int kMostChoices = 16;

  explicit SpanRounder(WeightFormat format);

  /// Chooses what the span's blocks share. `weights` hold `depth` inputs, at most 256, padded with zeros. Later targets
  /// may differ from them by a few times the rounding error. False if a weight is not finite or too large for a scale.
  [[nodiscard]] bool begin(const DenseBlock<float>* weights, int depth);

  /// How many sets of scales rank_scales() can tell apart.
  int choices() const;
  /// Fills `best` with each column's scales in order of rising squared error, were `targets` rounded to the nearest
  /// levels. `importance` is null, or weighs the error of each of the 32 rows. At most choices() are asked for.
  void rank_scales(const DenseBlock<float>& targets, const float* importance, std::span<BlockScales> best) const;
  void set_scales(int block, const BlockScales& scales);

  /// Gives input `k` of the span the nearest levels to 16 targets. Returns the weights that it then has.
  Lanes round(int k, const float* targets);
  /// Takes the best scales for a block, and the nearest levels under them.
  void round_block(int block, const DenseBlock<float>& targets, const float* importance = nullptr);

  /// Writes `info(format).panel_bytes(depth)` bytes.
  void store(std::byte* out) const;

 private:
  using ChoiceErrors = std::array<float, kMostChoices>;

  void rank_fitted(const DenseBlock<float>& targets, const float* importance, std::span<BlockScales> best) const;
  void rank_plain(const DenseBlock<float>& targets, const float* importance, std::span<BlockScales> best) const;

  const FormatInfo* format_;
  const RoundingTables* tables_;
  int depth_ = 0;
  Lanes span_scales_{};
  Lanes scales_[kSpanBlocks]{};
  Lanes inverses_[kSpanBlocks]{};
  Span span_{};
};

/// Rotates `weights` in place if the format asks for it, and stores them at the nearest levels. The arguments and the
/// result are those of SpanRounder's begin() and store().
[[nodiscard]] bool round_span(WeightFormat format, DenseBlock<float>* weights, int depth, std::byte* out);

}  // namespace strop
