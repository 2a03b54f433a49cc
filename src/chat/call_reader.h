#pragma once

#include "chat/reply_plan.h"

namespace strop {

/// Sorts the marked text of an answer into plain text and calls as it comes. It relies on the plan's grammar for
/// right calls, and gives whatever is no call as text.
class CallReader {
 public:
  /// It refers to the plan.
  CallReader(const ReplyPlan& plan, std::vector<std::string> header_marks)
      : plan_(plan), header_marks_(std::move(header_marks)) {}

  /// Adds to the piece's text and calls. `text` has whole characters and whole marks.
  void push(std::string_view text, ChatPiece& piece);
  /// Adds the text that was still held back.
  void finish(ChatPiece& piece);
  /// The calls whose arguments have ended.
  const std::vector<ToolCall>& calls() const { return calls_; }

 private:
  enum class Place { kText, kBeforeName, kName, kAfterName, kArguments, kAfterArguments, kAfterCall };

  /// These take from the front of `text`, and return false once they need more.
  bool step(std::string_view& text, ChatPiece& piece);
  bool read_text(std::string_view& text, ChatPiece& piece);
  bool read_name(std::string_view& text, ChatPiece& piece);
  bool read_arguments(std::string_view& text, ChatPiece& piece);
  bool expect(std::span<const std::string> patterns, std::string_view& text, Place next, Place otherwise);
  void add_text(std::string_view text, ChatPiece& piece);

  const ReplyPlan& plan_;
  std::vector<std::string> header_marks_;
  Place place_ = Place::kText;
  bool is_at_start_ = true;
  bool is_in_header_ = false;
  std::string held_;
  std::string blanks_;  ///< they are dropped if a call follows
  const ToolFormat::Opener* opener_ = nullptr;
  std::unique_ptr<ArgumentReader> arguments_;
  ToolCall call_;
  std::vector<ToolCall> calls_;
};

}  // namespace strop
