#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/session.h"

namespace strop::shrink {

/// Values with a row for each token of some windows. Copies share the memory, which is never written twice.
using Activations = std::map<ValueId, std::shared_ptr<const float>>;

/// Uninitialised room for one value of Activations.
std::shared_ptr<float> allocate_floats(std::size_t count);

/// Runs a decoder one stage at a time, straight from its files, so that only one stage's weights are resident.
/// A stage is a layer, or what comes before or after the layers.
class Stages {
 public:
  using Text = std::span<const std::vector<TokenId>>;
  /// A matrix of a stage.
  struct Use {
    MatrixId matrix;
    ValueId input;   ///< what it multiplies; kAbsent if it is only looked up there
    ValueId routes;  ///< what chooses its experts, or kAbsent
  };

  /// `substitutes` is null, or the same model with other weights. Both must outlive this object.
  Stages(const ModelGraph& model, const ModelGraph* substitutes, int threads, const Poll& poll);

  int count() const { return static_cast<int>(stages_.size()); }
  std::span<const Use> uses(int stage) const { return stages_[stage].uses; }
  /// What the first stage takes.
  Activations start(Text text) const;
  /// Adds what later stages read, and `wanted`, to `state`, and drops all else. The matrix `substituted`, unless it is
  /// kAbsent, has the other weights.
  void run(int stage, Text text, Activations& state, std::span<const ValueId> wanted, MatrixId substituted,
           const Poll& poll);
  /// Drops what no later stage reads.
  void forget_after(int stage, Activations& state) const;
  /// The values of a stage that a matrix does not reach, but that ops which it reaches read. A run with a substitute
  /// for the matrix need not compute them again if its state has them.
  std::vector<ValueId> untouched_by(int stage, MatrixId matrix) const;
  /// Lets a stage's weights leave memory.
  void release(int stage) const;

 private:
  struct Stage {
    int end = 0;  ///< one past its last node
    std::vector<Use> uses;
  };

  void find_stages();

  const ModelGraph& model_;
  const ModelGraph* substitutes_;
  std::vector<Stage> stages_;
  std::vector<int> writer_;       ///< the node, by ValueId; -1 for a supplied value
  std::vector<int> last_reader_;  ///< likewise
  Session session_;               ///< its graph has the substitutes after the model's matrices
};

}  // namespace strop::shrink
