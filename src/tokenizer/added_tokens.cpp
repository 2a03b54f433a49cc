#include "tokenizer/added_tokens.h"

#include "text/unicode.h"
#include "text/utf8.h"

namespace strop {
namespace {

bool touches_word(std::string_view text, std::size_t begin, std::size_t end) {
  return (begin > 0 && is_word(previous_char(text, begin))) || (end < text.size() && is_word(next_char(text, end)));
}

}  // namespace

AddedTokens::AddedTokens(const Json& config, const TokenizerSettings& settings, const Vocabulary& vocabulary,
                         const Normalizer& normalizer) {
  // Like `tokenizers`, this numbers new tokens in order after the vocabulary, whatever ids the files give them.
  TokenId next_id = vocabulary.distinct_spellings();
  std::map<std::string, TokenId> new_ids;
  const auto known_id = [&](const std::string& content) {
    const auto found = new_ids.find(content);
    return found != new_ids.end() ? found->second : vocabulary.find(content);
  };
  const auto add = [&](const AddedToken& token, bool replaces) {
    if (token.content.empty()) return;
    TokenId id = known_id(token.content);
    if (id == kNoToken) id = new_ids[token.content] = next_id++;
    if (replaces || !tokens_.contains(id)) tokens_[id] = {token, token.content};
    if (token.special) special_.insert(token.content);
  };
  for (const Json& entry : config.is_null() ? std::vector<Json>() : config.elements()) {
    entry["id"].integer(0, INT32_MAX);
    add(AddedToken::read(entry), true);
  }
  const bool config_lists_tokens = !settings.config()["added_tokens_decoder"].is_null();
  for (const AddedToken& token : settings.numbered_tokens()) add(token, config_lists_tokens);
  for (const auto& [name, token] : settings.named_tokens()) {
    if (known_id(token.content) != kNoToken || settings.may_number(name, next_id)) add(token, false);
  }
  for (const AddedToken& token : settings.listed_tokens()) {
    if (!tokens_.contains(known_id(token.content))) add(token, false);
  }

  std::vector<Trie::Entry> raw;
  std::vector<Trie::Entry> normalized;
  std::vector<Trie::Entry> contents;
  Pacer pacer;
  for (auto& [id, token] : tokens_) {
    token.special = is_special(token.content);
    if (token.normalized) {
      std::string storage;
      token.spelling = normalizer.apply({token.content}, storage, pacer).text;
      contents.push_back({token.content, id});
    }
    (token.normalized ? normalized : raw).push_back({token.spelling, id});
  }
  raw_ = Trie(std::move(raw));
  normalized_ = Trie(std::move(normalized));
  contents_of_normalized_ = Trie(std::move(contents));
}

void AddedTokens::split(Piece piece, Stage stage, const Permit& permit, Pacer& pacer, std::vector<TokenId>& ids,
                        const PieceSink& between) const {
  const Trie& trie = stage == Stage::kRaw ? raw_ : normalized_;
  const std::string_view text = piece.text;
  std::size_t done = 0;
  for (std::size_t position = 0; position < text.size() && !trie.empty();) {
    pacer.advance();
    const std::size_t begin = position++;
    TokenId id = kNoToken;
    trie.for_each_prefix(text.substr(begin), [&](std::size_t size, TokenId longer) {
      if (!permit(longer, begin, begin + size)) return;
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
