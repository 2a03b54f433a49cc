#version 460
#include "row_ops.glsl"

struct CombineArguments {
  RowSpan rows;
  int width;
  View source;
  View factor;
  Epilogue epilogue;
  float constant;
};
ARGUMENTS(CombineArguments);

void run() {
  if (ROW >= count_rows(a.rows) || COLUMN >= a.width) return;
  float factor = 1;
  if (a.factor.data != kNull) factor = element(a.factor, ROW, COLUMN);
  finish(a.epilogue, ROW, COLUMN, 0, element(a.source, ROW, COLUMN) * a.constant, factor);
}
