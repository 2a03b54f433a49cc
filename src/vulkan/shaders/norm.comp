#version 460
// A workgroup for each group and row.
#include "row_ops.glsl"
#include "norm.glsl"

struct NormArguments {
  RowSpan rows;
  View source;
  View result;
  NormGroup group;
  int groups;
};
ARGUMENTS(NormArguments);

void run() {
  if (ROW >= count_rows(a.rows)) return;
  const int width = a.group.width;
  const Address source = after_floats(row_of(a.source, ROW), GROUP.x * width);
  const Address result = after_floats(row_of(a.result, ROW), GROUP.x * width);
  const vec2 measures = measure_row(a.group, source);
  for (int k = 4 * THREAD; k < width; k += 4 * kThreads)
    store_quad(result, k, width, load_normed(a.group, measures, source, k, width));
}
