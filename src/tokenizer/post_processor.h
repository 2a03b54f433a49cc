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

/// A special token around a pair of texts, or the place of one of the two.
struct PairPart {
  static constexpr TokenId kFirstText = -1;
  static constexpr TokenId kSecondText = -2;

  TokenId id;
  std::uint8_t type = 0;
};

/// From the same section, which read_post_processor has accepted. It has each text once.
std::vector<PairPart> read_pair_frame(const Json& config, int vocab_size);

}  // namespace strop
