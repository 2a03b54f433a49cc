#version 460
// Norms and rotates the input of many_rows, with a workgroup for each row.
#include "products.glsl"

struct PrepareArguments {
  RowSpan rows;
  ProductInput source;
  View result;
  int inputs_for_each_row;
  RotationConstants rotation;
};
ARGUMENTS(PrepareArguments);

const int kRows = 1;
#define IS_ROTATED (a.source.rotated != 0)
#include "stage_inputs.glsl"

void run() {
  if (ROW >= count_rows(a.rows) * a.inputs_for_each_row) return;
  const Address row = row_of(a.source.values, ROW);
  const int depth = a.source.depth;
  vec2 measures = vec2(0);
  if (a.source.norm.gain != kNull) measures = measure_row(a.source.norm, row);
  ROLLED for (int first = 0; first < depth; first += kChunk) {
    stage_row(0, row, measures, first);
    if (IS_ROTATED) {
      barrier();
      mix_quads(1, first, depth);
    }
    // Each thread takes back the quads that it staged, so the next chunk needs no barrier.
    ROLLED for (int quad = THREAD; quad < kChunkQuads; quad += kThreads)
      store_quad(row_of(a.result, ROW), first + 4 * quad, depth, STAGED(0, quad));
  }
}
