#pragma once

#include <span>

#include "gpu/resident_model.h"

namespace strop::gpu {

/// Turns a Linear op into launches.
class ProductLauncher {
 public:
  /// `views` is by ValueId, and outlives it.
  ProductLauncher(ResidentModel& model, std::span<const View> views) : model_(model), views_(views) {}

  /// What `launch` needs for any number of rows up to `rows`. It also has the model make room, so no capture may be
  /// under way.
  std::size_t reserve_scratch_floats(const Linear& op, int rows);
  void launch(const Linear& op, const RowSpan& rows, float* scratch);

 private:
  View view(ValueId value) const { return value == kAbsent ? View{} : views_[value]; }
  FusedProjection fused(const Projection& projection, int first_column) const;
  std::vector<Projections> batches_of(const Linear& op) const;
  ProductInput input_of(const Linear& op) const;
  const MatrixLayout& layout_of(const Linear& op) const;
  int slots_of(const Linear& op) const;
  std::size_t normed_floats(const Linear& op, int rows) const;
  bool has_many_rows(const Linear& op, int rows) const;
  ExpertTiles expert_tiles(const Linear& op, int rows) const;
  std::size_t tile_floats(const Linear& op, int rows) const;

  ResidentModel& model_;
  std::span<const View> views_;
};

}  // namespace strop::gpu
