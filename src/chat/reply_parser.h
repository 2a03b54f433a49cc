#pragma once

#include "chat/call_reader.h"
#include "chat/reply_marks.h"

namespace strop {

/// Plans one reply, and sorts its marked text into reasoning, answer and calls, however that is cut into pieces.
class ReplyParser {
 public:
  /// Throws Error for tools, a schema or a regex that cannot be enforced.
  ReplyParser(const ReplyMarks& marks, const ReplyPlan::Formats& formats, std::span<const TokenId> prompt,
              const GenerateOptions& options, const ToolOptions& tools);
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;

  /// Null if the model may write anything.
  const std::shared_ptr<const Grammar>& grammar() const { return plan_.grammar; }
  /// `text` has whole characters and whole marks. With `is_last`, nothing is held back.
  ChatPiece push(std::string_view text, bool is_last);
  const std::vector<ToolCall>& calls() const { return reader_.calls(); }

 private:
  std::optional<ReasoningSplitter> splitter_;
  ReplyPlan plan_;
  CallReader reader_;
};

}  // namespace strop
