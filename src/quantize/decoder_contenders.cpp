#include "quantize/decoder_contenders.h"

#include <random>

#include "base/error.h"

namespace strop {

std::vector<TokenId> random_sequence(const Dimensions& dimensions, std::int64_t length) {
  if (length > dimensions.context_length) {
    fail("the benchmark needs {} positions and the model's context has {}. Lower --prompt, --depth or --tokens", length,
         dimensions.context_length);
  }
  std::mt19937 random(0);
  std::vector<TokenId> sequence(length);
  for (TokenId& id : sequence) id = static_cast<TokenId>(random() % dimensions.vocab_size);
  return sequence;
}

Contender prefilling(Decoder& decoder, std::span<const TokenId> prompt) {
  return {"prefill", [&decoder, prompt] { decoder.next_logits(prompt); }, [&decoder] { decoder.reset(); }};
}

Contender decoding(Decoder& decoder, std::span<const TokenId> sequence, std::size_t depth) {
  const auto steps = [&decoder, sequence, depth] {
    for (std::size_t length = depth + 1; length <= sequence.size(); ++length) {
      decoder.next_logits(sequence.first(length));
    }
  };
  const auto fill_cache = [&decoder, sequence, depth] {
    if (depth == 0) {
      decoder.reset();
    } else {
      decoder.next_logits(sequence.first(depth));
    }
  };
  return {"decode", steps, fill_cache};
}

}  // namespace strop
