#pragma once

#include "serve/openai_request.h"

namespace strop::serve {

/// Part of a choice, or all of it.
struct Piece {
  std::string text;
  std::string reasoning;
  std::vector<TokenId> ids;  ///< of the steps below, which are there if logprobs were asked for
  std::vector<StepLogprobs> steps;
};

struct Outcome {
  FinishReason finish_reason = FinishReason::kStop;
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int completion_tokens = 0;
};

std::size_t count_choices(const Completion& completion);
/// Computes one choice, handing over each piece that is not empty.
Outcome produce_choice(const Engine& engine, const Completion& completion, std::size_t index, const Poll& poll,
                       const std::function<void(const Piece&)>& receive);

}  // namespace strop::serve
