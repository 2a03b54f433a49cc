#version 460
// A workgroup for each block of output rows and each tile of columns. It gathers the left matrix on the way.
#include "kernel.glsl"

struct SparseProduct {
  Address source;
  Address weights;
  Address bias;
  Address result;
  Address outputs;
  Address passes;
  Address first_pass;
  uint blocks;
  int columns;
  int depth;
};
ARGUMENTS(SparseProduct);

layout(constant_id = 2) const int kOwnQuads = 2;
const int kOwnRows = 4, kTileRows = 64, kTileQuads = 8 * kOwnQuads, kTileDepth = 16;
#include "tile.glsl"

Address row_at(Address matrix, int width, int row) { return matrix + 4ul * Address(uint(width)) * Address(uint(row)); }

void run() {
  const int block = GROUP.y;
  const int first = GROUP.x * kTileQuads * 4;
  clear_tile();
  const int end_pass = ReadInts(a.first_pass).at[block + 1];
  ROLLED for (int pass = ReadInts(a.first_pass).at[block]; pass < end_pass; ++pass) {
    // Its tap, and then the row that each output takes.
    ReadInts numbers = ReadInts(row_at(a.passes, 1 + kTileRows, pass));
    const int first_weights = numbers.at[0] * a.depth;
    ROLLED for (int start = 0; start < a.depth; start += kTileDepth) {
      for (int i = THREAD; i < kTileRows * kDepthQuads; i += kThreads) {
        const int row = i / kDepthQuads, quad = i % kDepthQuads;
        const int taken = numbers.at[1 + row];
        LEFT(row, quad) = load_quad(row_at(a.source, a.depth, taken), start + 4 * quad, taken < 0 ? 0 : a.depth);
      }
      for (int i = THREAD; i < kTileDepth * kTileQuads; i += kThreads) {
        const int k = i / kTileQuads, quad = i % kTileQuads;
        RIGHT(k, quad) = load_quad(row_at(a.weights, a.columns, first_weights + start + k), first + 4 * quad,
                                   start + k < a.depth ? a.columns : 0);
      }
      multiply_step();
    }
  }
  ROLLED for (int r = 0; r < kOwnRows; ++r) {
    vec4 sums[kOwnQuads];
    pop_row(sums);
    const int row = ReadInts(row_at(a.outputs, kTileRows, block)).at[own_row(r)];
    const int end = row < 0 ? 0 : a.columns;
    UNROLL for (int q = 0; q < kOwnQuads; ++q) {
      const int column = first + 4 * own_quad(q);
      store_quad(row_at(a.result, a.columns, row), column, end, sums[q] + load_quad(a.bias, column, end));
    }
  }
}
