#version 460
// A first launch convolves, and a second puts the latest inputs into the state's ring.
#include "recurrent.glsl"

struct ConvolveArguments {
  RowSpan rows;
  int state;
  int width;
  int tap_count;
  Address taps;
  Address bias;
  int activation;
  View source;
  View result;
};
ARGUMENTS(ConvolveArguments);

layout(constant_id = 2) const bool kRemembers = false;

int ring_rows() { return a.tap_count - 1 + kUndoRows; }
Address in_ring(int position) { return after_floats(state_of(a.rows, ROW, a.state), position % ring_rows() * a.width); }

void run() {
  if (ROW >= count_rows(a.rows) || COLUMN >= a.width) return;
  const int position = STATE(a.rows, ROW).position;
  if (kRemembers) {
    if (position >= STATE(a.rows, ROW).sequence_length - ring_rows())
      Floats(in_ring(position)).at[COLUMN] = element(a.source, ROW, COLUMN);
    return;
  }
  const Stretch stretch = stretch_at(a.rows, STATE(a.rows, ROW).stretch);
  float sum = float_or(a.bias, COLUMN, 0);
  for (int back = min(a.tap_count - 1, position); back >= 0; --back) {
    const int index = position - back - stretch.position;
    const Address row = index < 0 ? in_ring(position - back) : row_of(a.source, row_in(stretch, index));
    sum = fma(float_at(row, COLUMN), float_at(a.taps, (a.tap_count - 1 - back) * a.width + COLUMN), sum);
  }
  set_element(a.result, ROW, COLUMN, activate(a.activation, sum));
}
