#include <algorithm>

#include "text/utf8.h"
#include "tokenizer/trie.h"
#include "tokenizer/word_model.h"

namespace strop {
namespace {

constexpr double kUnknownPenalty = 10;

class Unigram {
 public:
  Unigram(const TokenizerFile& file, const Json& config)
      : vocabulary_(&file.vocabulary),
        scores_(file.scores),
        unknown_setting_(config["unk_id"]),
        byte_fallback_(config["byte_fallback"].boolean_or(false)) {
    if (scores_.empty()) config["vocab"].reject("must be a list of [token, score], with at least one entry");
    unknown_ = unknown_setting_.integer_or(kNoToken, 0, vocabulary_->id_limit() - 1);
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    std::vector<Trie::Entry> entries;
    entries.reserve(scores_.size());
    for (TokenId id = 0; id < vocabulary_->id_limit(); ++id) entries.push_back({vocabulary_->spelling(id), id});
    trie_ = Trie(std::move(entries));
  }

  void operator()(std::string_view word, const ControlTokens& banned, Pacer& pacer, std::vector<TokenId>& ids) const {
    const std::vector<Path> best = best_paths(word, banned, pacer);
    const auto start = std::ssize(ids);
    for (std::size_t end = word.size(); end > 0;) {
      std::size_t begin = end - best[end].last_size;
      if (best[end].last_id == unknown_) {
        while (begin > 0 && best[begin].last_id == unknown_) begin -= best[begin].last_size;
        const auto run_start = std::ssize(ids);
        append_unknown(word.substr(begin, end - begin), banned, ids);
        std::reverse(ids.begin() + run_start, ids.end());
      } else {
        ids.push_back(best[end].last_id);
      }
      end = begin;
    }
    std::reverse(ids.begin() + start, ids.end());
  }

 private:
  struct Path {
    double score = 0;
    std::uint32_t last_size = 0;
    TokenId last_id = kNoToken;
  };

  // Viterbi: the best segmentation of each prefix. Among equals, that with the longest last token wins.
  std::vector<Path> best_paths(std::string_view word, const ControlTokens& banned, Pacer& pacer) const {
    std::vector<Path> best(word.size() + 1);
    for (std::size_t begin = 0; begin < word.size(); begin += char_size(word[begin])) {
      pacer.advance();
      const auto offer = [&](std::size_t size, TokenId id, double score) {
        Path& path = best[begin + size];
        const double total = best[begin].score + score;
        if (path.last_size > 0 && total <= path.score) return;
        if (id == kNoToken) unknown_setting_.reject("is null, but this text has a character outside the vocabulary");
        path = {total, static_cast<std::uint32_t>(size), id};
      };
      const std::size_t first_size = char_size(word[begin]);
      bool first_is_known = false;
      trie_.for_each_prefix(word.substr(begin), [&](std::size_t size, TokenId id) {
        if (size > first_size && banned.contains(id)) return;
        offer(size, id, scores_[id]);
        first_is_known = first_is_known || size == first_size;
      });
      if (!first_is_known) offer(first_size, unknown_, unknown_score_);
    }
    return best;
  }

  // A run of unknowns is fused first, so it may spell a token after all, and it falls back to bytes as a whole.
  void append_unknown(std::string_view run, const ControlTokens& banned, std::vector<TokenId>& ids) const {
    if (const TokenId id = vocabulary_->find(run); id != kNoToken && !banned.contains(id)) {
      ids.push_back(id);
    } else if (!byte_fallback_ || !vocabulary_->append_byte_tokens(run, ids)) {
      ids.push_back(unknown_);
    }
  }

  const Vocabulary* vocabulary_;
  std::span<const double> scores_;
  Json unknown_setting_;
  bool byte_fallback_;
  TokenId unknown_ = kNoToken;
  double unknown_score_ = 0;
  Trie trie_;
};

}  // namespace

WordModel read_unigram(const TokenizerFile& file) { return Unigram(file, file.config["model"]); }

}  // namespace strop
