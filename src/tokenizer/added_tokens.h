#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "tokenizer/normalizer.h"
#include "tokenizer/trie.h"
#include "tokenizer/vocabulary.h"

namespace strop {

/// The added_tokens section of tokenizer.json: strings that are cut out of the text before the model sees it.
class AddedTokens {
 public:
  /// Each token is looked for either before normalisation or after it.
  enum class Stage { kRaw, kNormalized };

  AddedTokens(const Json& config, const Vocabulary& vocabulary, const Normalizer& normalizer);

  /// In order, appends each added token to `ids` and gives the text between them to `between`.
  void split(Piece piece, Stage stage, std::vector<TokenId>& ids, const PieceSink& between) const;

  /// Null unless `id` is an added token.
  const std::string* spelling(TokenId id) const;
  bool is_special(std::string_view spelling) const { return special_.contains(spelling); }
  /// One more than the largest id.
  int id_limit() const { return tokens_.empty() ? 0 : tokens_.rbegin()->first + 1; }

 private:
  struct Token {
    std::string spelling;
    bool normalized;
    bool single_word;
    bool strips_left;
    bool strips_right;
  };

  std::map<TokenId, Token> tokens_;
  std::set<std::string, std::less<>> special_;
  Trie raw_;
  Trie normalized_;
};

}  // namespace strop
