#pragma once

#include "generate/in_order.h"
#include "serve/call.h"
#include "serve/completion.h"
#include "serve/logprobs.h"

namespace strop::serve {

/// Part of a choice.
struct Piece : ChatPiece {
  std::vector<ScoredToken> tokens{};  ///< if logprobs were asked for
};

/// How a choice ended.
struct Outcome {
  FinishReason finish_reason = FinishReason::kStop;
  std::vector<ToolCall> calls{};  ///< those that are whole
  std::optional<std::string> stop_string{};
  int incomplete_sentences = 0;  ///< as in a Translation
  int unknown_characters = 0;
};

/// A completion's choices, which are computed side by side and handed over in order. Their tokens are added to the
/// call's tally as they come.
class Choices {
 public:
  using Receiver = std::function<void(const Piece&)>;

  /// Checks the completion, and has the call admitted.
  Choices(Call& call, const ServedModel& served, Completion completion);
  Choices(const Choices&) = delete;
  Choices& operator=(const Choices&) = delete;

  std::size_t size() const;
  const Completion& completion() const { return completion_; }
  const ServedModel& served() const { return served_; }
  const Tally& tally() const { return call_.tally; }

  /// Hands over each piece of the next choice that is not empty.
  Outcome produce_next(const Receiver& receive);

 private:
  ChatStream start(std::size_t index) const;
  ChatStream take_stream(std::size_t index);
  Outcome generate(std::size_t index, const Receiver& receive);
  Outcome translate_source(std::string_view source, const Receiver& receive);

  Call& call_;
  const ServedModel& served_;
  Completion completion_;
  std::optional<InOrder<ChatStream>> streams_;
  PromptScores echoed_;  ///< for the choices of one prompt
  std::size_t next_ = 0;
};

/// Adds the member `losses` if a translation has any.
void add_losses(const Outcome& outcome, Report& record);

}  // namespace strop::serve
