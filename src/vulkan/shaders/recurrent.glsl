#include "frame.glsl"
#include "functions.glsl"

// program/ops.h
const int kUndoRows = 12;

Stretch stretch_at(RowSpan rows, int index) { return ReadStretches(FRAME(rows).stretches).at[index]; }

int row_in(Stretch stretch, int index) {
  return index < stretch.early_rows ? stretch.first_row + index : stretch.first_late_row + index - stretch.early_rows;
}

Address state_of(RowSpan rows, int row, int place) { return ReadAddresses(STATE(rows, row).table).at[place]; }
