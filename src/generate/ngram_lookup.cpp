#include "generate/ngram_lookup.h"

#include <algorithm>

namespace strop {
namespace {

// Longer matches are not told apart, which bounds the search in a text that repeats itself.
constexpr std::size_t kLongestNgram = 32;

std::size_t length_class(int length) {
  constexpr std::array kStarts{2, 3, 4, 6, 9, 16};
  return std::ranges::upper_bound(kStarts, length) - kStarts.begin();
}

}  // namespace

// A scan needs no index, and reads four bytes for each position where attention reads thousands.
void NgramLookup::advance(std::span<const TokenId> sequence) {
  constexpr double kLearningRate = 0.1;
  if (match_.length > 0) {
    const bool right = (match_.in_source ? source_ : sequence)[match_.next] == sequence.back();
    double& chance = chances_[length_class(match_.length)];
    chance += kLearningRate * ((right ? 1 : 0) - chance);
  }
  match_ = {};
  // The longest match wins, and the latest of equals.
  std::size_t longest = 0;
  for (const bool in_source : {true, false}) {
    const std::span<const TokenId> text = in_source ? source_ : sequence;
    for (std::size_t next = text.size(); next-- > 1 && longest < kLongestNgram;) {
      if (text[next - 1] != sequence.back()) continue;
      const std::size_t limit = std::min({next, sequence.size(), kLongestNgram});
      std::size_t length = 1;
      while (length < limit && text[next - 1 - length] == sequence[sequence.size() - 1 - length]) ++length;
      if (length <= longest) continue;
      longest = length;
      match_ = {static_cast<int>(length), next, in_source};
    }
  }
}

std::vector<TokenId> NgramLookup::guess(std::span<const TokenId> sequence, int most, double least_chance) const {
  std::vector<TokenId> tokens;
  const std::span<const TokenId> text = match_.in_source ? source_ : sequence;
  double chance = 1;
  for (int i = 0; match_.length > 0 && i < most; ++i) {
    chance *= chances_[length_class(match_.length + i)];
    const std::size_t place = match_.next + i;
    if (chance <= least_chance || (match_.in_source && place == text.size())) break;
    // A sequence that repeats with a short period runs on into the guess itself.
    const TokenId id = place < text.size() ? text[place] : tokens[place - text.size()];
    tokens.push_back(id);
  }
  return tokens;
}

}  // namespace strop
