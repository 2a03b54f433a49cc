#include "chat/reply_marks.h"

#include <algorithm>

#include "grammar/marks.h"
#include "text/unicode.h"
#include "tokenizer/pipeline.h"

namespace strop {

ReplyMarks::ReplyMarks(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {
  const std::span<const std::string_view> spellings = reply_mark_spellings();
  for (const auto& [id, token] : tokenizer_.pipeline().added_tokens.all()) {
    const auto known = std::ranges::find(spellings, token.content);
    if (known != spellings.end()) known_[*known] = id;
    if (known != spellings.end() || token.special) marks_[id] = marked(token.content, token.special);
  }
}

std::vector<TokenId> ReplyMarks::plain() const {
  std::vector<TokenId> ids;
  for (const auto& [id, mark] : marks_) {
    if (mark.front() == kPlainMark) ids.push_back(id);
  }
  return ids;
}

std::string ReplyMarks::with_mark(TokenId id, std::string_view text) const {
  const auto mark = marks_.find(id);
  if (mark == marks_.end()) return std::string(text);
  return std::string(text.substr(0, text.rfind(unmarked(mark->second)))) + mark->second;
}

std::string ReplyMarks::ending(std::span<const TokenId> prompt, std::size_t marks) const {
  const Tokenizer::Pipeline& parts = tokenizer_.pipeline();
  std::string text;
  for (std::size_t end = prompt.size(), at = end; at-- > 0 && marks > 0;) {
    const auto mark = marks_.find(prompt[at]);
    if (mark == marks_.end()) continue;
    text.insert(0,
                mark->second +
                    TextDecoder(parts.decoder).feed(parts.spellings(prompt.subspan(at + 1, end - at - 1), true), true));
    end = at;
    --marks;
  }
  return text;
}

std::string ReplyMarks::resolved(std::string text) const {
  for (const auto& [spelling, id] : known_) {
    const std::string& mark = marks_.at(id);
    for (std::size_t at = text.find(spelling); at != std::string::npos; at = text.find(spelling, at + mark.size()))
      text.replace(at, spelling.size(), mark);
  }
  return text;
}

std::optional<ReasoningFormat> ReplyMarks::reasoning() const {
  for (ReasoningFormat format : reasoning_formats()) {
    for (std::string* text : {&format.open, &format.close, &format.answer_open}) *text = resolved(*text);
    for (std::string& mark : format.header_marks) mark = resolved(mark);
    if (begins_mark(format.open.front()) && begins_mark(format.close.front())) return format;
  }
  return std::nullopt;
}

ToolFormat ReplyMarks::resolved(ToolFormat format) const {
  for (ToolFormat::Opener& opener : format.openers) opener.trigger = resolved(opener.trigger);
  for (std::vector<std::string>* patterns : {&format.after_name, &format.after_arguments}) {
    for (std::string& pattern : *patterns) pattern = resolved(pattern);
  }
  for (std::string* text : {&format.string_mark, &format.to_next_name}) *text = resolved(*text);
  return format;
}

std::size_t find_whole_or_begun(std::string_view text, std::string_view wanted) {
  std::size_t at = text.find(wanted);
  if (at != std::string_view::npos) return at;
  for (at = text.size() - std::min(text.size(), wanted.size()); !wanted.starts_with(text.substr(at));) ++at;
  return at;
}

std::size_t leading_blank_size(std::string_view text) {
  return skip_whitespace(text.substr(0, std::ranges::find_if(text, begins_mark) - text.begin()), 0);
}

std::size_t trailing_blank_size(std::string_view text) {
  text.remove_prefix(text.rfind(kMarkEnd) + 1);
  return text.size() - skip_whitespace_backward(text, text.size());
}

}  // namespace strop
