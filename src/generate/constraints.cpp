#include "generate/constraints.h"

#include <algorithm>

namespace strop {
namespace {

// Bans the last token of `words` if the sequence ends in the others.
void ban_completion(std::span<const TokenId> words, std::span<const TokenId> sequence, std::vector<TokenId>& banned) {
  const std::size_t prefix = words.size() - 1;
  if (prefix <= sequence.size() && std::ranges::equal(words.first(prefix), sequence.last(prefix))) {
    banned.push_back(words.back());
  }
}

void ban_ngrams(std::span<const TokenId> text, std::size_t size, std::span<const TokenId> sequence,
                std::vector<TokenId>& banned) {
  if (size == 0) return;
  for (std::size_t first = 0; first + size <= text.size(); ++first) {
    ban_completion(text.subspan(first, size), sequence, banned);
  }
}

}  // namespace

std::optional<TokenId> forced_token(const SearchSettings& settings, const SearchRequest& request,
                                    std::span<const TokenId> sequence) {
  if (settings.forced_eos && std::ssize(sequence) == request.max_tokens) return settings.forced_eos;
  return sequence.size() == 1 ? request.forced_bos : std::nullopt;
}

void list_banned(const SearchSettings& settings, const SearchRequest& request, std::span<const TokenId> sequence,
                 std::vector<TokenId>& banned) {
  const std::ptrdiff_t generated = std::ssize(sequence) - 1;
  banned.clear();
  ban_ngrams(sequence, settings.no_repeat_ngram, sequence, banned);
  ban_ngrams(request.source, settings.no_source_ngram, sequence, banned);
  for (const std::vector<TokenId>& words : settings.banned) ban_completion(words, sequence, banned);
  if (generated < settings.min_tokens) banned.insert(banned.end(), settings.stops.begin(), settings.stops.end());
  if (generated == (request.forced_bos ? 1 : 0)) {
    banned.insert(banned.end(), settings.banned_first.begin(), settings.banned_first.end());
  }
}

ChoiceRule choice_rule(const SearchSettings& settings, const SearchRequest& request, std::span<const TokenId> sequence,
                       int vocab_size, RuleLists& lists) {
  list_banned(settings, request, sequence, lists.banned);
  // The source may have a larger vocabulary.
  std::erase_if(lists.banned, [&](TokenId id) { return id >= vocab_size; });
  if (settings.repetition_penalty != 1) {
    lists.penalized.assign(sequence.begin(), sequence.end());
    std::ranges::sort(lists.penalized);
    lists.penalized.erase(std::unique(lists.penalized.begin(), lists.penalized.end()), lists.penalized.end());
  }
  return {.log_softmax = settings.beams > 1,
          .penalized = lists.penalized,
          .penalty = static_cast<float>(settings.repetition_penalty),
          .banned = lists.banned,
          .renormalize = settings.beams > 1 && settings.renormalize};
}

}  // namespace strop
