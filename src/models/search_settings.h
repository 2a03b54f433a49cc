#pragma once

#include <optional>
#include <string>
#include <vector>

#include "strop/tokenizer.h"

namespace strop {

/// When a beam search that has enough finished sequences ends: transformers' false, true and "never".
enum class EarlyStopping { kIfUnlikelyToImprove, kAtOnce, kIfUnableToImprove };

/// How a model wants its output chosen. A model file sets what its architecture implies, such as the
/// default token ids of its config class. describe_model then lays the checkpoint's generation settings over that.
struct SearchSettings {
  std::optional<TokenId> start;  ///< the decoder's first input
  std::vector<TokenId> stops;
  std::optional<TokenId> forced_bos;
  std::optional<TokenId> forced_eos;  ///< at the last step that the cap allows
  int beams = 1;
  double length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::kIfUnlikelyToImprove;
  bool renormalize = false;  ///< log-probabilities, once the bans are applied
  double repetition_penalty = 1;
  int min_tokens = 0;
  int min_length = 0;             ///< the same with the prompt, for a decoder-only model
  std::optional<int> max_tokens;  ///< besides the translator's cap of 3n + 10 steps for n source tokens
  int no_repeat_ngram = 0;
  int no_source_ngram = 0;  ///< n-grams of the source may not appear
  /// The last token of each is banned after the others.
  std::vector<std::vector<TokenId>> banned;
  std::vector<TokenId> banned_first;  ///< at the first step that is not forced
  /// Why a decoder-only model cannot generate as its checkpoint asks. Its logits and taps are still of use.
  std::string refusal;
};

}  // namespace strop
