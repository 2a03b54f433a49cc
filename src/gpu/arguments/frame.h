#pragma once

#include <cstddef>

#include "gpu/arguments/word.h"

// A recording freezes its kernels' arguments, so all that changes from run to run lies in device memory, in these
// forms.
namespace strop::gpu {

struct TokenList {
  int* ids;
  int size;
};

/// The rows that one sequence has in a run. RowOrder may have moved its last ones to the front.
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
  int length;  ///< of its sequence, with all the rows of this run
  int memory_length;
  int segment;  ///< counted in the order of the rows
  int stretch;
  std::byte* const* table;  ///< its recurrent states by StateId, then each cache's first page, each one's second, ...
  std::byte* const* memory_table;  ///< likewise, of the sequence that cross-attention reads

  // As in ChoiceRule. A chain has room after both lists.
  int candidates;
  Flag log_softmax;
  Flag renormalize;
  float penalty;
  TokenList penalized;
  TokenList banned;

  // As in Chain.
  Flag in_chain;  ///< false once the row has ended
  TokenList history;
  TokenList source;
  TokenList chosen;
};

/// Of a run. A RowState follows it for each row of the run's bucket.
struct Frame {
  int rows;       ///< falls to 0 when a chain's last row ends, which turns the remaining steps' kernels off
  int last_rows;  ///< see RowOrder: they come first
  int sequences;
  const Stretch* stretches;  ///< one for each, if the model has recurrent states
  int rows_in_chain;
  // As in Chain.
  int min_tokens;
  int no_repeat_ngram;
  int no_source_ngram;
  TokenList stops;
  TokenList banned_words;  ///< all banned sequences, one after another
  TokenList banned_ends;   ///< where each ends
};

/// The rows that a kernel is launched for. It leaves out those that the run does not have.
struct RowSpan {
  Frame* frame;
  RowState* states;
  int most;        ///< the bucket
  Flag last_only;  ///< the op has Rows::kLast
};

/// A value's rows. One that is the same for all has stride 0.
struct View {
  float* data = nullptr;
  std::size_t stride = 0;
};

}  // namespace strop::gpu
