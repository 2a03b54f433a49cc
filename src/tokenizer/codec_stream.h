#pragma once

#include <string>
#include <vector>

#include "tokenizer/text_codec.h"

namespace strop {

/// A StreamDecoder for the output of an encoder-decoder model. The pieces add up to what the codec decodes.
class CodecStream {
 public:
  explicit CodecStream(const TextCodec& codec) : codec_(codec) {}

  std::string push(TokenId id);
  std::string finish();

 private:
  std::string give(const std::string& text, std::size_t end);

  const TextCodec& codec_;
  std::vector<TokenId> ids_;
  std::size_t given_ = 0;
};

}  // namespace strop
