#pragma once

#include <vector>

#include "cuda/choose.h"
#include "cuda/frame_buffer.h"
#include "cuda/resident_model.h"

namespace strop::cuda {

/// All that decides which kernels a run launches, and with which grids.
struct RunShape {
  int bucket;       ///< at least the run's rows
  int last_bucket;  ///< likewise, of the rows that its segments ask for
  bool many_keys;   ///< a query may see more than AttentionArguments::kSplitKeys
  bool chained;

  auto operator<=>(const RunShape&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

/// Turns a program's ops into launches. It allocates all that they need beforehand, so they can be captured.
class NodeLauncher {
 public:
  NodeLauncher(ResidentModel& model, const Program& program, const FrameBuffer& frame);

  View view(ValueId value) const { return value == kAbsent ? View{} : views_[value]; }
  /// Before the first launch in that shape, and outside any capture.
  void prepare(RunShape shape);
  void launch(const Node& node, RunShape shape);

 private:
  /// Up to this many rows the weights' bytes decide a product's time, and attention has too few queries to fill a GPU.
  static constexpr int kFewRows = 32;

  struct Launch {
    RowSpan rows;
    RunShape shape;
  };

  void place_values(const Program& program);
  void reserve_scratch(const Program& program);
  int width(ValueId value) const { return model_.graph.values[value].width; }
  NormGroup group_of(const NormParameters& norm) const;
  FusedProjection fused(const Projection& projection) const;
  void multiply_large(const PackedMatrix& matrix, View input, int rows, View output);

  void launch(const Embed& op, const Launch& at);
  void launch(const Norm& op, const Launch& at);
  void launch(const Pointwise& op, const Launch& at);
  void launch(const Scale& op, const Launch& at);
  void launch(const Slice& op, const Launch& at);
  void launch(const Linear& op, const Launch& at);
  void launch(const RotaryAngles& op, const Launch& at);
  void launch(const Rotate& op, const Launch& at);
  void launch(const CacheWrite& op, const Launch& at);
  void launch(const Attention& op, const Launch& at);
  void launch(const Choose& op, const Launch& at);

  ResidentModel& model_;
  Stream& stream_;
  const FrameBuffer& frame_;
  ResidentModel::LargeProducts* large_ = nullptr;
  DeviceMemory arena_;
  DeviceMemory scratch_;  ///< of one op at a time
  std::vector<View> views_;
};

}  // namespace strop::cuda
