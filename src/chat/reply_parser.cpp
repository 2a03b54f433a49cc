#include "chat/reply_parser.h"

#include <utility>

namespace strop {

ReplyParser::ReplyParser(const ReplyMarks& marks, const ReplyPlan::Formats& formats, std::span<const TokenId> prompt,
                         const GenerateOptions& options, const ToolOptions& tools)
    : splitter_(formats.reasoning),
      plan_(formats,
            splitter_ ? splitter_->continue_from(marks.ending(prompt, splitter_->opening_marks())) : ReplyStart::kFresh,
            options, tools),
      reader_(plan_, formats.reasoning ? formats.reasoning->header_marks : std::vector<std::string>()) {
  if (splitter_ && plan_.keeps_blanks) splitter_->keep_blanks_before_answer();
}

ChatPiece ReplyParser::push(std::string_view text, bool is_last) {
  ChatPiece piece = splitter_ ? splitter_->push(text) : ChatPiece{.text = std::string(text)};
  if (splitter_ && is_last) piece.text += splitter_->finish();
  reader_.push(std::exchange(piece.text, {}), piece);
  if (is_last) reader_.finish(piece);
  return piece;
}

}  // namespace strop
