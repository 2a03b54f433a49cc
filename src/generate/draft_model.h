#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "strop/model.h"

namespace strop {

/// A smaller model that guesses for a larger one. Only the thread that has its target's session may use it.
class DraftModel {
 public:
  /// Loads `options.draft`. Throws Error unless it is of the target's kind and has its vocabulary.
  DraftModel(const Model::State& target, const LoadOptions& options, const Poll& poll);

  /// Of one of its steps, in steps of the target: the ratio of the bytes that they read.
  double step_cost() const { return step_cost_; }

 private:
  friend class Guesser;
  Model model_;
  int shared_vocab_size_;
  double step_cost_;
};

/// Follows one of the target's requests with a request of the draft model, which is paused between guesses.
class Guesser {
 public:
  /// `source` is an encoder-decoder's. It and `model` must outlive this object.
  Guesser(const DraftModel& model, std::span<const TokenId> source, std::string cache_scope);
  ~Guesser();

  /// The greedy continuation of `sequence`. It has fewer than `count` tokens where the model cannot go on: past its
  /// context or its vocabulary, or at logits that are not finite.
  std::vector<TokenId> guess(std::span<const TokenId> sequence, int count, const Poll& poll);

 private:
  struct Running;
  const DraftModel& model_;
  std::span<const TokenId> source_;
  std::string cache_scope_;
  std::unique_ptr<Running> running_;
};

}  // namespace strop
