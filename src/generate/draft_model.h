#pragma once

#include <span>
#include <vector>

#include "strop/model.h"

namespace strop {

/// A smaller model that guesses for a larger one. Only its target's turn guards it.
class DraftModel {
 public:
  /// Loads `options.draft`. Throws Error unless it is of the target's kind and has its vocabulary.
  DraftModel(const Model::State& target, const LoadOptions& options, const Poll& poll);

  /// Of one of its steps, in steps of the target: the ratio of the bytes that they read.
  double step_cost() const { return step_cost_; }
  /// Its greedy continuation of `sequence`. It has fewer than `count` tokens where the model cannot go on: past its
  /// context or its vocabulary, or at logits that are not finite. `source` is an encoder-decoder's.
  std::vector<TokenId> guess(std::span<const TokenId> source, std::span<const TokenId> sequence, int count,
                             const Poll& poll) const;

 private:
  Model model_;
  int shared_vocab_size_;
  double step_cost_;
};

}  // namespace strop
