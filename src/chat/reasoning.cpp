#include "chat/reasoning.h"

#include <algorithm>

#include "chat/reply_marks.h"
#include "grammar/marks.h"

namespace strop {

std::size_t ReasoningSplitter::opening_marks() const { return std::ranges::count(format_.open, kMarkEnd); }

ReplyStart ReasoningSplitter::continue_from(std::string_view prompt_ending) {
  // Where an answer has an opening of its own, the closing marks also end the user's message.
  if (format_.answer_open.empty() && prompt_ending.starts_with(format_.close)) return ReplyStart::kAfterReasoning;
  if (!format_.answer_open.empty() && prompt_ending.starts_with(format_.answer_open)) return ReplyStart::kInAnswer;
  if (!prompt_ending.starts_with(format_.open)) return ReplyStart::kFresh;
  push(prompt_ending);
  if (place_ == Place::kInReasoning) held_.clear();
  return ReplyStart::kInReasoning;
}

ChatPiece ReasoningSplitter::push(std::string_view text) {
  ChatPiece piece;
  held_ += text;
  while (step(piece)) {
  }
  return piece;
}

std::string ReasoningSplitter::finish() {
  return place_ == Place::kBeforeAnything || place_ >= Place::kBeforeAnswer ? take(held_.size()) : "";
}

std::string ReasoningSplitter::take(std::size_t size) {
  std::string front = held_.substr(0, size);
  held_.erase(0, size);
  return front;
}

bool ReasoningSplitter::step(ChatPiece& piece) {
  switch (place_) {
    case Place::kBeforeAnything:
    case Place::kBeforeAnswer: {
      if (place_ == Place::kBeforeAnswer && !keeps_blanks_) take(leading_blank_size(held_));
      const std::size_t blank = leading_blank_size(held_);
      const std::string_view rest = std::string_view(held_).substr(blank);
      const bool opens = rest.starts_with(format_.open);
      if (!opens && format_.open.starts_with(rest)) return false;
      if (opens) take(blank + format_.open.size());
      place_ = opens ? Place::kInLabel : Place::kInAnswer;
      return true;
    }
    case Place::kInLabel:
      if (held_.starts_with(format_.label)) {
        take(format_.label.size());
      } else if (format_.label.starts_with(held_)) {
        return false;
      }
      place_ = Place::kBeforeReasoning;
      return true;
    case Place::kBeforeReasoning:
      take(leading_blank_size(held_));
      if (!held_.empty()) place_ = Place::kInReasoning;
      return !held_.empty();
    case Place::kInReasoning: {
      const std::size_t end = find_whole_or_begun(held_, format_.close);
      const std::size_t blank = trailing_blank_size(std::string_view(held_).substr(0, end));
      piece.reasoning += unmarked(take(end - blank));
      if (held_.size() < blank + format_.close.size()) return false;
      take(blank + format_.close.size());
      place_ = Place::kBeforeAnswer;
      return true;
    }
    case Place::kInAnswer:
      break;
  }
  // Once the answer has begun, a model that writes <think> is quoting it. A special token cannot be quoted.
  piece.text += take(format_.open.front() == kSpecialMark ? find_whole_or_begun(held_, format_.open) : held_.size());
  if (held_.size() < format_.open.size()) return false;
  take(format_.open.size());
  place_ = Place::kInLabel;
  return true;
}

}  // namespace strop
