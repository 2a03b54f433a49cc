#include "tokenizer/codec_stream.h"

#include <algorithm>

#include "text/utf8.h"

namespace strop {

std::string CodecStream::give(const std::string& text, std::size_t end) {
  if (end <= given_) return "";
  while (given_ < end && is_continuation_byte(text[given_])) ++given_;
  std::string piece = text.substr(given_, end - given_);
  given_ = end;
  return piece;
}

// A later token may complete a character, or make the codec drop a space, as in " n't".
std::string CodecStream::push(TokenId id) {
  constexpr std::size_t kLongestCleanUp = 4;
  ids_.push_back(id);
  const std::string text = codec_.decode(ids_);
  std::string_view settled = text;
  while (settled.ends_with(kReplacementCharacter)) settled.remove_suffix(kReplacementCharacter.size());
  const std::size_t space = settled.find(' ', settled.size() - std::min(settled.size(), kLongestCleanUp));
  return give(text, std::min(space, settled.size()));
}

std::string CodecStream::finish() {
  const std::string text = codec_.decode(ids_);
  return give(text, text.size());
}

}  // namespace strop
