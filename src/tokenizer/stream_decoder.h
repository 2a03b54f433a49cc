#pragma once

#include <span>
#include <string>

#include "strop/tokenizer.h"
#include "tokenizer/decoder.h"

namespace strop {

/// The text that generated tokens add after a prompt, piece by piece. Every piece is whole UTF-8 characters.
/// Special tokens add nothing, nor do ids past the vocabulary, since models pad theirs.
class StreamDecoder {
 public:
  StreamDecoder(Tokenizer tokenizer, std::span<const TokenId> prompt);

  /// May be empty while a character is incomplete.
  std::string push(TokenId id);
  /// Whatever was still held back. Call it once, last.
  std::string finish();

 private:
  std::string without_prompt(std::string text);

  Tokenizer tokenizer_;
  TextDecoder decoder_;
  /// The end of the prompt's text, which the decoder has yet to give out.
  std::string held_prompt_;
};

}  // namespace strop
