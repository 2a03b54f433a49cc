#pragma once

#include <vector>

#include "quantize/input_factor.h"
#include "weights/rounding.h"

namespace strop::shrink {

/// A trial only has to tell how much rounding hurts, so it searches less.
enum class Effort { kTrial, kFull };

/// Panels that are rounded side by side, so that they share each pass over the factor.
constexpr int kTaskPanels = 4;
constexpr int kTaskColumns = kTaskPanels * kPanelWidth;

/// The blocks of some panels, by position.
struct PanelBlocks {
  DenseBlock<float>* first;
  std::size_t stride;  ///< in blocks, from one panel to the next

  DenseBlock<float>& at(int panel, int block) const { return first[panel * stride + block]; }
  PanelBlocks from(int block) const { return {first + block, stride}; }
};

/// Adds to `rows` rows of kTaskColumns targets, the first for position `first`, what they must make up for. That is the
/// errors at the positions from `begin` to `end`, which `errors` starts with.
void add_feedback(const InputFactor& factor, int first, int rows, int begin, int end, PanelBlocks errors, int panels,
                  float* targets);

/// Rounds one span of a few panels with feedback, under the scales that cost least.
class SpanSearch {
 public:
  SpanSearch(WeightFormat format, const InputFactor& factor, Effort effort);

  /// For the span at position `first`, of `depth` inputs. `targets` has a row of kTaskColumns for each position. The
  /// span's `weights` are replaced by their errors. False if the format cannot hold them.
  [[nodiscard]] bool round(int first, int depth, int panels, const float* targets, PanelBlocks weights);
  void store(int panel, std::byte* out) const { rounders_[panel].store(out); }

 private:
  using PanelLanes = std::array<Lanes, kTaskPanels>;

  bool begin(const PanelLanes& stretches);
  PanelLanes round_blocks();
  int candidates_for(int block) const;

  const InputFactor& factor_;
  Effort effort_;
  std::vector<SpanRounder> rounders_;
  std::vector<DenseBlock<float>> errors_;
  int first_ = 0;
  int depth_ = 0;
  int panels_ = 0;
  const float* targets_ = nullptr;
  PanelBlocks weights_{};
};

}  // namespace strop::shrink
