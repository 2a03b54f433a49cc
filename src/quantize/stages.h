#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "runtime/session.h"

namespace strop::shrink {

/// Values with a row for each token of some windows. Copies share the memory, which is never written twice.
using Activations = std::map<ValueId, std::shared_ptr<const Buffer>>;

/// A matrix that can stand in for one of the model's.
struct Substitute {
  MatrixId original;
  MatrixLayout layout;
  MatrixSource source;
};

/// Runs a decoder one stage at a time, straight from the checkpoint's files, so that only one stage's weights are
/// resident. A stage is a layer, or what comes before or after the layers.
class Stages {
 public:
  using Text = std::span<const std::vector<TokenId>>;
  /// A matrix of a stage, and the value that it multiplies; kAbsent if it is only looked up there.
  struct Use {
    MatrixId matrix;
    ValueId input;
  };

  /// `model` has exact weights. It and `text` must outlive this object.
  Stages(const ModelGraph& model, Text text, std::span<const Substitute> substitutes, int threads, const Poll& poll);

  int count() const { return static_cast<int>(stages_.size()); }
  std::span<const Use> uses(int stage) const { return stages_[stage].uses; }
  /// What the first stage takes.
  Activations start() const;
  /// Adds what later stages read, and `wanted`, to `state`, and drops all else. `substitute` is an index, or kAbsent.
  void run(int stage, Activations& state, std::span<const ValueId> wanted, int substitute, const Poll& poll);
  /// Lets a stage's weights leave memory.
  void release(int stage) const;

 private:
  struct Stage {
    int end = 0;  ///< one past its last node
    std::vector<Use> uses;
  };

  void find_stages();

  const ModelGraph& model_;
  Text text_;
  std::size_t rows_ = 0;
  std::vector<Substitute> substitutes_;
  std::vector<Stage> stages_;
  std::vector<int> writer_;       ///< the node, by ValueId; -1 for a supplied value
  std::vector<int> last_reader_;  ///< likewise
  Session session_;               ///< its graph has the substitutes after the model's matrices
};

}  // namespace strop::shrink
