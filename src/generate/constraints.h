#pragma once

#include <optional>
#include <span>
#include <vector>

#include "models/search_settings.h"
#include "program/choice_rule.h"

namespace strop {

/// One source, and what its search has for itself.
struct SearchRequest {
  std::vector<TokenId> source;
  int max_tokens;  ///< steps, the stop token's included
  std::optional<TokenId> forced_bos;
};

// In these, `sequence` is the decoder's input so far, from its start token.

/// The only token that may follow, if there is such a one.
std::optional<TokenId> forced_token(const SearchSettings& settings, const SearchRequest& request,
                                    std::span<const TokenId> sequence);

/// Replaces `banned` with the tokens that may not follow.
void list_banned(const SearchSettings& settings, const SearchRequest& request, std::span<const TokenId> sequence,
                 std::vector<TokenId>& banned);

struct RuleLists {
  std::vector<TokenId> penalized;
  std::vector<TokenId> banned;
};

/// The rule for the one best token that may follow. It refers to `lists`.
ChoiceRule choice_rule(const SearchSettings& settings, const SearchRequest& request, std::span<const TokenId> sequence,
                       int vocab_size, RuleLists& lists);

}  // namespace strop
