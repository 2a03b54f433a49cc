#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "models/search_settings.h"
#include "program/choice_rule.h"

namespace strop {

class Grammar;
class TokenSet;
class TokenTable;

/// What a request has for itself, beside the settings that it may share with others.
struct SearchRequest {
  std::vector<TokenId> source;  ///< empty for a decoder-only model
  int max_tokens;               ///< steps, the stop token's included
  std::optional<TokenId> forced_bos;
  std::shared_ptr<const Grammar> grammar{};
  const TokenTable* token_table = nullptr;  ///< for the grammar
};

/// What the constraints say about the next token.
struct Mask {
  std::vector<TokenId> penalized;  ///< distinct
  double penalty = 1;
  std::vector<TokenId> banned;
  std::optional<TokenId> forced;  ///< overrules the rest
  /// If set, no other token may follow. Only the host's sampler applies it.
  std::shared_ptr<const TokenSet> allowed;
  bool is_complete = false;  ///< nothing may follow

  /// For the one best token. It refers to this mask.
  ChoiceRule rule() const { return {.penalized = penalized, .penalty = penalty, .banned = banned}; }
};

/// One rule about what may follow, with whatever it has to remember.
class Constraint {
 public:
  virtual ~Constraint() = default;
  /// Adds its say. `tokens` are the prompt and all that it has accepted.
  virtual void mask(std::span<const TokenId> tokens, Mask& mask) const = 0;
  virtual void accept(TokenId /*id*/) {}
  /// For another beam, or for a draft that may be dropped.
  virtual std::unique_ptr<Constraint> clone() const = 0;
};

/// A text in progress: its tokens, and the constraints on the next. A copy goes its own way.
class ConstrainedTokens {
 public:
  /// `settings` and `request` must outlive it and its copies.
  ConstrainedTokens(std::vector<TokenId> prompt, const SearchSettings& settings, const SearchRequest& request,
                    int vocab_size);
  ConstrainedTokens(const ConstrainedTokens& other);
  ConstrainedTokens(ConstrainedTokens&&) noexcept = default;
  ConstrainedTokens& operator=(ConstrainedTokens&&) noexcept = default;

  std::span<const TokenId> tokens() const { return tokens_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  const Mask& mask() const { return mask_; }
  void append(TokenId id);

 private:
  void update_mask();

  std::vector<TokenId> tokens_;
  std::vector<std::unique_ptr<Constraint>> constraints_;
  int vocab_size_;
  Mask mask_;
};

}  // namespace strop
