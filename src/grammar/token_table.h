#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "grammar/matcher.h"
#include "tokenizer/vocabulary.h"

namespace strop {

/// A set of a vocabulary's tokens.
class TokenSet {
 public:
  explicit TokenSet(int vocab_size) : words_((vocab_size + 63) / 64) {}

  void insert(TokenId id) { words_[id / 64] |= std::uint64_t{1} << (id % 64); }
  void insert(const TokenSet& others);
  void intersect(const TokenSet& others);
  void erase(TokenId id) { words_[id / 64] &= ~(std::uint64_t{1} << (id % 64)); }
  bool contains(TokenId id) const { return (words_[id / 64] >> (id % 64) & 1) != 0; }
  bool is_empty() const;
  /// Sets the logit of every other token to minus infinity.
  void keep_only(std::span<float> logits) const;

 private:
  std::vector<std::uint64_t> words_;
};

/// The bytes of every token, arranged for finding all that a grammar allows. All calls are thread-safe.
class TokenTable {
 public:
  /// A token of no bytes is never allowed.
  explicit TokenTable(StringList tokens);

  int size() const { return static_cast<int>(tokens_.size()); }
  std::string_view bytes(TokenId id) const { return tokens_[id]; }
  /// The tokens after which the matcher is still alive.
  TokenSet allowed(Matcher& matcher, Matcher::State state) const;

 private:
  /// Tokens that share their first bytes share those nodes. A node's descendants follow it directly.
  struct Trie {
    struct Node {
      std::uint32_t end;  ///< of its descendants
      TokenId token;      ///< that ends here, or kNoToken
      std::uint32_t depth;
      std::uint8_t byte;
    };

    Trie() = default;
    Trie(const StringList& tokens, std::span<const TokenId> ids);
    void walk(Matcher& matcher, Matcher::State state, TokenSet& found) const;

    std::vector<Node> nodes;
    std::size_t deepest = 0;
  };

  /// The plain tokens of one first byte. Most are never walked, so their trie is made on first use.
  struct Branch {
    std::vector<TokenId> ids;
    mutable std::once_flag is_made;
    mutable Trie trie;
  };

  /// Takes out of `tokens` all but the plain ones that consist of these bytes.
  void keep_spelled_with(const std::bitset<256>& alphabet, TokenSet& tokens) const;

  StringList tokens_;
  /// Nearly all tokens are a few characters that JSON need not escape. Inside a string they are allowed all at once.
  std::vector<TokenSet> plain_up_to_;  ///< by their length in characters
  std::array<Branch, 256> plain_;
  Trie others_;
  mutable std::mutex spelled_mutex_;
  mutable std::unordered_map<std::bitset<256>, TokenSet> spelled_with_;
};

/// Each token's bytes as a marked text, for ids up to `vocab_size`. The special tokens and `plain_marks` are marks.
/// Throws Error for a tokenizer whose tokens have no bytes of their own.
StringList token_bytes(const Tokenizer& tokenizer, int vocab_size, std::span<const TokenId> plain_marks);

}  // namespace strop
