#include "quantize/pass_contenders.h"

#include <random>

#include "base/error.h"
#include "runtime/forward.h"

namespace strop {
namespace {

struct TimedSequence {
  explicit TimedSequence(Session& owner) : session(owner), logits(owner.model().dimensions.vocab_size) {}
  void reach(std::span<const TokenId> tokens) { next_logits(session, sequence, tokens, logits); }

  Session& session;
  Sequence sequence;
  std::vector<float> logits;
};

}  // namespace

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

Contender prefilling(Session& session, std::span<const TokenId> prompt) {
  const auto timed = std::make_shared<TimedSequence>(session);
  const auto read = [timed, prompt] {
    timed->reach(prompt);
    timed->sequence = {};
  };
  return {"prefill", read, [] {}};
}

Contender decoding(Session& session, std::span<const TokenId> sequence, std::size_t depth) {
  const auto timed = std::make_shared<TimedSequence>(session);
  const auto steps = [timed, sequence, depth] {
    for (std::size_t length = depth + 1; length <= sequence.size(); ++length) timed->reach(sequence.first(length));
  };
  const auto fill_cache = [timed, sequence, depth] {
    timed->sequence.truncate(static_cast<int>(depth));
    if (timed->sequence.length() == static_cast<int>(depth)) return;
    timed->reach(sequence.first(depth));
    // Without it, a recurrent model would read all the tokens again before each sample.
    timed->sequence.snapshot();
  };
  return {"decode", steps, fill_cache};
}

}  // namespace strop
