#version 460
#include "frame.glsl"

struct SliceArguments {
  RowSpan rows;
  int width;
  int from_head;
  int to_head;
  View source;
  View result;
};
ARGUMENTS(SliceArguments);

void run() {
  if (ROW >= count_rows(a.rows) || COLUMN >= a.width) return;
  float value = 0;
  if (a.source.data != kNull) value = element(a.source, ROW, COLUMN / a.to_head * a.from_head + COLUMN % a.to_head);
  set_element(a.result, ROW, COLUMN, value);
}
