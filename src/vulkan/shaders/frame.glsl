// gpu/arguments/frame.h, field for field. A Flag is an int here.
#include "kernel.glsl"

struct TokenList {
  Address ids;
  int size;
};

struct Stretch {
  int position;
  int rows;
  int first_row;
  int early_rows;
  int first_late_row;
};

struct RowState {
  int token;
  int position;
  int sequence_length;
  int memory_length;
  int segment;
  int stretch;
  Address table;
  Address memory_table;

  int candidates;
  int log_softmax;
  int renormalize;
  float penalty;
  TokenList penalized;
  TokenList banned;

  int in_chain;
  TokenList history;
  TokenList source;
  TokenList chosen;
};

struct Frame {
  int rows;
  int last_rows;
  int sequences;
  Address stretches;
  int rows_in_chain;
  int min_tokens;
  int no_repeat_ngram;
  int no_source_ngram;
  TokenList stops;
  TokenList banned_words;
  TokenList banned_ends;
};

struct RowSpan {
  Address frame;
  Address states;
  int most;
  int last_only;
};

struct View {
  Address data;
  uint64_t stride;
};

layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer ReadFrame { Frame frame; };
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer ReadStates { RowState at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) readonly buffer ReadStretches { Stretch at[]; };

#define FRAME(rows) ReadFrame(rows.frame).frame
#define STATE(rows, row) ReadStates(rows.states).at[row]

int count_rows(RowSpan rows) { return ReadInts(rows.frame).at[rows.last_only]; }
Address row_of(View view, int row) { return view.data + 4ul * Address(uint(row)) * Address(uint(view.stride)); }
float element(View view, int row, int column) { return float_at(row_of(view, row), column); }
void set_element(View view, int row, int column, float value) { Floats(row_of(view, row)).at[column] = value; }

// For a grid with a thread for each column along x, and a workgroup for each row along y.
#define COLUMN (GROUP.x * kThreads + THREAD)
#define ROW GROUP.y
