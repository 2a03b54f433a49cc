#include "grammar/token_table.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>

#include "text/utf8.h"

namespace strop {
namespace {

constexpr int kLongestPlainToken = 16;  // in characters

bool is_plain_byte(std::uint8_t byte) { return byte >= ' ' && byte != '"' && byte != '\\'; }

// In characters. Nothing if the token is not plain.
std::optional<int> plain_length(std::string_view bytes) {
  int characters = 0;
  bool is_ascii = true;
  for (const std::uint8_t byte : bytes) {
    if (!is_plain_byte(byte)) return std::nullopt;
    characters += is_continuation_byte(static_cast<char>(byte)) ? 0 : 1;
    is_ascii = is_ascii && byte < 0x80;
  }
  return characters <= kLongestPlainToken && (is_ascii || is_utf8(bytes)) ? std::optional(characters) : std::nullopt;
}

// Adds the states that one plain character leads to. False if any such character is refused.
bool follow_plain_characters(Matcher& matcher, Matcher::State state, std::vector<Matcher::State>& reached) {
  struct Bytes {
    int first;
    int last;
  };
  constexpr Bytes kTail{0x80, 0xBF};
  static const std::vector<std::vector<Bytes>> forms = {
      {{0x20, 0x21}},
      {{0x23, 0x5B}},
      {{0x5D, 0x7F}},
      {{0xC2, 0xDF}, kTail},
      {{0xE0, 0xE0}, {0xA0, 0xBF}, kTail},
      {{0xE1, 0xEC}, kTail, kTail},
      {{0xED, 0xED}, {0x80, 0x9F}, kTail},
      {{0xEE, 0xEF}, kTail, kTail},
      {{0xF0, 0xF0}, {0x90, 0xBF}, kTail, kTail},
      {{0xF1, 0xF3}, kTail, kTail, kTail},
      {{0xF4, 0xF4}, {0x80, 0x8F}, kTail, kTail},
  };
  const auto add_new = [](std::vector<Matcher::State>& list, Matcher::State found) {
    if (std::ranges::find(list, found) == list.end()) list.push_back(found);
  };
  std::vector<Matcher::State> before;
  std::vector<Matcher::State> after;
  for (const std::vector<Bytes>& form : forms) {
    before = {state};
    for (const auto& [first, last] : form) {
      after.clear();
      for (const Matcher::State from : before) {
        for (int byte = first; byte <= last; ++byte) {
          const Matcher::State next = matcher.next(from, static_cast<std::uint8_t>(byte));
          if (next == Matcher::kDead) return false;
          add_new(after, next);
        }
      }
      before.swap(after);
    }
    for (const Matcher::State found : before) add_new(reached, found);
  }
  return true;
}

std::bitset<256> plain_bytes_after(Matcher& matcher, Matcher::State state) {
  std::bitset<256> bytes;
  for (int byte = 0; byte < 256; ++byte)
    bytes[byte] = is_plain_byte(byte) && matcher.next(state, static_cast<std::uint8_t>(byte)) != Matcher::kDead;
  return bytes;
}

// Likewise for the characters of an ASCII alphabet. False also if any other plain character is allowed.
bool follow_alphabet(Matcher& matcher, Matcher::State state, const std::bitset<256>& alphabet,
                     std::vector<Matcher::State>& reached) {
  if (plain_bytes_after(matcher, state) != alphabet) return false;
  for (int byte = 0; byte < 128; ++byte) {
    const Matcher::State next = matcher.next(state, static_cast<std::uint8_t>(byte));
    if (alphabet[byte] && std::ranges::find(reached, next) == reached.end()) reached.push_back(next);
  }
  return true;
}

// The length up to which every plain token is allowed, and past which none is. With an alphabet, that holds for the
// tokens that it spells, and no other is allowed. Nothing if there is no such length, or if finding it would cost more
// than walking the tokens.
std::optional<int> allowed_plain_length(Matcher& matcher, Matcher::State state, const std::bitset<256>* alphabet) {
  constexpr std::size_t kMostStates = 16;
  std::vector<Matcher::State> before = {state};
  for (int length = 0; length < kLongestPlainToken; ++length) {
    if (std::ranges::all_of(before, [&](Matcher::State each) { return plain_bytes_after(matcher, each).none(); }))
      return length;
    std::vector<Matcher::State> after;
    for (const Matcher::State each : before) {
      const bool follows = alphabet != nullptr ? follow_alphabet(matcher, each, *alphabet, after)
                                               : follow_plain_characters(matcher, each, after);
      if (!follows || after.size() > kMostStates) return std::nullopt;
    }
    if (after == before) break;
    before = std::move(after);
  }
  return kLongestPlainToken;
}

// By their bytes. Most are told apart by their first eight, which compare as one number.
std::vector<TokenId> sorted_tokens(const StringList& tokens, std::span<const TokenId> ids) {
  std::vector<std::pair<std::uint64_t, TokenId>> keyed;
  keyed.reserve(ids.size());
  for (const TokenId id : ids) {
    const std::string_view bytes = tokens[id];
    std::uint64_t key = 0;
    for (std::size_t i = 0; i < 8; ++i) key = key << 8 | (i < bytes.size() ? static_cast<std::uint8_t>(bytes[i]) : 0);
    keyed.emplace_back(key, id);
  }
  std::sort(keyed.begin(), keyed.end(), [&](const auto& a, const auto& b) {
    return a.first != b.first ? a.first < b.first : tokens[a.second] < tokens[b.second];
  });
  std::vector<TokenId> sorted;
  sorted.reserve(ids.size());
  for (const auto& entry : keyed) sorted.push_back(entry.second);
  return sorted;
}

}  // namespace

void TokenSet::insert(const TokenSet& others) {
  for (std::size_t i = 0; i < words_.size(); ++i) words_[i] |= others.words_[i];
}

void TokenSet::intersect(const TokenSet& others) {
  for (std::size_t i = 0; i < words_.size(); ++i) words_[i] &= others.words_[i];
}

bool TokenSet::is_empty() const {
  return std::ranges::all_of(words_, [](std::uint64_t word) { return word == 0; });
}

void TokenSet::keep_only(std::span<float> logits) const {
  constexpr float kRefused = -std::numeric_limits<float>::infinity();
  for (std::size_t first = 0; first < logits.size(); first += 64) {
    const std::span<float> part = logits.subspan(first, std::min<std::size_t>(64, logits.size() - first));
    const std::uint64_t word = words_[first / 64];
    if (word == 0) {
      std::ranges::fill(part, kRefused);
      continue;
    }
    for (std::uint64_t others = ~word; others != 0; others &= others - 1) {
      if (const std::size_t bit = std::countr_zero(others); bit < part.size()) part[bit] = kRefused;
    }
  }
}

TokenTable::Trie::Trie(const StringList& tokens, std::span<const TokenId> ids) {
  std::vector<std::size_t> path;
  const auto close_below = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes[path.back()].end = static_cast<std::uint32_t>(nodes.size());
  };
  nodes.reserve(3 * ids.size());
  std::string_view previous;
  for (const TokenId id : sorted_tokens(tokens, ids)) {
    const std::string_view bytes = tokens[id];
    // Two tokens of the same bytes each get a last node.
    const std::size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    close_below(std::min(shared, bytes.size() - 1));
    for (std::size_t depth = path.size(); depth < bytes.size(); ++depth) {
      path.push_back(nodes.size());
      nodes.push_back({.end = 0,
                       .token = depth + 1 == bytes.size() ? id : kNoToken,
                       .depth = static_cast<std::uint32_t>(depth),
                       .byte = static_cast<std::uint8_t>(bytes[depth])});
    }
    deepest = std::max(deepest, bytes.size());
    previous = bytes;
  }
  close_below(0);
}

void TokenTable::Trie::walk(Matcher& matcher, Matcher::State state, TokenSet& found) const {
  std::vector<Matcher::State> states(deepest + 1, state);
  for (std::size_t index = 0; index < nodes.size();) {
    const Node& node = nodes[index];
    const Matcher::State next = matcher.next(states[node.depth], node.byte);
    if (next == Matcher::kDead) {
      index = node.end;
      continue;
    }
    states[node.depth + 1] = next;
    if (node.token != kNoToken) found.insert(node.token);
    ++index;
  }
}

TokenTable::TokenTable(StringList tokens)
    : tokens_(std::move(tokens)), plain_up_to_(kLongestPlainToken + 1, TokenSet(size())) {
  std::vector<TokenId> others;
  for (TokenId id = 0; id < size(); ++id) {
    if (tokens_[id].empty()) continue;
    const std::optional<int> length = plain_length(tokens_[id]);
    (length ? plain_[static_cast<std::uint8_t>(tokens_[id].front())].ids : others).push_back(id);
    if (length) plain_up_to_[*length].insert(id);
  }
  for (int length = 1; length <= kLongestPlainToken; ++length) plain_up_to_[length].insert(plain_up_to_[length - 1]);
  others_ = Trie(tokens_, others);
}

void TokenTable::keep_spelled_with(const std::bitset<256>& alphabet, TokenSet& tokens) const {
  constexpr std::size_t kMostAlphabets = 64;
  const std::lock_guard lock(spelled_mutex_);
  auto known = spelled_with_.find(alphabet);
  if (known == spelled_with_.end()) {
    TokenSet spelled(size());
    for (std::size_t first = 0; first < plain_.size(); ++first) {
      if (!alphabet[first]) continue;
      for (const TokenId id : plain_[first].ids) {
        if (std::ranges::all_of(tokens_[id], [&](std::uint8_t byte) { return alphabet[byte]; })) spelled.insert(id);
      }
    }
    if (spelled_with_.size() == kMostAlphabets) spelled_with_.clear();
    known = spelled_with_.emplace(alphabet, std::move(spelled)).first;
  }
  tokens.intersect(known->second);
}

TokenSet TokenTable::allowed(Matcher& matcher, Matcher::State state) const {
  const std::bitset<256> alphabet = plain_bytes_after(matcher, state);
  const bool is_ascii = (alphabet >> 128).none();
  const std::optional<int> length = allowed_plain_length(matcher, state, is_ascii ? &alphabet : nullptr);
  TokenSet found = plain_up_to_[length.value_or(0)];
  if (is_ascii && length.value_or(0) != 0) keep_spelled_with(alphabet, found);
  for (std::size_t byte = 0; !length && byte < plain_.size(); ++byte) {
    if (matcher.next(state, static_cast<std::uint8_t>(byte)) == Matcher::kDead) continue;
    const Branch& branch = plain_[byte];
    std::call_once(branch.is_made, [&] { branch.trie = Trie(tokens_, branch.ids); });
    branch.trie.walk(matcher, state, found);
  }
  others_.walk(matcher, state, found);
  return found;
}

}  // namespace strop
