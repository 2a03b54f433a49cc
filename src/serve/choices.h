#pragma once

#include "generate/in_order.h"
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
  int incomplete_sentences = 0;  ///< as in a Translation
  int unknown_characters = 0;
};

std::size_t count_choices(const Completion& completion);

/// A completion's choices, which are computed side by side and handed over in order. It refers to its arguments.
class Choices {
 public:
  Choices(const ServedModel& served, const Completion& completion);

  /// Hands over each piece of the next choice that is not empty.
  Outcome produce_next(const Poll& poll, const std::function<void(const Piece&)>& receive);

 private:
  ChatStream start(std::size_t index) const;

  const ServedModel& served_;
  const Completion& completion_;
  InOrder<ChatStream> streams_;
  std::size_t next_ = 0;
};

}  // namespace strop::serve
