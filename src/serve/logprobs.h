#pragma once

#include "base/report.h"
#include "strop/model.h"

namespace strop::serve {

struct ScoredToken {
  TokenId id = 0;
  std::optional<StepLogprobs> logprobs;  ///< none for a prompt's first token
  std::size_t offset = 0;                ///< in characters of the choice's text
};

struct PromptScores {
  std::vector<ScoredToken> tokens;
  std::optional<ScoredToken> stop;  ///< the stop token that is likeliest to follow them
};
/// `text` is what the ids stand for. Each token gets `likeliest` alternatives.
PromptScores score_prompt(const Model& model, std::span<const TokenId> ids, std::string_view text, int likeliest,
                          const Poll& poll);

std::size_t count_characters(std::string_view text);

Report chat_logprobs(const Tokenizer& tokenizer, std::span<const ScoredToken> tokens);
Report completion_logprobs(const Tokenizer& tokenizer, std::span<const ScoredToken> tokens);

}  // namespace strop::serve
