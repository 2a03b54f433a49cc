#pragma once

#include <map>
#include <set>
#include <string>

#include "formats/checkpoint.h"
#include "program/graph.h"

// What an adapter or an encoding adds to the use of a matrix. A model's file writes one plain op for each use, and
// these are put around it afterwards.
namespace strop {

struct ModelGraph;

struct SidePaths {
  /// LoRA's two matrices, the second with its scale. They stay beside the weights, which thus stay as they are stored.
  struct LowRank {
    MatrixId down;
    Affine up;
  };

  std::map<MatrixId, LowRank> products;
  std::map<MatrixId, LowRank> lookups;
  std::map<MatrixId, VectorId> input_orders;  ///< as Reorder takes them
  std::set<std::string> used_pairs;           ///< the keys of Adapter::pairs() that the above hold
};

/// What a pair's product is multiplied by.
float lora_scale(const Json& adapter_config, const std::string& module, int rank);

/// Writes the model's side paths into its graph. Refuses an adapter that has a part which would have no effect.
void add_side_paths(const Checkpoint& checkpoint, ModelGraph& model);

}  // namespace strop
