#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "program/activation.h"

namespace strop {

// Indices into a Graph's lists. A value is an fp32 matrix with a row for each token, written by one op.
using ValueId = int;
using MatrixId = int;
using VectorId = int;
using CacheId = int;
using StateId = int;
constexpr int kAbsent = -1;

/// Looks up each row's token, or its position, among a matrix's columns.
struct Embed {
  MatrixId table;
  bool by_position;
  ValueId output;
  int offset = 0;  ///< added to a position
};

/// RMS norm, or layer norm if centred, over each run of as many elements as `gain` has.
struct NormParameters {
  bool centered;
  float epsilon;
  VectorId gain;
  VectorId bias = kAbsent;
};

struct Norm {
  ValueId input;
  NormParameters parameters;
  ValueId output;
};

/// output = activation(input) * factor + addend
struct Pointwise {
  ValueId input;
  Activation activation = Activation::kIdentity;
  ValueId factor = kAbsent;
  ValueId addend = kAbsent;
  ValueId output = kAbsent;
};

/// output = input * gain, or input * constant if there is no gain
struct Scale {
  ValueId input;
  VectorId gain;
  float constant;
  ValueId output;
};

/// The input's columns from `first` on, as many as the output has. With `heads`, input and output are cut into that
/// many equal parts, and each is sliced by itself.
struct Slice {
  ValueId input;
  int first;
  ValueId output;
  int heads = 1;
};

/// Column i of the output is the input's column order[i].
struct Reorder {
  ValueId input;
  VectorId order;
  ValueId output;
};

/// Runs of columns, side by side.
struct Join {
  struct Part {
    ValueId value;  ///< kAbsent for zeros
    int first = 0;
    int count = 0;  ///< at least 1
  };
  std::vector<Part> parts;
  ValueId output = kAbsent;
};

struct Affine {
  MatrixId matrix = kAbsent;
  VectorId bias = kAbsent;
};

/// output = activation(main(x)) * factor(x) + addend
struct Projection {
  Affine main;
  Activation activation = Activation::kIdentity;
  Affine factor;
  ValueId addend = kAbsent;
  ValueId output = kAbsent;
};

/// Projections of one input. The builder writes one plain projection; the rest comes from fusion.
///
/// With `routes`, the matrices and biases hold experts. A row then has a *slot* for each expert that it chose, and the
/// outputs hold the slots side by side. The input holds them likewise, or is one slot that they all read.
struct Linear {
  ValueId input;
  std::optional<NormParameters> norm;
  std::vector<Projection> projections;
  ValueId routes = kAbsent;
};

struct Routing {
  int slots;             ///< how many experts a row chooses
  bool sigmoid = false;  ///< scores each expert by itself, in place of a softmax over all
  /// Makes the chosen weights sum to 1. A softmax is then the same as one that is taken after choosing.
  bool renormalize = true;
  float epsilon = 0;                  ///< added to the sum that they are divided by
  VectorId selection_bias = kAbsent;  ///< added to the scores for choosing, and not to the weights
  float scale = 1;                    ///< of the final weights
  VectorId expert_scales = kAbsent;   ///< likewise, by expert
};

/// Writes the weights of each row's best experts, and then their numbers: best first, the lowest of equals first.
struct Route {
  ValueId logits;
  Routing routing;
  ValueId output;
};

/// The sum of a row's slots times their weights, in slot order.
struct MixSlots {
  ValueId slots;
  ValueId routes;
  ValueId output;
};

/// A recurrent state can step back over the rows of its last run if there were at most this many, and else over one.
constexpr int kUndoRows = 12;

/// output = activation(bias + the sum of each tap times a recent row of the input), column by column. The last tap
/// meets the row itself, and rows before the sequence's first are zeros.
struct Convolve {
  ValueId input;
  VectorId taps;  ///< [taps][width]
  VectorId bias = kAbsent;
  Activation activation = Activation::kIdentity;
  StateId state = kAbsent;
  ValueId output = kAbsent;
};

/// A linear recurrence. Each head of `values` has a matrix S, which starts as zeros. Consecutive heads share a query
/// and a key. For each row, with step = softplus(steps + step_bias):
///
///   S *= exp(step * log_decay)
///   S += key x (step * value)                             Mamba2, if there are no `rates`
///   S += key x (sigmoid(rates) * (value - key . S))       Gated DeltaNet
///   output = query . S
struct Scan {
  /// A state holds each head's matrix in strips of this many columns.
  static constexpr int kStripColumns = 32;

  ValueId queries;
  ValueId keys;
  ValueId values;
  ValueId steps;  ///< one for each head, like the next three
  ValueId rates = kAbsent;
  VectorId step_bias = kAbsent;
  VectorId log_decay = kAbsent;  ///< negative
  int key_size = 0;
  StateId state = kAbsent;
  ValueId output = kAbsent;
};

/// The cosines, then the sines, of each row's position times `frequencies`, all times `scale`.
struct RotaryAngles {
  VectorId frequencies;
  float scale;
  ValueId output;
};

/// Rotates element i of each head with element i + half the width of `angles`.
struct Rotate {
  ValueId input;
  ValueId angles;
  ValueId output;
  int unrotated = 0;  ///< a head is this much wider than `angles`, and those last elements pass unchanged
};

struct CacheWrite {
  ValueId keys;
  ValueId values;
  CacheId cache;
};

/// Attention over the positions that the cache's kind lets a query see. Consecutive query heads share a KV head.
struct Attention {
  ValueId queries;
  CacheId cache;
  float scale;
  ValueId output;
  /// In a bidirectional cache, how far a query sees to either side; kAbsent for no limit.
  int reach = kAbsent;
  /// [heads][2R + 1], added to a score before the scale. The index is R + key - query, clamped to the table.
  VectorId relative_bias = kAbsent;
  /// Unless 0, a scaled score s becomes softcap * tanh(s / softcap). Not with `relative_bias`.
  float softcap = 0;
  /// By head, one more scaled score that takes part in the softmax and brings no value.
  VectorId sinks = kAbsent;
};

/// One third of an Attention op, for programs that ask for what lies between. A row of scores or of a pattern is
/// [heads][keys], in which column k stands for position k. The columns of keys that the query does not see are never
/// read.
struct AttentionPart {
  enum class Kind {
    kScores,   ///< from the queries: biased, scaled and capped, and minus infinity for a key that is not seen
    kPattern,  ///< their softmax, in which the sink takes part, and 0 for a key that is not seen
    kMix,      ///< the sum of the values times a pattern
  };
  Kind kind;
  Attention whole;  ///< its `queries` give only the number of heads, and its `output` is not written
  ValueId input;
  ValueId output = kAbsent;
};

/// Applies each row's ChoiceRule to its logits, which it overwrites, and writes the best tokens as pairs of score and
/// id: best first, the lowest id of equals first. Scores are minus infinity once the tokens run out, and the first is
/// NaN if a logit is not finite.
struct Choose {
  static constexpr int kMostCandidates = 256;
  static constexpr int kWidth = 2 * kMostCandidates;
  ValueId logits;
  ValueId output;
};

using Op = std::variant<Embed, Norm, Pointwise, Scale, Slice, Reorder, Linear, Route, MixSlots, Convolve, Scan,
                        RotaryAngles, Rotate, CacheWrite, Attention, Choose, Join, AttentionPart>;

/// Which of a run's rows are computed. kLast means the last rows of each segment, as many as it asks for.
enum class Rows { kNone, kLast, kAll };

struct Node {
  Op op;
  std::string label;  ///< what a profile files it under: the same in every layer
  Rows rows = Rows::kAll;
  int layer = kAbsent;  ///< the block that it is part of, counted within its stack
};

std::vector<ValueId> inputs_of(const Op& op);
std::vector<ValueId> outputs_of(const Op& op);
/// The matrix that an op of an unfused graph reads, or kAbsent.
MatrixId matrix_of(const Op& op);
/// The cache that an op attends to, or kAbsent.
CacheId cache_read_by(const Op& op);
/// The recurrent state that an op carries from row to row, or kAbsent.
StateId state_of(const Op& op);

}  // namespace strop
