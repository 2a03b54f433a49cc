#include "program/choice_rule.h"

#include <algorithm>
#include <limits>

namespace strop {

void penalize_and_ban(const ChoiceRule& rule, std::span<float> logits, double shift) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  for (const TokenId id : rule.penalized) {
    const double score = logits[id] - shift;
    const double penalized = score < 0 ? score * rule.penalty : score / rule.penalty;
    logits[id] = static_cast<float>(std::clamp(penalized + shift, -kLargest, kLargest));
  }
  for (const TokenId id : rule.banned) logits[id] = -std::numeric_limits<float>::infinity();
}

std::span<const TokenId> Chain::chosen_by(std::size_t row) const {
  const std::span<const TokenId> all = chosen.subspan(row * steps, steps);
  return {all.begin(), std::ranges::find(all, kNoToken)};
}

}  // namespace strop
