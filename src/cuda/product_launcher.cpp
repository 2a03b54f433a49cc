#include "cuda/product_launcher.h"

#include <algorithm>

#include "cuda/experts.h"

namespace strop::cuda {
namespace {

std::size_t expanded_panel_bytes(const FusedProjection& projection) {
  const std::size_t matrices = projection.factor.data != nullptr ? 2 : 1;
  return matrices * ceil_div(projection.main.depth, kBlockDepth) * ExpandArguments::kBlockBytes;
}

int panels_in_a_slice(const FusedProjection& projection, std::size_t bytes) {
  const std::size_t panels = ceil_div(projection.main.columns, kPanelWidth);
  return static_cast<int>(std::clamp<std::size_t>(bytes / expanded_panel_bytes(projection), 1, panels));
}

FusedProjection slice_of(FusedProjection projection, int column, int columns) {
  const auto skip = [](auto*& data, std::size_t count) { data = data != nullptr ? data + count : nullptr; };
  for (PackedMatrix* matrix : {&projection.main, &projection.factor}) {
    skip(matrix->data, static_cast<std::size_t>(column / kPanelWidth) * matrix->panel_bytes);
    matrix->columns = std::min(columns, matrix->columns - column);
  }
  Epilogue& epilogue = projection.epilogue;
  skip(epilogue.bias, column);
  skip(epilogue.factor_bias, column);
  skip(epilogue.addend.data, column);
  skip(epilogue.output.data, column);
  return projection;
}

}  // namespace

const MatrixLayout& ProductLauncher::layout_of(const Linear& op) const {
  return model_.graph.matrices[op.projections.front().main.matrix];
}

int ProductLauncher::slots_of(const Linear& op) const { return model_.graph.values[op.routes].width / 2; }

// With experts, the outputs then have a row for each slot.
FusedProjection ProductLauncher::fused(const Projection& p) const {
  const PackedMatrix main = model_.matrix(p.main.matrix);
  const auto by_columns = [&](ValueId value) { return View{view(value).data, static_cast<std::size_t>(main.columns)}; };
  return {.main = main,
          .factor = model_.matrix(p.factor.matrix),
          .epilogue = {.bias = model_.vector(p.main.bias),
                       .activation = p.activation,
                       .factor_bias = model_.vector(p.factor.bias),
                       .addend = by_columns(p.addend),
                       .output = by_columns(p.output)}};
}

// Each expert may leave one tile partly empty.
ExpertTiles ProductLauncher::expert_tiles(const Linear& op, int rows) const {
  const MatrixLayout& layout = layout_of(op);
  const int slots = rows * slots_of(op);
  const int tile_slots = std::min(rows, rows <= kFewRows ? 4 : most_tile_rows(layout.depth));
  return {.count = std::min(slots, slots / tile_slots + layout.experts),
          .tile_slots = tile_slots,
          .slots_for_each_input = model_.graph.values[op.input].width == layout.depth ? slots_of(op) : 1};
}

// None, unless the norm needs a launch of its own.
std::size_t ProductLauncher::normed_floats(const Linear& op, int rows) const {
  const int depth = layout_of(op).depth;
  if (!op.norm || (model_.norm(*op.norm).width == depth && can_fuse_norm(depth))) return 0;
  return round_up(static_cast<std::size_t>(rows) * model_.graph.values[op.input].width, 64);
}

// The normed input comes first, and then the tiles or the split input.
std::size_t ProductLauncher::reserve_scratch_floats(const Linear& op, int rows) {
  const std::size_t count = rows;
  const std::size_t normed = normed_floats(op, rows);
  if (op.routes != kAbsent) return normed + count * slots_of(op) * (1 + FewRowsArguments::kMostTileRows);
  if (rows <= kFewRows) return normed;
  for (const Projection& projection : op.projections) {
    const FusedProjection p = fused(projection);
    const int panels = is_f16(p) ? 0 : panels_in_a_slice(p, model_.options.expansion_bytes);
    model_.reserve_large_products(panels * expanded_panel_bytes(p));
  }
  return normed + count * (round_up(layout_of(op).depth, SplitRows::kDepthUnit) + 1);
}

void ProductLauncher::launch(const Linear& op, const RowSpan& rows, float* scratch) {
  const int depth = layout_of(op).depth;
  const int width = model_.graph.values[op.input].width;
  ProductInput input{.values = view(op.input),
                     .norm = op.norm ? model_.norm(*op.norm) : NormGroup{},
                     .depth = depth,
                     .rotated = model_.matrix(op.projections.front().main.matrix).integers.rotated};
  if (normed_floats(op, rows.most) != 0) {
    const View normed{scratch, input.values.stride};
    launch_norm(model_.stream, {rows, input.values, normed, input.norm, width / input.norm.width});
    input.values = normed;
    input.norm = {};
  }
  input.values.stride = depth;
  scratch += normed_floats(op, rows.most);

  if (op.routes != kAbsent) {
    ExpertTiles tiles = expert_tiles(op, rows.most);
    tiles.numbers = reinterpret_cast<int*>(scratch);
    launch_sort_slots(model_.stream, {rows, layout_of(op).experts, slots_of(op), view(op.routes), tiles});
    return multiply_few(op, {.rows = rows, .input = input, .experts = tiles});
  }
  if (rows.most <= kFewRows) return multiply_few(op, {.rows = rows, .input = input});
  const int padded = round_up(depth, SplitRows::kDepthUnit);
  const SplitRows split{reinterpret_cast<std::byte*>(scratch), scratch + static_cast<std::size_t>(rows.most) * padded,
                        padded};
  launch_split(model_.stream, {rows, input, split});
  multiply_many(op, rows, split);
}

void ProductLauncher::multiply_few(const Linear& op, FewRowsArguments arguments) {
  Projections& batch = arguments.projections;
  for (const Projection& projection : op.projections) {
    batch.items[batch.count++] = fused(projection);
    if (batch.count < Projections::kMost && &projection != &op.projections.back()) continue;
    launch_few_rows(model_.stream, arguments);
    batch.count = 0;
  }
}

void ProductLauncher::multiply_many(const Linear& op, const RowSpan& rows, SplitRows input) {
  ManyRowsArguments arguments{.rows = rows, .input = input, .partials = model_.partial_sums()};
  Projections& batch = arguments.projections;
  for (const Projection& projection : op.projections) {
    if (const FusedProjection p = fused(projection); is_f16(p)) {
      batch.items[batch.count++] = p;
    } else {
      multiply_expanded(p, arguments);
    }
    if (batch.count == 0 || (batch.count < Projections::kMost && &projection != &op.projections.back())) continue;
    launch_many_rows(model_.stream, arguments);
    batch.count = 0;
  }
}

void ProductLauncher::multiply_expanded(const FusedProjection& whole, ManyRowsArguments arguments) {
  const int columns = panels_in_a_slice(whole, model_.options.expansion_bytes) * kPanelWidth;
  arguments.expanded = true;
  arguments.projections.count = 1;
  for (int column = 0; column < whole.main.columns; column += columns) {
    FusedProjection& slice = arguments.projections.items[0] = slice_of(whole, column, columns);
    std::byte* room = model_.expanded_weights();
    for (PackedMatrix* matrix : {&slice.main, &slice.factor}) {
      if (matrix->data == nullptr) continue;
      launch_expand(model_.stream, {*matrix, room});
      matrix->data = room;
      matrix->panel_bytes = ceil_div(matrix->depth, kBlockDepth) * ExpandArguments::kBlockBytes;
      room += static_cast<std::size_t>(ceil_div(matrix->columns, kPanelWidth)) * matrix->panel_bytes;
    }
    launch_many_rows(model_.stream, arguments);
  }
}

}  // namespace strop::cuda
