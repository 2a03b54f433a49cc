#include "tokenizer/added_tokens.h"

#include "text/unicode.h"
#include "text/utf8.h"

namespace strop {
namespace {

bool touches_word(std::string_view text, std::size_t begin, std::size_t end) {
  return (begin > 0 && is_word(previous_char(text, begin))) || (end < text.size() && is_word(next_char(text, end)));
}

}  // namespace

AddedTokens::AddedTokens(const Json& config, const Vocabulary& vocabulary, const Normalizer& normalizer) {
  if (config.is_null()) return;
  // Like `tokenizers`, this numbers new tokens in order after the vocabulary, whatever ids the file gives them.
  TokenId next_id = vocabulary.distinct_spellings();
  std::map<std::string, TokenId> new_ids;
  for (const Json& entry : config.elements()) {
    entry["id"].integer(0, INT32_MAX);
    const std::string& content = entry["content"].string();
    if (content.empty()) continue;
    TokenId id = vocabulary.find(content);
    if (id == kNoToken) {
      const auto [place, is_new] = new_ids.try_emplace(content, next_id);
      id = place->second;
      next_id += is_new;
    }
    const bool special = entry["special"].boolean_or(false);
    const bool normalized = entry["normalized"].boolean_or(!special);
    if (special) special_.insert(content);
    std::string storage;
    tokens_[id] = {std::string(normalized ? normalizer.apply({content}, storage).text : content), normalized,
                   entry["single_word"].boolean_or(false), entry["lstrip"].boolean_or(false),
                   entry["rstrip"].boolean_or(false)};
  }
  std::vector<Trie::Entry> raw;
  std::vector<Trie::Entry> normalized;
  for (const auto& [id, token] : tokens_) (token.normalized ? normalized : raw).push_back({token.spelling, id});
  raw_ = Trie(std::move(raw));
  normalized_ = Trie(std::move(normalized));
}

void AddedTokens::split(Piece piece, Stage stage, std::vector<TokenId>& ids, const PieceSink& between) const {
  const Trie& trie = stage == Stage::kRaw ? raw_ : normalized_;
  const std::string_view text = piece.text;
  std::size_t done = 0;
  for (std::size_t position = 0; position < text.size() && !trie.empty();) {
    const std::size_t begin = position++;
    TokenId id = kNoToken;
    trie.for_each_prefix(text.substr(begin), [&](std::size_t size, TokenId longer) {
      position = begin + size;
      id = longer;
    });
    if (id == kNoToken) continue;
    const Token& token = tokens_.at(id);
    if (token.single_word && touches_word(text, begin, position)) continue;
    if (begin > done) {
      const Piece before = piece.slice(done, begin);
      const std::size_t size = before.text.size();
      between(before.slice(0, token.strips_left ? skip_whitespace_backward(before.text, size) : size));
    }
    // The search goes on inside whitespace that a token strips. A token found there may be left with no text at all.
    const bool inside_stripped = position <= done;
    const std::size_t end = token.strips_right ? skip_whitespace(text, std::max(position, done)) : position;
    if (!(inside_stripped && token.strips_left && end <= done)) ids.push_back(id);
    done = end;
  }
  between(piece.slice(done, text.size()));
}

const std::string* AddedTokens::spelling(TokenId id) const {
  const auto token = tokens_.find(id);
  return token == tokens_.end() ? nullptr : &token->second.spelling;
}

}  // namespace strop
