#version 460
// A workgroup for each chunk of each row.
#include "weights.glsl"

struct EmbedArguments {
  RowSpan rows;
  PackedMatrix table;
  int first_column;
  int by_position;
  int offset;
  View result;
  RotationConstants rotation;
};
ARGUMENTS(EmbedArguments);

#define FORMAT_OF a.table
#include "weight_reader.glsl"

const int kRows = 1;
#include "staging.glsl"

void run() {
  if (ROW >= count_rows(a.rows)) return;
  const int wanted = a.by_position != 0 ? STATE(a.rows, ROW).position + a.offset : STATE(a.rows, ROW).token;
  const int column = wanted - a.first_column;
  if (column < 0 || column >= a.table.columns) return;
  load_tables();
  barrier();
  const int first = GROUP.x * kChunk;
  const int depth = a.table.depth;
  const Address panel = panel_at(a.table.data, column / kPanelWidth);
  ROLLED for (int quad = THREAD; quad < kChunkQuads; quad += kThreads) {
    vec4 x = vec4(0);
    if (first + 4 * quad < depth) {
      const mat4 weights = read_weights(panel, (first >> 2) + quad, column >> 2 & 3);
      UNROLL for (int i = 0; i < 4; ++i) x[i] = weights[i][column & 3];
    }
    STAGED(0, quad) = x;
  }
  if (FORMAT.rotated != 0) {
    barrier();
    mix_quads(1, first, depth);
  }
  ROLLED for (int quad = THREAD; quad < kChunkQuads; quad += kThreads) {
    const int k = first + 4 * quad;
    vec4 x = STAGED(0, quad);
    const int doublings = FORMAT.rotated != 0 ? doublings_at(k, depth) : -1;
    if (doublings >= 0)
      x = mix_within_quad(x) * signed_factors(a.rotation.signs[k >> 5 & 7], a.rotation.factors, doublings, k);
    store_quad(row_of(a.result, ROW), k, depth, x);
  }
}
