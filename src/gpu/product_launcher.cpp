#include "gpu/product_launcher.h"

#include <algorithm>

namespace strop::gpu {

const MatrixLayout& ProductLauncher::layout_of(const Linear& op) const {
  return model_.graph.matrices[op.projections.front().main.matrix];
}

int ProductLauncher::slots_of(const Linear& op) const { return model_.graph.values[op.routes].width / 2; }

// As far as its matrices go on in one piece. With experts, the outputs have a row for each slot.
FusedProjection ProductLauncher::fused(const Projection& p, int first_column) const {
  const ResidentWeights& weights = model_.weights;
  const int columns = model_.graph.matrices[p.main.matrix].columns;
  const auto by_columns = [&](ValueId value) { return View{view(value).data, static_cast<std::size_t>(columns)}; };
  const Epilogue epilogue{.bias = weights.vector(p.main.bias),
                          .activation = p.activation,
                          .factor_bias = weights.vector(p.factor.bias),
                          .addend = by_columns(p.addend),
                          .output = by_columns(p.output)};
  return first_columns({.main = weights.matrix(p.main.matrix, first_column),
                        .factor = weights.matrix(p.factor.matrix, first_column),
                        .epilogue = columns_from(epilogue, first_column)},
                       columns);
}

std::vector<Projections> ProductLauncher::batches_of(const Linear& op) const {
  std::vector<Projections> batches;
  for (const Projection& projection : op.projections) {
    for (int first = 0; first < model_.graph.matrices[projection.main.matrix].columns;) {
      if (batches.empty() || batches.back().count == Projections::kMost) batches.emplace_back();
      Projections& batch = batches.back();
      batch.items[batch.count] = fused(projection, first);
      first += batch.items[batch.count++].main.columns;
    }
  }
  return batches;
}

ProductInput ProductLauncher::input_of(const Linear& op) const {
  const MatrixLayout& layout = layout_of(op);
  return {.values = {view(op.input).data, static_cast<std::size_t>(layout.depth)},
          .norm = op.norm ? model_.weights.norm(*op.norm) : NormGroup{},
          .depth = layout.depth,
          .rotated = info(layout.format).is_rotated()};
}

// A tile of experts should be a quarter full on average.
bool ProductLauncher::has_many_rows(const Linear& op, int rows) const {
  if (rows <= kFewRows || op.routes == kAbsent) return rows > kFewRows;
  const int tile_slots = model_.driver.kernels().many_rows_slots;
  return tile_slots != 0 && 4 * rows * slots_of(op) >= tile_slots * layout_of(op).experts;
}

// Each expert may leave one tile partly empty.
ExpertTiles ProductLauncher::expert_tiles(const Linear& op, int rows) const {
  if (op.routes == kAbsent) return {};
  const Kernels& kernels = model_.driver.kernels();
  const MatrixLayout& layout = layout_of(op);
  const int slots = rows * slots_of(op);
  const int few = rows <= kFewRows ? 4 : kernels.most_tile_rows(model_.driver, layout.depth);
  const int tile_slots = std::min(rows, has_many_rows(op, rows) ? kernels.many_rows_slots : few);
  const int inputs = model_.graph.values[op.input].width / layout.depth;
  return {.count = std::min(slots, slots / tile_slots + layout.experts),
          .tile_slots = tile_slots,
          .slots_for_each_input = slots_of(op) / inputs,
          .inputs_for_each_row = inputs};
}

// Enough for the tiles of so many rows or fewer.
std::size_t ProductLauncher::tile_floats(const Linear& op, int rows) const {
  if (op.routes == kAbsent) return 0;
  return round_up(static_cast<std::size_t>(rows) * slots_of(op) * (1 + ProductArguments::kMostTileRows), 64);
}

// None, unless the norm needs a launch of its own.
std::size_t ProductLauncher::normed_floats(const Linear& op, int rows) const {
  const int depth = layout_of(op).depth;
  if (!op.norm) return 0;
  if (model_.weights.norm(*op.norm).width == depth && model_.driver.kernels().can_fuse_norm(model_.driver, depth))
    return 0;
  return round_up(static_cast<std::size_t>(rows) * model_.graph.values[op.input].width, 64);
}

// The normed input comes first, then the tiles, and then what many rows need.
std::size_t ProductLauncher::reserve_scratch_floats(const Linear& op, int rows) {
  const std::size_t before = normed_floats(op, rows) + tile_floats(op, rows);
  const auto needs_of = model_.driver.kernels().many_rows_needs;
  if (!has_many_rows(op, rows) || needs_of == nullptr) return before;
  std::size_t floats = 0;
  for (const Projections& batch : batches_of(op)) {
    const ProductArguments arguments{
        .rows = {.most = rows}, .input = input_of(op), .projections = batch, .experts = expert_tiles(op, rows)};
    const ProductNeeds needs = needs_of(model_.driver, arguments, model_.options.expansion_bytes);
    model_.reserve_workspace(needs.workspace_bytes);
    floats = std::max(floats, needs.scratch_floats);
  }
  return before + floats;
}

void ProductLauncher::launch(const Linear& op, const RowSpan& rows, float* scratch) {
  Stream& stream = model_.stream;
  const Kernels& kernels = stream.kernels();
  ProductArguments arguments{.rows = rows, .input = input_of(op)};
  if (const std::size_t floats = normed_floats(op, rows.most)) {
    ProductInput& input = arguments.input;
    const View plain = view(op.input);
    const int groups = model_.graph.values[op.input].width / input.norm.width;
    kernels.norm(stream, {rows, plain, {scratch, plain.stride}, input.norm, groups});
    input.values.data = scratch;
    input.norm = {};
    scratch += floats;
  }
  if (op.routes != kAbsent) {
    arguments.experts = expert_tiles(op, rows.most);
    arguments.experts.numbers = reinterpret_cast<int*>(scratch);
    kernels.sort_slots(stream, {rows, layout_of(op).experts, slots_of(op), view(op.routes), arguments.experts});
    scratch += tile_floats(op, rows.most);
  }
  for (const Projections& batch : batches_of(op)) {
    arguments.projections = batch;
    if (!has_many_rows(op, rows.most)) {
      kernels.few_rows(stream, arguments);
    } else {
      kernels.many_rows(stream, arguments, {scratch, model_.workspace(), model_.options.expansion_bytes});
    }
  }
}

}  // namespace strop::gpu
