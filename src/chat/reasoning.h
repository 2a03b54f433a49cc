#pragma once

#include <string>
#include <string_view>

#include "chat/reply_formats.h"
#include "strop/chat.h"

namespace strop {

/// Where a prompt leaves a reply. A template, or a message to be continued, may have written its beginning.
enum class ReplyStart { kFresh, kInReasoning, kAfterReasoning, kInAnswer };

/// Sorts a reply's marked text into reasoning and answer as it comes. The answer keeps its marks.
class ReasoningSplitter {
 public:
  /// `format` is resolved.
  explicit ReasoningSplitter(ReasoningFormat format) : format_(std::move(format)) {}

  /// How many marks of a prompt's end continue_from() needs.
  std::size_t opening_marks() const;
  ReplyStart continue_from(std::string_view prompt_ending);
  /// For an answer that may have to begin with white space.
  void keep_blanks_before_answer() { keeps_blanks_ = true; }

  /// `text` has whole characters and whole marks.
  ChatPiece push(std::string_view text);
  /// What was still held back of the answer.
  std::string finish();

 private:
  enum class Place {
    kBeforeAnything,  ///< white space waits, since it belongs to the answer only if no reasoning follows
    kInLabel,
    kBeforeReasoning,
    kInReasoning,  ///< white space waits, since it is dropped at the end
    kBeforeAnswer,
    kInAnswer,
  };

  /// False once it needs more text.
  bool step(ChatPiece& piece);
  std::string take(std::size_t size);

  ReasoningFormat format_;
  Place place_ = Place::kBeforeAnything;
  bool keeps_blanks_ = false;
  std::string held_;
};

}  // namespace strop
