#version 460
// A workgroup for each head and row. A query that needed only one split has its result already.
#include "attention.glsl"

ARGUMENTS(AttentionLaunch);

void run() {
  if (ROW >= count_rows(a.op.rows)) return;
  const ivec2 seen = keys_seen(a.op, ROW);
  if (seen.y - seen.x <= a.split_keys) return;
  const int splits = ceil_div(seen.y - seen.x, keys_for_each_split(seen.y - seen.x, a.split_keys));
  const int head = GROUP.x;
  const int size = a.op.cache.head_size;
  float best = kNoScore;
  for (int split = 0; split < splits; ++split) best = max(best, float_at(partial_of(a.op, ROW, head, split), size));
  for (int dimension = THREAD; dimension < size; dimension += kThreads) {
    float sum = 0, total = 0;
    for (int split = 0; split < splits; ++split) {
      const Address partial = partial_of(a.op, ROW, head, split);
      const float shrink = bounded_exp(float_at(partial, size) - best);
      sum = fma(shrink, float_at(partial, dimension), sum);
      total = fma(shrink, float_at(partial, size + 1), total);
    }
    set_element(a.op.result, ROW, head * size + dimension, sum / total_with_sink(a.op, head, best, total));
  }
}
