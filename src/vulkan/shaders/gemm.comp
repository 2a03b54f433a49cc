#version 460
#include "kernel.glsl"

struct GemmArguments {
  Address left;
  uint64_t left_stride;
  Address right;
  uint64_t right_stride;
  Address result;
  uint64_t result_stride;
  int rows;
  int columns;
  int depth;
};

struct GemmLaunch {
  GemmArguments gemm;
  int rows_first;
};
ARGUMENTS(GemmLaunch);

layout(constant_id = 2) const int kOwnRows = 4;
layout(constant_id = 3) const int kOwnQuads = 1;
layout(constant_id = 4) const int kTileRows = 64;
layout(constant_id = 5) const int kTileQuads = 16;
layout(constant_id = 6) const int kTileDepth = 16;
#include "tile.glsl"

Address row_at(Address matrix, uint64_t stride, int row) { return matrix + 4ul * stride * Address(uint(row)); }

void run() {
  const GemmArguments g = a.gemm;
  const ivec2 place = a.rows_first != 0 ? GROUP.xy : GROUP.yx;
  const int top = place.x * kTileRows;
  const int first = place.y * kTileQuads * 4;
  clear_tile();
  ROLLED for (int start = 0; start < g.depth; start += kTileDepth) {
    for (int i = THREAD; i < kTileRows * kDepthQuads; i += kThreads) {
      const int row = i / kDepthQuads, quad = i % kDepthQuads;
      LEFT(row, quad) =
          load_quad(row_at(g.left, g.left_stride, top + row), start + 4 * quad, top + row < g.rows ? g.depth : 0);
    }
    for (int i = THREAD; i < kTileDepth * kTileQuads; i += kThreads) {
      const int k = i / kTileQuads, quad = i % kTileQuads;
      RIGHT(k, quad) =
          load_quad(row_at(g.right, g.right_stride, start + k), first + 4 * quad, start + k < g.depth ? g.columns : 0);
    }
    multiply_step();
  }
  ROLLED for (int r = 0; r < kOwnRows; ++r) {
    vec4 sums[kOwnQuads];
    pop_row(sums);
    const int row = top + own_row(r);
    const int end = row < g.rows ? g.columns : 0;
    UNROLL for (int q = 0; q < kOwnQuads; ++q)
      store_quad(row_at(g.result, g.result_stride, row), first + 4 * own_quad(q), end, sums[q]);
  }
}
