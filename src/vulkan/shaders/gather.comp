#version 460
#include "frame.glsl"

struct GatherArguments {
  RowSpan rows;
  int width;
  Address order;
  View source;
  View result;
};
ARGUMENTS(GatherArguments);

void run() {
  if (ROW >= count_rows(a.rows) || COLUMN >= a.width) return;
  set_element(a.result, ROW, COLUMN, element(a.source, ROW, int(float_at(a.order, COLUMN))));
}
