#pragma once

#include <span>
#include <vector>

#include "gpu/frame_buffer.h"
#include "gpu/product_launcher.h"

namespace strop::gpu {

/// All that decides which kernels a run launches, and with which grids.
struct RunShape {
  int bucket;       ///< at least the run's rows
  int last_bucket;  ///< likewise, of the rows that its segments ask for
  int segments;     ///< likewise, of its segments
  int most_keys;    ///< likewise, of the keys that one query sees
  bool chained;

  auto operator<=>(const RunShape&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

/// Turns a program's ops into launches. It allocates all that they need beforehand, so they can be captured.
class NodeLauncher {
 public:
  /// The program and the frame outlive it.
  NodeLauncher(ResidentModel& model, const Program& program, const FrameBuffer& frame);

  View view(ValueId value) const { return value == kAbsent ? View{} : views_[value]; }
  /// Joins ops where it can. The value between two such ops may then stay unwritten.
  void launch_all(std::span<const Node> nodes, RunShape shape);
  void launch(const Node& node, RunShape shape);

 private:
  struct Launch {
    RowSpan rows;
    RunShape shape;
  };

  std::vector<View> place_values(const Program& program);
  void reserve_scratch(const Program& program);
  int width(ValueId value) const { return placements_[value].width; }
  RowSpan rows_of(const Node& node, RunShape shape) const;
  RotateArguments rotation(const Rotate& op, const RowSpan& rows) const;
  AttentionArguments attention(const Attention& op, const Launch& at) const;
  bool launch_rotated_write(std::span<const Node, 3> nodes, RunShape shape);

  void launch(const Embed& op, const Launch& at);
  void launch(const Norm& op, const Launch& at);
  void launch(const Pointwise& op, const Launch& at);
  void launch(const Scale& op, const Launch& at);
  void launch(const Slice& op, const Launch& at);
  void launch(const Reorder& op, const Launch& at);
  void launch(const Join& op, const Launch& at);
  void launch(const Linear& op, const Launch& at);
  void launch(const Route& op, const Launch& at);
  void launch(const MixSlots& op, const Launch& at);
  void launch(const Convolve& op, const Launch& at);
  void launch(const Scan& op, const Launch& at);
  void launch(const RotaryAngles& op, const Launch& at);
  void launch(const Rotate& op, const Launch& at);
  void launch(const CacheWrite& op, const Launch& at);
  void launch(const Attention& op, const Launch& at);
  void launch(const AttentionPart& op, const Launch& at);
  void launch(const Choose& op, const Launch& at);

  ResidentModel& model_;
  const ResidentWeights& weights_;
  Stream& stream_;
  const Kernels& kernels_;
  const FrameBuffer& frame_;
  std::span<const Placement> placements_;
  DeviceMemory arena_;
  DeviceMemory scratch_;  ///< of one op at a time
  std::vector<View> views_;
  std::vector<int> readers_;  ///< of each value, the caller included
  ProductLauncher products_;
};

}  // namespace strop::gpu
