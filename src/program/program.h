#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "program/graph.h"

namespace strop {

/// Where a value lives during a run.
struct Placement {
  Rows rows = Rows::kNone;
  int output = kAbsent;    ///< the caller's buffer that receives it, if any
  std::size_t offset = 0;  ///< in floats
  /// 0 for an output that is computed in the caller's buffer. One with more rows than the caller asked for stays
  /// in the arena, and those rows are copied out.
  std::size_t size = 0;
  int input = kAbsent;  ///< the caller's buffer that supplies it, if any
  int width = 0;        ///< of a row; see Value::per_key
};

/// A graph cut down to what its outputs need, fused, with every value placed.
struct Program {
  std::vector<Node> nodes;
  std::vector<Placement> placements;  ///< by ValueId
  std::size_t arena_size = 0;         ///< in floats
  int max_rows = 0;
  int max_last_rows = 1;
  bool gives_last_rows = false;  ///< its outputs have only the rows that the segments ask for
};

/// The caches that a program writes even though none of its outputs needs them.
enum class Fill {
  kCausal,  ///< so that the sequence can go on
  kMemory,  ///< an encoder's work
  kNone,
};

/// A matrix of the graph that is read in place of another of the same shape.
struct Substitution {
  MatrixId original = kAbsent;
  MatrixId substitute = kAbsent;

  bool operator==(const Substitution&) const = default;
};

struct ProgramRequest {
  int max_rows;
  std::vector<ValueId> outputs;  ///< distinct; with none, the program only fills caches
  Rows output_rows = Rows::kLast;
  bool fuse = true;  ///< changes no bit of any output
  Fill fill = Fill::kCausal;
  /// Values that the caller supplies, a row for each token, in place of any op that writes them. None is an output.
  std::vector<ValueId> inputs;
  int max_last_rows = 1;  ///< that a run's segments ask for together, with Rows::kLast
  Substitution substitution;
  int keys = 0;  ///< for Value::per_key: at least the length of each sequence or memory that is attended to

  bool operator==(const ProgramRequest&) const = default;
};

Program compile(const Graph& graph, const ProgramRequest& request);

/// The first half of compile(): those of `nodes` that the request needs, each with its rows.
std::vector<Node> needed_nodes(const Graph& graph, std::span<const Node> nodes, const ProgramRequest& request);
/// The second half: fuses those and places their values.
Program assemble(const Graph& graph, std::vector<Node> nodes, ProgramRequest request);

}  // namespace strop
