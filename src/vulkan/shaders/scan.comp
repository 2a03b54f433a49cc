#version 460
// A workgroup for each strip, head and sequence. A thread holds part of one column of the matrix in registers. As on
// the CPU, a run's last rows are only noted in the state, and the next run applies those that its sequence has kept.
// A note is what the row added, then its key, then its decay.
#include "recurrent.glsl"

struct ScanArguments {
  RowSpan rows;
  int sequences;
  int state;
  int heads;
  int group;
  int key_size;
  int value_size;
  Address step_bias;
  Address log_decay;
  View queries;
  View keys;
  View values;
  View steps;
  View rates;
  View result;
};
ARGUMENTS(ScanArguments);

const int kStripColumns = 32;
const int kParts = 8;
layout(constant_id = 2) const int kOwnQuads = 4;

// Both have a thread for each dimension, and are padded with zeros.
shared float key[kThreads];
shared float query[kThreads];
shared float partial_sums[kThreads];

vec4 matrix[kOwnQuads];

#define OWN_COLUMN (THREAD % kStripColumns)
#define DIMENSION(quad) (4 * (THREAD / kStripColumns * kOwnQuads + (quad)))
#define QUAD_OF(vector, k) vec4(vector[k], vector[k + 1], vector[k + 2], vector[k + 3])

void update(float decay, float added) {
  UNROLL for (int q = 0; q < kOwnQuads; ++q)
    matrix[q] = fma(QUAD_OF(key, DIMENSION(q)), vec4(added), matrix[q] * decay);
}

// A vector times the thread's column. Every thread calls it, and no two calls come without a barrier between them.
float project(bool of_query) {
  vec4 sums = vec4(0);
  UNROLL for (int q = 0; q < kOwnQuads; ++q)
    sums = fma(of_query ? QUAD_OF(query, DIMENSION(q)) : QUAD_OF(key, DIMENSION(q)), matrix[q], sums);
  partial_sums[THREAD] = (sums.x + sums.y) + (sums.z + sums.w);
  barrier();
  float sum = 0;
  for (int p = 0; p < kParts; ++p) sum += partial_sums[p * kStripColumns + OWN_COLUMN];
  return sum;
}

float own_dimension(Address vector) {
  if (THREAD >= a.key_size) return 0;
  return Floats(vector).at[THREAD];
}

void run() {
  if (count_rows(a.rows) == 0 || GROUP.z >= FRAME(a.rows).sequences) return;
  const Stretch stretch = stretch_at(a.rows, GROUP.z);
  const int head = GROUP.y;
  const int column = GROUP.x * kStripColumns + OWN_COLUMN;
  const int note_floats = kStripColumns + a.key_size + 1;
  const int strip_floats = 1 + kStripColumns * a.key_size + kUndoRows * note_floats;
  const Address state = after_floats(state_of(a.rows, stretch.first_row, a.state),
                                     (head * ceil_div(a.value_size, kStripColumns) + GROUP.x) * strip_floats);
  Floats saved = Floats(after_floats(state, 1 + OWN_COLUMN));
  const Address notes = after_floats(state, 1 + kStripColumns * a.key_size);

  UNROLL for (int i = 0; i < 4 * kOwnQuads; ++i) {
    matrix[i / 4][i % 4] = 0;
    if (stretch.position != 0 && DIMENSION(0) + i < a.key_size)
      matrix[i / 4][i % 4] = saved.at[(DIMENSION(0) + i) * kStripColumns];
  }
  const int noted = stretch.position == 0 ? 0 : stretch.position - int(Words(state).at[0]);
  ROLLED for (int index = 0; index < noted; ++index) {
    const Address note = after_floats(notes, index * note_floats);
    key[THREAD] = own_dimension(after_floats(note, kStripColumns));
    barrier();
    update(Floats(note).at[note_floats - 1], Floats(note).at[OWN_COLUMN]);
    barrier();
  }
  meet();

  const int lasting = stretch.rows <= kUndoRows ? 0 : stretch.rows - 1;
  if (THREAD == 0) Words(state).at[0] = uint(stretch.position + lasting);
  const bool corrects = a.rates.data != kNull;
  const int first_dimension = head / a.group * a.key_size;
  ROLLED for (int index = 0; index < stretch.rows; ++index) {
    const int row = row_in(stretch, index);
    const float own_key = own_dimension(after_floats(row_of(a.keys, row), first_dimension));
    key[THREAD] = own_key;
    query[THREAD] = own_dimension(after_floats(row_of(a.queries, row), first_dimension));
    float added = 0;
    if (column < a.value_size) added = element(a.values, row, head * a.value_size + column);
    float rate = softplus(element(a.steps, row, head) + float_at(a.step_bias, head));
    const float decay = bounded_exp(rate * float_at(a.log_decay, head));
    if (index == lasting) {
      UNROLL for (int i = 0; i < 4 * kOwnQuads; ++i) {
        if (DIMENSION(0) + i < a.key_size) saved.at[(DIMENSION(0) + i) * kStripColumns] = matrix[i / 4][i % 4];
      }
    }
    barrier();
    if (corrects) {
      rate = logistic(element(a.rates, row, head));
      added -= project(false) * decay;
      barrier();
    }
    added *= rate;
    update(decay, added);
    const float result = project(true);
    if (THREAD < kStripColumns && column < a.value_size)
      set_element(a.result, row, head * a.value_size + column, result);
    if (index >= lasting) {
      Floats note = Floats(after_floats(notes, (index - lasting) * note_floats));
      if (THREAD < kStripColumns) note.at[THREAD] = added;
      if (THREAD < a.key_size) note.at[kStripColumns + THREAD] = own_key;
      if (THREAD == 0) note.at[note_floats - 1] = decay;
    }
  }
}
