#pragma once

#include <string>
#include <vector>

#include "program/ops.h"
#include "weights/kv_format.h"
#include "weights/matrix.h"

namespace strop {

struct Value {
  std::string name;
  int width;
  /// Attention's scores or pattern. `width` counts the heads, and each has a column for every ProgramRequest::keys.
  bool per_key = false;
};

enum class CacheKind {
  kCausal,         ///< a query sees its own sequence up to itself
  kBidirectional,  ///< it sees all of its sequence, which must come in one run; layers may share one such cache
  kMemory,         ///< it sees what an encoder wrote for its segment's `memory`: cross-attention
};

struct CacheLayout {
  KvFormats formats;
  int heads;
  int head_size;
  int window;  ///< positions that a causal query sees, its own included; 0 for all
  CacheKind kind = CacheKind::kCausal;
  /// RoPE rotates dimensions i and i + (head_size - unrotated) / 2 of a key for each i below this.
  int rope_pairs = 0;
  int unrotated = 0;  ///< as in Rotate
};

/// What a Convolve or a Scan keeps for each sequence. It does not grow.
struct StateLayout {
  int heads;
  std::size_t head_floats;  ///< whole cache lines

  std::size_t bytes() const { return sizeof(float) * heads * head_floats; }
};

/// Ops that compute a value of the main path again, in steps, to show what lies inside the op that writes it. A program
/// holds them only if it names one of their values.
struct Detour {
  ValueId replaced;     ///< on the main path
  ValueId first_value;  ///< they write all from this one to `rejoined`
  ValueId rejoined;     ///< equals `replaced`, except for rounding
  std::vector<Node> nodes;
};

/// A forward pass as a model file wrote it, in order, with nothing fused or planned.
struct Graph {
  std::vector<Node> nodes;
  std::vector<Value> values;
  std::vector<MatrixLayout> matrices;
  std::vector<std::vector<float>> vectors;
  std::vector<CacheLayout> caches;
  std::vector<StateLayout> states;
  std::vector<Detour> detours;  ///< in the order of their values
};

/// In a program with room for so many keys.
inline int width_of(const Graph& graph, ValueId value, int keys) {
  return graph.values[value].width * (graph.values[value].per_key ? keys : 1);
}

}  // namespace strop
