#pragma once

#include <span>
#include <vector>

#include "strop/capture.h"

namespace strop {

struct LensGuess {
  TokenId id = 0;
  float probability = 0;
  int rank = 0;  ///< from 1; equals share the best rank
};

/// What the model would predict after one token, if one layer were its last.
struct LensCell {
  static constexpr int kLikeliest = 5;

  std::vector<LensGuess> likeliest;
  LensGuess next;         ///< the text's next token; of rank 0 after the last
  LensGuess output;       ///< the token that the whole model finds likeliest
  double divergence = 0;  ///< KL(the whole model, this layer), in nats
};

/// By layer, then by token. The last of `residuals` is the last block's output.
std::vector<std::vector<LensCell>> logit_lens(const Model& model, std::span<const TokenId> ids,
                                              std::span<const TapValues> residuals, const Poll& poll);

}  // namespace strop
