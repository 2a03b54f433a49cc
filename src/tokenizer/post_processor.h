#pragma once

#include <vector>

#include "strop/tokenizer.h"

namespace strop {

class Json;

/// The special tokens that surround a single text.
struct SpecialFrame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

/// Reads the post_processor section of tokenizer.json.
SpecialFrame read_post_processor(const Json& config, int vocab_size);

}  // namespace strop
