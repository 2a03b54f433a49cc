#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "text/utf8.h"
#include "tokenizer/word_model.h"

namespace strop {
namespace {

struct Merge {
  TokenId left = kNoToken;
  TokenId right = kNoToken;
  int rank = 0;
  TokenId result = kNoToken;
};

// An open-addressed table from a pair of tokens to its merge.
class MergeTable {
 public:
  explicit MergeTable(std::size_t count) : slots_(std::bit_ceil(count + count / 2 + 1)) {}

  void insert(const Merge& merge) { slots_[slot_of(merge.left, merge.right)] = merge; }
  /// Its result is kNoToken if the pair does not merge.
  const Merge& find(TokenId left, TokenId right) const { return slots_[slot_of(left, right)]; }

 private:
  std::size_t slot_of(TokenId left, TokenId right) const {
    const std::size_t mask = slots_.size() - 1;
    const std::uint64_t pair = static_cast<std::uint64_t>(left) << 24 | static_cast<std::uint32_t>(right);
    std::size_t slot = (pair * 0x9E3779B97F4A7C15 >> 36) & mask;
    while (slots_[slot].left != kNoToken && (slots_[slot].left != left || slots_[slot].right != right)) {
      slot = (slot + 1) & mask;
    }
    return slot;
  }

  std::vector<Merge> slots_;
};

class Bpe {
 public:
  Bpe(const TokenizerFile& file, const Json& config)
      : vocabulary_(&file.vocabulary),
        merges_(file.merges.size() / 2),
        unknown_name_(config["unk_token"]),
        unknown_(unknown_name_.is_null() ? kNoToken : vocabulary_->find(unknown_name_.string())),
        prefix_(config["continuing_subword_prefix"].string_or("")),
        suffix_(config["end_of_word_suffix"].string_or("")),
        fuse_unknown_(config["fuse_unk"].boolean_or(false)),
        byte_fallback_(config["byte_fallback"].boolean_or(false)),
        ignore_merges_(config["ignore_merges"].boolean_or(false)) {
    if (!config["vocab"].is_object()) config["vocab"].reject("must be an object of tokens and their ids");
    if (!config["merges"].is_array()) config["merges"].reject("must be a list");
    if (config["dropout"].number_or(0) != 0) config["dropout"].reject("makes the ids random. Set it to null");
    std::string joined;
    for (std::size_t rank = 0; rank < file.merges.size() / 2; ++rank) {
      const auto id_of = [&](std::string_view token) {
        const TokenId id = vocabulary_->find(token);
        if (id != kNoToken) return id;
        config["merges"].reject(fmt::format(
            "entry {} needs the token \"{:.80}\", which model.vocab lacks. Repair the file or download it again", rank,
            repair_utf8(token)));
      };
      const std::string_view left = file.merges[2 * rank];
      const std::string_view right = file.merges[2 * rank + 1];
      joined.assign(left).append(right.substr(std::min(prefix_.size(), right.size())));
      merges_.insert({id_of(left), id_of(right), static_cast<int>(rank), id_of(joined)});
    }
  }

  void operator()(std::string_view word, const ControlTokens& banned, Pacer& pacer, std::vector<TokenId>& ids) const {
    const TokenId whole = ignore_merges_ ? vocabulary_->find(word) : kNoToken;
    if (whole != kNoToken && !banned.contains(whole)) {
      ids.push_back(whole);
      return;
    }
    const std::size_t start = ids.size();
    append_characters(word, pacer, ids);
    ids.resize(start + merge(std::span(ids).subspan(start), banned, pacer));
  }

 private:
  void append_characters(std::string_view word, Pacer& pacer, std::vector<TokenId>& ids) const {
    // As in `tokenizers`, an unknown is written when the next known character comes, so after any fallback bytes.
    bool unknown_waits = false;
    std::string affixed;
    for (std::size_t begin = 0, end = 0; begin < word.size(); begin = end) {
      pacer.advance();
      end += char_size(word[begin]);
      std::string_view symbol = word.substr(begin, end - begin);
      if (!prefix_.empty() || !suffix_.empty()) {
        symbol = affixed.assign(begin > 0 ? prefix_ : "").append(symbol).append(end == word.size() ? suffix_ : "");
      }
      if (const TokenId id = vocabulary_->find(symbol); id != kNoToken) {
        if (unknown_waits) ids.push_back(unknown_);
        unknown_waits = false;
        ids.push_back(id);
      } else if (!(byte_fallback_ && vocabulary_->append_byte_tokens(symbol, ids)) && !unknown_name_.is_null()) {
        if (unknown_ == kNoToken) unknown_name_.reject("is needed for this text, but model.vocab lacks it");
        if (unknown_waits && !fuse_unknown_) ids.push_back(unknown_);
        unknown_waits = true;
      }
    }
    if (unknown_waits) ids.push_back(unknown_);
  }

  // Merges in place, lowest rank first and then leftmost, and returns how many tokens remain.
  // A heap keeps this O(n log n), since some tokenizers pass a whole text as one word.
  std::size_t merge(std::span<TokenId> tokens, const ControlTokens& banned, Pacer& pacer) const {
    const int count = static_cast<int>(tokens.size());
    if (count < 2) return count;
    struct Links {
      int previous, next;
    };
    struct Candidate {
      std::uint64_t order;  // The rank, then the position.
      TokenId result;
    };
    std::vector<Links> links(count);
    std::vector<Candidate> heap;
    heap.reserve(count);
    const auto later = [](const Candidate& a, const Candidate& b) { return a.order > b.order; };
    const auto merge_at = [&](int left) { return merges_.find(tokens[left], tokens[links[left].next]); };
    const auto consider = [&](int left) {
      if (left < 0 || links[left].next == count) return;
      const Merge found = merge_at(left);
      if (found.result == kNoToken || banned.contains(found.result)) return;
      heap.push_back({static_cast<std::uint64_t>(found.rank) << 32 | static_cast<std::uint32_t>(left), found.result});
      std::ranges::push_heap(heap, later);
    };
    for (int i = 0; i < count; ++i) {
      pacer.advance();
      links[i] = {i - 1, i + 1};
      consider(i);
    }
    while (!heap.empty()) {
      pacer.advance();
      std::ranges::pop_heap(heap, later);
      const Candidate best = heap.back();
      heap.pop_back();
      const auto left = static_cast<int>(best.order & UINT32_MAX);
      const int right = links[left].next;
      const bool outdated = tokens[left] == kNoToken || right == count || merge_at(left).result != best.result;
      if (outdated) continue;
      tokens[left] = best.result;
      tokens[right] = kNoToken;
      links[left].next = links[right].next;
      if (links[left].next < count) links[links[left].next].previous = left;
      consider(links[left].previous);
      consider(left);
    }
    return std::remove(tokens.begin(), tokens.end(), kNoToken) - tokens.begin();
  }

  const Vocabulary* vocabulary_;
  MergeTable merges_;
  Json unknown_name_;
  TokenId unknown_;
  std::string prefix_;
  std::string suffix_;
  bool fuse_unknown_;
  bool byte_fallback_;
  bool ignore_merges_;
};

}  // namespace

WordModel read_bpe(const TokenizerFile& file) { return Bpe(file, file.config["model"]); }

}  // namespace strop
