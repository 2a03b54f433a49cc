#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "strop/tokenizer.h"

namespace strop {

/// How far a model's predictions lie from a reference's. KL divergence is from the reference, in nats.
struct Divergence {
  std::size_t tokens = 0;
  double mean_kl = 0;
  double mean_kl_error = 0;  ///< its standard error; 0 if there are too few tokens to tell
  double p99_kl = 0;
  double top1_agreement = 0;  ///< the share of tokens at which both favour the same one
  double perplexity = 0;
  double reference_perplexity = 0;
};

/// Compares two models' logits as they come, and keeps one number for each token.
class LogitComparison {
 public:
  explicit LogitComparison(int vocab_size);

  /// Takes a row of finite logits from each model for each of `next`, the tokens that really follow.
  void add(std::span<const float> reference, std::span<const float> candidate, std::span<const TokenId> next);
  std::span<const double> kl_by_token() const { return kl_; }
  /// All zeros before the first token.
  Divergence result() const;

 private:
  struct Distribution {
    int best;
    double mass;            ///< the sum of `weights_`
    double log_normalizer;  ///< a logit less this is a log-probability
  };
  /// Leaves the probabilities in `weights_`.
  Distribution distribution(const float* logits);

  std::vector<float> weights_;
  std::vector<double> kl_;
  std::size_t agreements_ = 0;
  double loss_ = 0;
  double reference_loss_ = 0;
};

}  // namespace strop
