#pragma once

#include <span>

#include "strop/tokenizer.h"

namespace strop {

/// What a Choose op does to one row of logits, in this order.
struct ChoiceRule {
  bool log_softmax = false;
  std::span<const TokenId> penalized;  ///< distinct
  float penalty = 1;                   ///< divides a positive score and multiplies a negative one
  std::span<const TokenId> banned;
  bool renormalize = false;  ///< a second log-softmax
  int count = 1;             ///< of candidates
};

}  // namespace strop
