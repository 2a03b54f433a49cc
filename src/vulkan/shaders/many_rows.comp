#version 460
// A workgroup for each tile of rows and each four panels, or each two of both matrices of a gate. At each step it
// decodes a block of weights into shared memory, a group for each thread. The input is normed and rotated already.
#include "product_launch.glsl"

layout(constant_id = 2) const int kOwnRows = 4;
const int kOwnQuads = 2, kTileRows = 16 * kOwnRows, kTileQuads = 16, kTileDepth = kBlockDepth;
#include "tile.glsl"

shared int tile_rows[kTileRows];

void run() {
  const RowTile tile = row_tile(GROUP.x, kTileRows);
  if (output_row(tile, 0) < 0) return;
  const ColumnTile columns = column_tile(GROUP.y);
  const int which = columns.which;

  load_tables();
  if (THREAD < kTileRows) tile_rows[THREAD] = output_row(tile, THREAD);
  barrier();

  // Rows past the end repeat the first, and their sums are dropped.
  const int decoded_quad = THREAD % kTileQuads;
  const int decoded_group = THREAD / kTileQuads;
  const Address panel = panel_of(columns, tile.expert, decoded_quad >> 2);
  Address inputs[kOwnRows];
  UNROLL for (int r = 0; r < kOwnRows; ++r) inputs[r] = input_row(max(tile_rows[own_row(r)], 0));

  clear_tile();
  ROLLED for (int k = 0; k < a.source.depth; k += kTileDepth) {
    vec4 quads[kOwnRows];
    UNROLL for (int r = 0; r < kOwnRows; ++r) quads[r] = load_quad(inputs[r], k + 4 * own_quad(0), a.source.depth);
    const mat4 weights = read_weights(panel, (k >> 2) + decoded_group, decoded_quad & 3);
    UNROLL for (int r = 0; r < kOwnRows; ++r) LEFT(own_row(r), own_quad(0)) = quads[r];
    UNROLL for (int i = 0; i < 4; ++i) RIGHT(4 * decoded_group + i, decoded_quad) = weights[i];
    multiply_step();
  }

  ROLLED for (int r = 0; r < kOwnRows; ++r) {
    vec4 sums[kOwnQuads];
    pop_row(sums);
    const int row = tile_rows[own_row(r)];
    ROLLED for (int i = 0; row >= 0 && i < (is_gated(which) ? 4 : 8); ++i) {
      const int column = columns.first_panel * kPanelWidth + 4 * own_quad(i >> 2) + (i & 3);
      const vec4 values = i < 4 ? sums[0] : sums[1];
      finish_product(which, tile.expert, row, column, values[i & 3], is_gated(which) ? sums[1][i & 3] : 1);
    }
  }
}
