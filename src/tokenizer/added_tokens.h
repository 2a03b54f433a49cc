#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "tokenizer/normalizer.h"
#include "tokenizer/tokenizer_settings.h"
#include "tokenizer/trie.h"
#include "tokenizer/vocabulary.h"

namespace strop {

/// The added_tokens section of tokenizer.json, and those that only the files beside it name.
class AddedTokens {
 public:
  struct Token : AddedToken {
    std::string spelling;  ///< the content, normalised if the token is
  };
  /// Whether the bytes from `begin` up to `end` of a piece may become the token that they spell.
  using Permit = std::function<bool(TokenId id, std::size_t begin, std::size_t end)>;
  /// Each token is looked for either before normalisation or after it.
  enum class Stage { kRaw, kNormalized };

  AddedTokens(const Json& config, const TokenizerSettings& settings, const Vocabulary& vocabulary,
              const Normalizer& normalizer);

  /// In order, appends each added token to `ids` and gives the text between them to `between`.
  void split(Piece piece, Stage stage, const Permit& permit, Pacer& pacer, std::vector<TokenId>& ids,
             const PieceSink& between) const;
  /// The tokens of the second stage, as they are spelled before normalisation.
  const Trie& contents_of_normalized() const { return contents_of_normalized_; }

  const std::map<TokenId, Token>& all() const { return tokens_; }
  /// Null unless `id` is an added token.
  const std::string* spelling(TokenId id) const;
  bool is_special(std::string_view spelling) const { return special_.contains(spelling); }
  /// One more than the largest id.
  int id_limit() const { return tokens_.empty() ? 0 : tokens_.rbegin()->first + 1; }

 private:
  std::map<TokenId, Token> tokens_;
  std::set<std::string, std::less<>> special_;
  Trie raw_;
  Trie normalized_;
  Trie contents_of_normalized_;
};

}  // namespace strop
