#pragma once

#include <map>
#include <optional>

#include "chat/reply_formats.h"
#include "strop/tokenizer.h"

namespace strop {

/// The marks that a tokenizer has. It turns the tables of formats, and a model's tokens, into marked text.
class ReplyMarks {
 public:
  explicit ReplyMarks(Tokenizer tokenizer);

  /// The marks that are not special tokens.
  std::vector<TokenId> plain() const;
  /// `text` is what a stream gave with that token.
  std::string with_mark(TokenId id, std::string_view text) const;
  /// A prompt's end, from the mark that is so many from its end.
  std::string ending(std::span<const TokenId> prompt, std::size_t marks) const;

  /// Nothing if the tokenizer has the marks of no format.
  std::optional<ReasoningFormat> reasoning() const;
  ToolFormat resolved(ToolFormat format) const;
  /// With a mark for each known spelling that is a token.
  std::string resolved(std::string text) const;

 private:
  Tokenizer tokenizer_;
  std::map<TokenId, std::string> marks_;
  std::map<std::string_view, TokenId> known_;
};

/// Where `wanted` is in `text`, or else where an ending of `text` begins it, or else the size of `text`.
std::size_t find_whole_or_begun(std::string_view text, std::string_view wanted);
/// The white space at the start of a marked text, and at its end.
std::size_t leading_blank_size(std::string_view text);
std::size_t trailing_blank_size(std::string_view text);

}  // namespace strop
