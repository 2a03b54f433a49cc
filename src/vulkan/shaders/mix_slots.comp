#version 460
#include "frame.glsl"

struct MixSlotsArguments {
  RowSpan rows;
  int slots;
  int width;
  View source;
  View routes;
  View result;
};
ARGUMENTS(MixSlotsArguments);

void run() {
  if (ROW >= count_rows(a.rows) || COLUMN >= a.width) return;
  float sum = 0;
  for (int slot = 0; slot < a.slots; ++slot)
    sum = fma(element(a.routes, ROW, slot), element(a.source, ROW, slot * a.width + COLUMN), sum);
  set_element(a.result, ROW, COLUMN, sum);
}
