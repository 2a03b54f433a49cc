#version 460
#include "row_ops.glsl"

ARGUMENTS(RotateArguments);

void run() {
  if (ROW >= count_rows(a.rows) || COLUMN >= a.width) return;
  set_element(a.result, ROW, COLUMN, rotated_element(a.rotation, ROW, COLUMN));
}
