#include "chat/reasoning.h"

#include <algorithm>
#include <utility>

#include "text/unicode.h"
#include "tokenizer/control_tokens.h"

namespace strop {

std::optional<ReasoningSplitter> ReasoningSplitter::find(const Tokenizer& tokenizer) {
  for (const ReasoningFormat& format : kReasoningFormats) {
    const std::optional<TokenId> open = find_added_token(tokenizer, format.open);
    const std::optional<TokenId> close = find_added_token(tokenizer, format.close);
    if (open && close) return ReasoningSplitter(tokenizer, format, *open, *close);
  }
  return std::nullopt;
}

ReasoningSplitter::ReasoningSplitter(Tokenizer tokenizer, const ReasoningFormat& format, TokenId open, TokenId close)
    : tokenizer_(std::move(tokenizer)), format_(format), open_(open), close_(close) {}

void ReasoningSplitter::continue_from(std::span<const TokenId> prompt) {
  // A special token begins or ends a turn, so a mark before it is an earlier turn's.
  const auto last = std::find_if(prompt.rbegin(), prompt.rend(), [&](TokenId id) {
    return id == open_ || id == close_ || is_special_token(tokenizer_, id);
  });
  if (last == prompt.rend() || *last != open_) return;
  place_ = Place::kInLabel;
  ChatPiece of_the_prompt;
  add_text(tokenizer_.decode(prompt.last(last - prompt.rbegin())), of_the_prompt);
  if (place_ == Place::kInReasoning) held_.clear();
}

ChatPiece ReasoningSplitter::push(std::optional<TokenId> id, std::string_view text) {
  ChatPiece piece;
  // Once the answer has begun, a model that writes <think> is quoting it. A special token cannot be quoted.
  const bool opens =
      id == open_ && !is_reasoning() && (place_ != Place::kInAnswer || is_special_token(tokenizer_, open_));
  const bool closes = id == close_ && is_reasoning();
  if (!opens && !closes) {
    add_text(text, piece);
    return piece;
  }
  // The text holds the mark unless that is a special token.
  add_text(text.substr(0, text.rfind(opens ? format_.open : format_.close)), piece);
  held_.clear();
  place_ = opens ? Place::kInLabel : Place::kBeforeAnswer;
  return piece;
}

void ReasoningSplitter::finish(ChatPiece& piece) {
  if (place_ == Place::kBeforeAnything) piece.text += std::exchange(held_, {});
}

void ReasoningSplitter::add_text(std::string_view text, ChatPiece& piece) {
  held_ += text;
  if (place_ == Place::kInLabel) {
    if (held_.starts_with(format_.label)) {
      held_.erase(0, format_.label.size());
    } else if (format_.label.starts_with(held_)) {
      return;
    }
    place_ = Place::kBeforeReasoning;
  }
  if (place_ != Place::kInReasoning && place_ != Place::kInAnswer) {
    const std::size_t blank = skip_whitespace(held_, 0);
    if (blank == held_.size()) return;
    if (place_ != Place::kBeforeAnything) held_.erase(0, blank);
    place_ = is_reasoning() ? Place::kInReasoning : Place::kInAnswer;
  }
  const std::size_t settled = is_reasoning() ? skip_whitespace_backward(held_, held_.size()) : held_.size();
  (is_reasoning() ? piece.reasoning : piece.text).append(held_, 0, settled);
  held_.erase(0, settled);
}

}  // namespace strop
