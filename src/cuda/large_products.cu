#include "cuda/large_products.h"

#include <algorithm>

#include "base/arithmetic.h"

// The scratch holds the split input. The workspace holds partial sums, and then expanded weights.
namespace strop::cuda {
namespace {

std::size_t partial_sum_bytes(const Driver& driver) {
  return sizeof(float) * TiledProduct::kTileRows * TiledProduct::kTileColumns * driver.info().multiprocessors;
}

std::size_t expanded_panel_bytes(const FusedProjection& projection) {
  const std::size_t matrices = projection.factor.data != nullptr ? 2 : 1;
  return matrices * ceil_div(projection.main.depth, kBlockDepth) * ExpandArguments::kBlockBytes;
}

int panels_in_a_slice(const FusedProjection& projection, std::size_t bytes) {
  const std::size_t panels = ceil_div(projection.main.columns, kPanelWidth);
  return static_cast<int>(std::clamp<std::size_t>(bytes / expanded_panel_bytes(projection), 1, panels));
}

void multiply_expanded(Stream& stream, const FusedProjection& whole, TiledProduct product, const ProductRoom& room) {
  const int columns = panels_in_a_slice(whole, room.expansion_bytes) * kPanelWidth;
  product.expanded = true;
  product.projections.count = 1;
  FusedProjection& slice = product.projections.items[0];
  for (int first = 0; first < whole.main.columns; first += columns) {
    slice = first_columns(
        {columns_from(whole.main, first), columns_from(whole.factor, first), columns_from(whole.epilogue, first)},
        columns);
    std::byte* next = room.workspace + partial_sum_bytes(stream.driver());
    for (PackedMatrix* matrix : {&slice.main, &slice.factor}) {
      if (matrix->data == nullptr) continue;
      launch_expand(stream, {*matrix, next});
      matrix->data = next;
      matrix->panel_bytes = ceil_div(matrix->depth, kBlockDepth) * ExpandArguments::kBlockBytes;
      next += static_cast<std::size_t>(ceil_div(matrix->columns, kPanelWidth)) * matrix->panel_bytes;
    }
    launch_tiled_product(stream, product);
  }
}

}  // namespace

ProductNeeds many_rows_needs(const Driver& driver, const ProductArguments& a, std::size_t expansion_bytes) {
  std::size_t expanded = 0;
  for (const FusedProjection& p : std::span(a.projections.items, a.projections.count)) {
    if (!is_f16(p)) expanded = std::max(expanded, panels_in_a_slice(p, expansion_bytes) * expanded_panel_bytes(p));
  }
  return {
      .scratch_floats = static_cast<std::size_t>(a.rows.most) * (round_up(a.input.depth, SplitRows::kDepthUnit) + 1),
      .workspace_bytes = partial_sum_bytes(driver) + expanded};
}

void launch_many_rows(Stream& stream, const ProductArguments& a, const ProductRoom& room) {
  const int depth = round_up(a.input.depth, SplitRows::kDepthUnit);
  const SplitRows split{.data = reinterpret_cast<std::byte*>(room.scratch),
                        .scales = room.scratch + static_cast<std::size_t>(a.rows.most) * depth,
                        .depth = depth};
  launch_split(stream, {a.rows, a.input, split});
  TiledProduct product{.rows = a.rows, .input = split, .partials = reinterpret_cast<float*>(room.workspace)};
  for (const FusedProjection& p : std::span(a.projections.items, a.projections.count)) {
    if (is_f16(p)) {
      product.projections.items[product.projections.count++] = p;
    } else {
      multiply_expanded(stream, p, product, room);
    }
  }
  if (product.projections.count != 0) launch_tiled_product(stream, product);
}

}  // namespace strop::cuda
