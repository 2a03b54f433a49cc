#include "tokenizer/stream_decoder.h"

#include <algorithm>

#include "text/utf8.h"
#include "tokenizer/pipeline.h"

namespace strop {

StreamDecoder::StreamDecoder(Tokenizer tokenizer, std::span<const TokenId> prompt)
    : tokenizer_(std::move(tokenizer)), decoder_(tokenizer_.pipeline().decoder) {
  decoder_.feed(tokenizer_.pipeline().spellings(prompt, true), false);
  held_prompt_ = TextDecoder(decoder_).feed({}, true);
}

std::string StreamDecoder::push(TokenId id) {
  return without_prompt(decoder_.feed(tokenizer_.pipeline().spellings({&id, 1}, true), false));
}

std::string StreamDecoder::finish() { return without_prompt(decoder_.feed({}, true)); }

std::string StreamDecoder::without_prompt(std::string text) {
  std::size_t shared = std::ranges::mismatch(text, held_prompt_).in1 - text.begin();
  while (shared < text.size() && is_continuation_byte(text[shared])) --shared;
  held_prompt_.erase(0, shared == text.size() ? shared : std::string::npos);
  text.erase(0, shared);
  return text;
}

}  // namespace strop
