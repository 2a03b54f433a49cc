#include <algorithm>

#include "base/arithmetic.h"
#include "vulkan/kernels.h"
#include "weights/rotation.h"

namespace strop::vulkan {
namespace {

constexpr int kFewTileRows = 4;
constexpr int kManyTileRows = 64;
constexpr int kManyTileSlots = 32;

struct RotationConstants {
  std::array<std::uint32_t, kSpanBlocks> signs = std::to_array(kRotationSigns);
  std::array<float, 4> factors = std::to_array(kRotationFactors);
};

struct EmbedLaunch {
  gpu::EmbedArguments embed;
  RotationConstants rotation;
};

struct PrepareLaunch {
  gpu::RowSpan rows;
  gpu::ProductInput input;
  gpu::View output;
  int inputs_for_each_row;
  RotationConstants rotation;
};

struct ProductLaunch {
  gpu::ProductArguments product;
  RotationConstants rotation;
  int group_panels;
  gpu::Flag output_holds_factor;
};

void launch_embed(gpu::Stream& stream, const gpu::EmbedArguments& a) {
  constexpr int kChunk = 1024;
  launch(stream, {.kernel = {&shaders::embed}, .groups = {ceil_div(a.table.depth, kChunk), a.rows.most, 1}},
         EmbedLaunch{a});
}

bool is_gated(const gpu::FusedProjection& projection) { return projection.factor.data != nullptr; }
std::span<const gpu::FusedProjection> items_of(const gpu::Projections& all) {
  return {all.items, all.items + all.count};
}
bool is_routed(const gpu::ProductArguments& a) { return a.experts.numbers != nullptr; }
bool same_format(const gpu::PackedMatrix& a, const gpu::PackedMatrix& b) { return WeightFormat{a.format} == b.format; }

// How one of the two product shaders covers its outputs.
struct ProductPlan {
  Kernel (*kernel_for)(const gpu::PackedMatrix& matrix, int tile_rows);
  int tile_rows;
  int group_panels;
};

void launch_one_format(gpu::Stream& stream, const ProductPlan& plan, const ProductLaunch& arguments,
                       bool is_independent) {
  // Reading a weight takes about as long as multiplying it by so many rows.
  constexpr int kRowsForAWeight = 16;
  const gpu::ProductArguments& a = arguments.product;
  const int row_tiles = is_routed(a) ? a.experts.count : ceil_div(a.rows.most, plan.tile_rows);
  int column_tiles = 0;
  double weights = 0;
  for (const gpu::FusedProjection& projection : items_of(a.projections)) {
    const int matrices = is_gated(projection) ? 2 : 1;
    column_tiles += ceil_div(projection.main.columns, std::max(plan.group_panels / matrices, 1) * kPanelWidth);
    weights += 1.0 * matrices * projection.main.columns * a.input.depth;
  }
  launch(stream,
         {.kernel = plan.kernel_for(a.projections.items[0].main, plan.tile_rows),
          .groups = {row_tiles, column_tiles, 1},
          .work = weights * row_tiles * std::max(plan.tile_rows, kRowsForAWeight),
          .is_independent = is_independent},
         arguments);
}

// The factor goes to the output first, and the main product then finds it there.
void launch_mixed_gate(gpu::Stream& stream, const ProductPlan& plan, ProductLaunch arguments,
                       gpu::FusedProjection whole) {
  gpu::Projections& projections = arguments.product.projections;
  projections.count = 1;
  projections.items[0] = {.main = whole.factor,
                          .epilogue = {.bias = whole.epilogue.factor_bias, .output = whole.epilogue.output}};
  launch_one_format(stream, plan, arguments, false);
  whole.factor = {};
  whole.epilogue.factor_bias = nullptr;
  projections.items[0] = whole;
  arguments.output_holds_factor = true;
  launch_one_format(stream, plan, arguments, false);
}

// A launch for each run of projections that have one format.
void launch_product(gpu::Stream& stream, const ProductPlan& plan, const gpu::ProductArguments& a) {
  ProductLaunch arguments{.product = a, .group_panels = plan.group_panels};
  gpu::Projections& run = arguments.product.projections;
  run.count = 0;
  bool is_independent = false;
  const auto end_run = [&] {
    if (run.count == 0) return;
    launch_one_format(stream, plan, arguments, is_independent);
    is_independent = true;
    run.count = 0;
  };
  for (const gpu::FusedProjection& projection : items_of(a.projections)) {
    if (is_gated(projection) && !same_format(projection.main, projection.factor)) {
      launch_mixed_gate(stream, plan, arguments, projection);
      continue;
    }
    if (run.count != 0 && !same_format(run.items[0].main, projection.main)) end_run();
    run.items[run.count++] = projection;
  }
  end_run();
}

// Formats that need the same loads share one.
Kernel few_rows_kernel(const gpu::PackedMatrix& matrix, int tile_rows) {
  const gpu::IntegerFormat& format = matrix.integers;
  const int float_format = format.bits == 0 ? static_cast<int>(WeightFormat{matrix.format}) : 0;
  const bool has_fields = format.floats_bytes == 0 && format.field_bits != 0;
  const bool has_offsets = Offsets{format.offsets} != Offsets::kNone;
  return {&shaders::few_rows,
          {tile_rows, format.bits, float_format, format.has_table, format.rotated, has_fields, has_offsets}};
}

// A workgroup prepares the input once for all its panels, so it takes up to four while that leaves enough workgroups.
// The rows have no say, because the count decides the order of each sum.
void launch_few_rows(gpu::Stream& stream, const gpu::ProductArguments& a) {
  int panels = 0;
  for (const gpu::FusedProjection& projection : items_of(a.projections))
    panels += (is_gated(projection) ? 2 : 1) * ceil_div(projection.main.columns, kPanelWidth);
  const int enough = 8 * stream.driver().info().multiprocessors;
  launch_product(stream,
                 {.kernel_for = few_rows_kernel,
                  .tile_rows = (is_routed(a) ? a.experts.tile_slots : a.rows.most) == 1 ? 1 : kFewTileRows,
                  .group_panels = panels >= 4 * enough   ? 4
                                  : panels >= 2 * enough ? 2
                                                         : 1},
                 a);
}

// A row's stride once it has been normed or rotated; 0 if it needs neither.
std::size_t prepared_stride(const gpu::ProductInput& input) {
  return input.norm.gain != nullptr || input.rotated ? round_up(input.depth, 4) : 0;
}

gpu::ProductNeeds many_rows_needs(const gpu::Driver& /*driver*/, const gpu::ProductArguments& a,
                                  std::size_t /*expansion_bytes*/) {
  return {.scratch_floats = prepared_stride(a.input) * a.rows.most * a.experts.inputs_for_each_row};
}

Kernel many_rows_kernel(const gpu::PackedMatrix& /*matrix*/, int tile_rows) {
  constexpr int kRowThreads = 16;
  return {&shaders::many_rows, {tile_rows / kRowThreads}};
}

void launch_many_rows(gpu::Stream& stream, const gpu::ProductArguments& given, const gpu::ProductRoom& room) {
  gpu::ProductArguments a = given;
  if (const std::size_t stride = prepared_stride(a.input)) {
    const int inputs = a.experts.inputs_for_each_row;
    const gpu::View prepared{room.scratch, stride};
    launch(stream, {.kernel = {&shaders::prepare_rows}, .groups = {1, a.rows.most * inputs, 1}},
           PrepareLaunch{.rows = a.rows, .input = a.input, .output = prepared, .inputs_for_each_row = inputs});
    a.input.values = prepared;
  }
  launch_product(
      stream,
      {.kernel_for = many_rows_kernel, .tile_rows = is_routed(a) ? kManyTileSlots : kManyTileRows, .group_panels = 4},
      a);
}

}  // namespace

void add_product_kernels(gpu::Kernels& kernels) {
  kernels.embed = launch_embed;
  kernels.can_fuse_norm = [](const gpu::Driver& /*driver*/, int /*depth*/) { return true; };
  kernels.most_tile_rows = [](const gpu::Driver& /*driver*/, int /*depth*/) { return kFewTileRows; };
  kernels.few_rows = launch_few_rows;
  kernels.many_rows_needs = many_rows_needs;
  kernels.many_rows = launch_many_rows;
  kernels.many_rows_slots = kManyTileSlots;
}

}  // namespace strop::vulkan
